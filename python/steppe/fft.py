"""Discrete Fourier transforms, under the names that `torch.fft` gives them."""

from steppe._C._fft import *  # noqa: F403

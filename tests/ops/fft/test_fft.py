"""Transforms of every kind of length and layout, against NumPy, and windows against SciPy."""

import numpy as np
import pytest
import scipy.signal
import torch

import steppe
from support.compiling import assert_replays, batches

NAMES = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
# Each radix, lengths that need Bluestein's algorithm, and those that the threads share.
LENGTHS = [*range(1, 20), 32, 49, 61, 67, 128, 134, 243, 400, 509, 1024, 2018, 4096, 10007, 70000]


def signal_for(name, shape, dtype):
    rng = np.random.default_rng(0)
    real = rng.standard_normal(shape).astype(dtype)
    return (
        real if name in ("rfft", "ihfft") else real + 1j * rng.standard_normal(shape).astype(dtype)
    )


def assert_like_numpy(name, x, **options):
    wide = x.astype(np.result_type(x, np.float64))
    want = getattr(np.fft, name)(wide, options.get("n"), options.get("dim", -1))
    got = getattr(steppe.fft, name)(steppe.from_numpy(x), **options).numpy()
    assert got.shape == want.shape
    assert np.abs(got - want).max() <= 8 * np.finfo(x.dtype).eps * np.abs(want).max(), options


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", NAMES)
def test_any_length_in_any_layout(name, dtype):
    for n in LENGTHS:
        size = n // 2 + 1 if name in ("irfft", "hfft") else n
        for outer, inner in [(1, 1), (19, 1), (3, 7), (1, 35)] if n < 5000 else [(1, 1), (1, 2)]:
            x = signal_for(name, (outer, size + 2, inner), dtype)
            for part in (x, x[:, :size], x[:, ::2], x[:, :size, ::2]):
                assert_like_numpy(name, part, n=n, dim=1)
            if name in ("fft", "ifft"):
                assert_like_numpy(name, x.real, n=n, dim=1)


@pytest.mark.parametrize("shape", [(1, 1 << 17), (3, 40009), (70, 600)])
def test_the_bits_do_not_depend_on_the_threads(shape):
    x, threads = steppe.from_numpy(signal_for("rfft", shape, "float32")), steppe.get_num_threads()
    try:
        results = []
        for count in (1, 2, 3):
            steppe.set_num_threads(count)
            results.append(steppe.fft.rfft(x).numpy().tobytes())
    finally:
        steppe.set_num_threads(threads)
    assert len(set(results)) == 1


@pytest.mark.parametrize("n", [8, 15, 67])
def test_a_nan_stays_in_its_own_line(n):
    x = steppe.ones(20, n)
    x[3, 1] = steppe.nan
    assert steppe.fft.rfft(x).abs().isnan().any(1).nonzero().tolist() == [[3]]


def test_an_empty_batch_and_an_empty_signal():
    assert steppe.fft.rfft(steppe.ones(0, 8)).shape == (0, 5)
    assert steppe.fft.fft(steppe.ones(2, 0), n=100).abs().sum() == 0


@pytest.mark.parametrize("n", [130, 131, 512])
@pytest.mark.parametrize("name", NAMES)
def test_gradients_of_long_lines(name, n):
    x = signal_for(name, (n,), "float64")
    found = []
    for t in (steppe, torch):
        leaf = t.from_numpy(x).requires_grad_()
        result = getattr(t.fft, name)(leaf, n=n)
        (t.view_as_real(result.clone()) if result.is_complex() else result).sin().sum().backward()
        found.append(leaf.grad.numpy())
    np.testing.assert_allclose(*found, atol=1e-9)


@pytest.mark.parametrize("length", [None, 900, 1200])
def test_istft_undoes_stft(length):
    x, window = steppe.from_numpy(signal_for("rfft", (2, 1000), "float64")), steppe.hann_window(80)
    options = {"n_fft": 100, "hop_length": 25, "win_length": 80, "window": window.double()}
    spectra = steppe.stft(x, return_complex=True, **options)
    if length == 1200:  # the zeros beside the short window are then asked for
        with pytest.raises(RuntimeError, match="leave samples out"):
            steppe.istft(spectra, length=length, **options)
    else:
        back = steppe.istft(spectra, length=length, **options)
        np.testing.assert_allclose(back.numpy(), x[:, :length].numpy(), atol=1e-12)


@pytest.mark.parametrize(("n_fft", "win_length"), [(16, 10), (16, 9), (15, 9)])
def test_frames_aligned_to_the_window(n_fft, win_length):
    x = signal_for("rfft", (2, 50), "float64")
    options = {"center": False, "return_complex": True, "align_to_window": True}
    ours, theirs = (
        t.stft(
            t.from_numpy(x), n_fft, 4, win_length, t.ones(win_length).double(), **options
        ).numpy()
        for t in (steppe, torch)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-12)


WINDOWS = {
    **{name: {} for name in ("bartlett", "blackman", "cosine", "hamming", "hann", "nuttall")},
    "exponential": {"tau": 3.0},
    "gaussian": {"std": 4.0},
    "general_cosine": {"a": [0.4, 0.3, 0.2, 0.1]},
    "general_hamming": {"alpha": 0.7},
    "kaiser": {"beta": 40.0},
}


@pytest.mark.parametrize("name", WINDOWS)
def test_windows(name):
    for size in (0, 1, 2, 7, 100):
        for sym in (True, False):
            ours = getattr(steppe.signal.windows, name)
            got = ours(size, sym=sym, dtype=steppe.float64, **WINDOWS[name]).numpy()
            want = getattr(scipy.signal.windows, name)(size, sym=sym, **WINDOWS[name])
            np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-15)
    with pytest.raises((RuntimeError, ValueError), match="negative"):
        ours(-1, **WINDOWS[name])
    with pytest.raises(ValueError, match="float32 or float64"):
        ours(3, dtype=steppe.float16, **WINDOWS[name])


def test_a_compiled_spectrogram_replays():
    def scenario(compile):
        weight = steppe.ones(17, 1, requires_grad=True)

        @compile
        def step(x):
            spectra = steppe.stft(x, 32, window=steppe.kaiser_window(32), return_complex=True)
            loss = steppe.fft.irfft(spectra * weight, dim=1).square().sum()
            return steppe.autograd.grad(loss, weight)[0]

        return [step(x) for x in batches(2, 200)]

    assert_replays(scenario)

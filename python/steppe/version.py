"""The release of PyTorch whose API steppe follows. steppe's own is `steppe.__version__`."""

from steppe import torch_version as _torch_version

__version__ = str(_torch_version.__version__)
debug = False
git_version = "unknown"

# The toolkits that PyTorch's extensions could be built with. They cannot be built for steppe.
cuda: str | None = None
hip: str | None = None
rocm: str | None = None
xpu: str | None = None

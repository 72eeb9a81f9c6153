"""What stands for PyTorch's own classes and functions, in a file that may use them."""

import collections
import functools
from types import ModuleType
from typing import Any

import steppe
from steppe import Tensor, _rng_state, _tuples, nn


class _Variable:
    """Until PyTorch 0.4, the wrapper that gave a tensor a gradient."""

    def __new__(cls, data: Tensor | None = None) -> Any:
        return steppe.empty(0) if data is None else data.detach()


class _Functions:
    """The class from which a pickle takes a built-in function, by its name."""

    def __getattr__(self, name: str) -> Any:
        found = _find("torch", name) or _find("torch.nn.functional", name)
        if found is None:
            raise AttributeError(f"it needs torch.{name}, which steppe lacks")
        return found


_RENAMED: dict[str, Any] = {
    "torch._C._VariableFunctionsClass": _Functions(),
    "torch._C.TensorBase": Tensor,
    "torch._C._TensorBase": Tensor,
    "torch._C._nn.log_sigmoid": nn.functional.logsigmoid,
    "torch.nn.functional._threshold": nn.functional.threshold,
    "torch.nn.modules.linear._LinearWithBias": nn.Linear,
    "torch.autograd.variable.Variable": _Variable,
    # Until PyTorch 1.2 each module held its table of kernels.
    "torch.nn.backends.thnn._get_thnn_function_backend": lambda: None,
}

# Where we keep what PyTorch defines in these modules.
_MOVED = {
    "torch._C._nn": "torch.nn.functional",
    "torch._C._linalg": "torch.linalg",
    "torch._C._special": "torch.special",
    "torch.utils.data._utils.collate": "torch.utils.data",
}

_PAIRS = "cummax cummin kthvalue max median min mode nanmedian sort topk".split()
_RESULT_FIELDS = {
    "cholesky_ex": "L info",
    "eig": "eigenvalues eigenvectors",
    "eigh": "eigenvalues eigenvectors",
    "frexp": "mantissa exponent",
    "histogram": "hist bin_edges",
    "inv_ex": "inverse info",
    "lstsq": "solution residuals rank singular_values",
    "lu": "P L U",
    "lu_factor": "LU pivots",
    "qr": "Q R",
    "slogdet": "sign logabsdet",
    "svd": "U S Vh",
}


@functools.cache
def _result_type(name: str) -> Any:
    """With PyTorch's names for the fields. One that is not listed is a plain tuple."""
    if name in _PAIRS:
        return _tuples.ValuesAndIndices
    if name == "aminmax":
        return _tuples.MinAndMax
    fields = "U S V" if name == "svd" else _RESULT_FIELDS.get(name.removeprefix("linalg_"))
    if fields is None:
        return None
    make: Any = collections.namedtuple
    kind = make(name, fields)
    kind.__reduce__ = lambda self: (result_tuple, (name, tuple(self)))
    return kind


def result_tuple(name: str, items: Any, hidden: Any = None) -> Any:
    """Pickles name this function, so its place and its arguments must stay as they are."""
    kind = _result_type(name)
    return kind(*items) if kind else tuple(items)


def restore_generator(generator: steppe.Generator, state: tuple[Any, ...]) -> None:
    """A pickle's state may be that of a GPU's generator, which has an offset."""
    seed, offset, saved = state
    data = saved.cpu().numpy().tobytes()
    is_fresh = offset == 0 if offset is not None else not any(data[16:24])
    generator.set_state(_rng_state.position(seed, is_fresh, data))


def _find(module: str, name: str) -> Any:
    """Goes by attributes, since an import by a file's choice would run code."""
    path = [*module.split(".")[1:], *name.split(".")]
    if path[0] == "torch_backend":  # which would import PyTorch
        return None
    found: Any = steppe
    for part in path:
        found = getattr(found, part, None) if _may_hold(found) else None
    return found


def _may_hold(holder: Any) -> bool:
    """A module of ours or a class, and not what one has imported."""
    return isinstance(holder, type) or (
        isinstance(holder, ModuleType) and holder.__name__.partition(".")[0] == "steppe"
    )


def counterpart(module: str, name: str) -> Any:
    """Our class or function for one of PyTorch's, or None."""
    if module == "torch.return_types":
        return functools.partial(result_tuple, name.removesuffix("_out"))
    found = _RENAMED.get(f"{module}.{name}")
    if module in _MOVED:
        return found or _find(_MOVED[module], name.removeprefix("linalg_").removeprefix("special_"))
    # The libraries divide a package into different files, so the package itself is tried too.
    package = module.rpartition(".")[0].removesuffix(".modules") or module
    return found or _find(module, name) or _find(package, name)

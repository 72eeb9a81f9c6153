"""The ops that PyTorch and steppe spell alike, whose results depend on their arguments alone."""

import functools
import operator
from types import ModuleType
from typing import Any, NamedTuple

import steppe

_COMPUTING = """
    abs acos add addcdiv addcmul addmm amax amin argmax argmin asin atan atan2 baddbmm bmm cat ceil
    clamp clamp_max clamp_min clip clone concat cos cosh cumsum div dot einsum eq erf exp expm1 flip
    floor gather ge gt index_select le lerp lgamma log log10 log1p log2 logsumexp lt masked_fill
    matmul max maximum mean min minimum mm mul mv ne neg norm pow prod reciprocal repeat roll rsqrt
    sin sinh sqrt square stack std sub sum tan tanh tril triu true_divide var where
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d
    adaptive_max_pool2d adaptive_max_pool3d avg_pool1d avg_pool2d avg_pool3d lp_pool1d lp_pool2d
    lp_pool3d max_pool1d max_pool2d max_pool3d
    conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d linear embedding
    batch_norm group_norm layer_norm normalize rms_norm interpolate pad pixel_shuffle
    celu elu gelu glu hardsigmoid hardswish hardtanh leaky_relu log_softmax logsigmoid mish prelu
    relu relu6 selu sigmoid silu softmax softplus
    binary_cross_entropy_with_logits cross_entropy l1_loss mse_loss nll_loss smooth_l1_loss
""".split()
#: These only describe memory anew.
VIEWS = frozenset(
    "chunk detach expand expand_as movedim narrow permute select split squeeze t transpose unbind "
    "unflatten unsqueeze view view_as".split()
)
#: These copy only if they must.
MAYBE_VIEWS = frozenset(
    "__getitem__ getitem contiguous double flatten float reshape to type_as".split()
)
_SHAPES = "dim numel size".split()
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul".split()
_OPERATORS = [*_ARITHMETIC, *"iadd isub imul itruediv neg lt le gt ge eq ne getitem".split()]
_NAMES = [*_COMPUTING, *(f"{name}_" for name in _COMPUTING), *VIEWS, *MAYBE_VIEWS, *_SHAPES]
_METHODS = [
    *_NAMES,
    *(f"__{name}__" for name in _OPERATORS),
    *(f"__r{name}__" for name in _ARITHMETIC),
]


class Op(NamedTuple):
    """A name in one of the spaces "functional", "function", "method" and "operator"."""

    space: str
    name: str

    def find(self, library: ModuleType) -> Any:
        """The library's function, or None."""
        spaces = {"functional": library.nn.functional, "method": library.Tensor}
        found = getattr(
            operator if self.space == "operator" else spaces.get(self.space, library),
            self.name,
            None,
        )
        return found if callable(found) else None


@functools.cache
def ops_of(library: ModuleType) -> dict[Any, Op]:
    """The library's functions that steppe has too. One with two names goes by the first."""
    spaces = {"functional": _NAMES, "function": _NAMES, "method": _METHODS, "operator": _OPERATORS}
    found: dict[Any, Op] = {}
    for space, names in spaces.items():
        for op in (Op(space, name) for name in names):
            if op.find(steppe) and op.find(library):
                found.setdefault(op.find(library), op)
    return found


def steppe_constant(value: Any) -> Any:
    """Our counterpart of an argument that is not a tensor. Raises TypeError if there is none."""
    if value is None or value is Ellipsis or type(value) in (bool, int, float, str):
        return value
    if type(value).__module__ == "torch":
        if str(value) == "cpu":
            return "cpu"
        found = vars(steppe).get(str(value).removeprefix("torch."))
        if isinstance(found, steppe.dtype | steppe.memory_format):
            return found
        raise TypeError(f"steppe has no {value}")
    raise TypeError(f"steppe takes no {type(value).__name__}")


def span_of(sizes: Any, strides: Any) -> int:
    """How many elements lie from a tensor's first to its last."""
    return 0 if 0 in sizes else 1 + sum((size - 1) * step for size, step in zip(sizes, strides))

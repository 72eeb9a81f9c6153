"""Errors for the names of PyTorch that steppe leaves out on purpose, with what to use instead."""

import re
from typing import NoReturn

from steppe._compat import manual

_DENSE = "Sparse tensors are only for building and multiplying. Use a dense tensor."
_ADVICE = {
    r"as_strided_scatter": "It is low-level. `clone` the tensor, and `copy_` to its `as_strided`.",
    r"unsafe_(chunk|split|split_with_sizes)": r"Use `\1`.",
    r"_?native_(batch_norm|group_norm|layer_norm|dropout)\w*": (
        r"It is low-level. Use `nn.functional.\1`."
    ),
    r"_?(native|cudnn|miopen|mkldnn)_\w+": "It is low-level. Use the op in `nn.functional`.",
    r"\w+_polynomial_\w+": (
        "There are no orthogonal polynomials. Write the recurrence in ops, or use `scipy.special`."
    ),
    r"\w*sparse\w*|coalesce|is_coalesced|smm|hspmm|sspaddmm|c(row|col)_indices": _DENSE,
    r"\w*quantiz\w*|q_\w+|qscheme|int_repr|per_(tensor|channel)_\w+": (
        "There are no quantised tensors. Keep an integer tensor and its scale, or use bfloat16."
    ),
}

#: Tensor has a stand-in for each of these, since a `__getattr__` would slow down every method call.
METHODS = """unsafe_chunk unsafe_split unsafe_split_with_sizes to_sparse_coo
    to_sparse_csr to_sparse_csc to_sparse_bsr to_sparse_bsc sparse_mask sparse_dim coalesce
    is_coalesced dequantize int_repr q_scale q_zero_point qscheme as_strided_scatter""".split()


def advice(name: str) -> str:
    """What to use in its place, followed by a space. It is empty for most names."""
    found = ((re.fullmatch(pattern, name), text) for pattern, text in _ADVICE.items())
    return next((match.expand(text) + " " for match, text in found if match), "")


def error(owner: str, name: str) -> AttributeError:
    """The error for `owner.name`, which does not exist."""
    return AttributeError(f"{owner} has no attribute {name!r}. {advice(name)}See {manual.page()}")


class AbsentMethod:
    """A member of Tensor that only says why it is not there."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise error("Tensor", self.name)

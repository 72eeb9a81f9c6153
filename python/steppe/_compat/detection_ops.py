"""The operators of `torch.ops.torchvision` that steppe has."""

from typing import Any

from steppe import Tensor
from steppe._C._functions import _nms, _roi_align, _roi_pool


def nms(*args: Any, **kwargs: Any) -> Tensor:
    return _nms(*args, **kwargs)


def roi_align(*args: Any, **kwargs: Any) -> Tensor:
    return _roi_align(*args, **kwargs)


def roi_pool(*args: Any, **kwargs: Any) -> tuple[Tensor, None]:
    """The second result holds the maxima's places, for a gradient that steppe does not use."""
    return _roi_pool(*args, **kwargs), None


for _operator in (nms, roi_align, roi_pool):
    vars(_operator)["default"] = _operator

"""The checks that PyTorch's tracers keep in a graph. Here each is made at once."""

from collections.abc import Callable
from typing import Any

from steppe import _C, Tensor

__all__ = [
    "_assert",
    "_assert_async",
    "_check",
    "_check_tensor_all",
    "_check_tensor_all_with",
    "_check_with",
]

Message = Callable[[], object] | None


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _check_with(error_type: type[Exception], cond: Any, message: Message = None) -> None:
    if not cond:
        text = message() if callable(message) else message
        raise error_type(str(text or "Expected cond to be True, but got False"))


def _check(cond: Any, message: Message = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_tensor_all_with(
    error_type: type[Exception], cond: Tensor, message: Message = None
) -> None:
    _check_with(error_type, cond.all(), message)


def _check_tensor_all(cond: Tensor, message: Message = None) -> None:
    _check_tensor_all_with(RuntimeError, cond, message)


def _assert_async(input: Tensor, assert_msg: str = "Expected a tensor that is not zero") -> None:
    """A plan can hold this check, since it reads no value in Python."""
    _C._assert_all(input.reshape(()) != 0, assert_msg)

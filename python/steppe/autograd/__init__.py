"""Automatic differentiation."""

import warnings
from importlib import import_module
from typing import Any

from steppe._C import Tensor, backward, grad
from steppe._C import _is_profiling as _profiler_enabled  # noqa: F401
from steppe._C import _stop_profile as _disable_profiler  # noqa: F401
from steppe._compat import absent as _absent
from steppe.autograd import functional, graph
from steppe.autograd.anomaly_mode import detect_anomaly, set_detect_anomaly
from steppe.autograd.function import Function
from steppe.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from steppe.autograd.gradcheck import gradcheck, gradgradcheck

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]


class _VariableType(type):
    def __call__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Any:
        if volatile:
            warnings.warn("Variable: volatile has no effect. Use no_grad().", stacklevel=2)
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable: expected a tensor, but got {type(data).__name__}")
        return data.detach().requires_grad_(requires_grad)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableType):
    """The old spelling of `data.detach().requires_grad_(requires_grad)`. Any tensor is one."""


def __getattr__(name: str) -> Any:
    if name == "profiler":  # imported on first use, which keeps `import steppe` quick
        return import_module(f"{__name__}.{name}")
    raise _absent.error(__name__, name)

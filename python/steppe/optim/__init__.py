"""Optimizers."""

from importlib import import_module as _import_module
from typing import Any as _Any

from steppe.optim.adam import Adam as Adam
from steppe.optim.adam import AdamW as AdamW
from steppe.optim.adaptive import Adadelta as Adadelta
from steppe.optim.adaptive import Adagrad as Adagrad
from steppe.optim.adaptive import RMSprop as RMSprop
from steppe.optim.lbfgs import LBFGS as LBFGS
from steppe.optim.optimizer import Optimizer as Optimizer
from steppe.optim.sgd import SGD as SGD


def __getattr__(name: str) -> _Any:
    if name == "lr_scheduler":  # imported on first use, which keeps `import steppe` quick
        return _import_module(f"{__name__}.{name}")
    raise AttributeError(
        f"steppe.optim has no attribute {name!r}. See docs/reference/compatibility.md."
    )

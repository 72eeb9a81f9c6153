"""Optimizers."""

from importlib import import_module as _import_module
from typing import Any as _Any

from steppe._compat import absent as _absent
from steppe.optim.adam import Adam as Adam
from steppe.optim.adam import AdamW as AdamW
from steppe.optim.adam_variants import Adamax as Adamax
from steppe.optim.adam_variants import NAdam as NAdam
from steppe.optim.adam_variants import RAdam as RAdam
from steppe.optim.adaptive import Adadelta as Adadelta
from steppe.optim.adaptive import Adagrad as Adagrad
from steppe.optim.adaptive import RMSprop as RMSprop
from steppe.optim.composed import ASGD as ASGD
from steppe.optim.composed import Adafactor as Adafactor
from steppe.optim.composed import Muon as Muon
from steppe.optim.composed import Rprop as Rprop
from steppe.optim.lbfgs import LBFGS as LBFGS
from steppe.optim.optimizer import Optimizer as Optimizer
from steppe.optim.sgd import SGD as SGD


def __getattr__(name: str) -> _Any:
    # Imported on first use, which keeps `import steppe` quick.
    if name in ("lr_scheduler", "swa_utils"):
        return _import_module(f"{__name__}.{name}")
    raise _absent.error(__name__, name)

"""Schedules for the learning rate. Call a scheduler's `step` after the optimizer's."""

from steppe.optim.lr_scheduler._base import ChainedScheduler as ChainedScheduler
from steppe.optim.lr_scheduler._base import LRScheduler as LRScheduler
from steppe.optim.lr_scheduler._base import SequentialLR as SequentialLR
from steppe.optim.lr_scheduler._base import _LRScheduler as _LRScheduler
from steppe.optim.lr_scheduler._cycles import CosineAnnealingLR as CosineAnnealingLR
from steppe.optim.lr_scheduler._cycles import (
    CosineAnnealingWarmRestarts as CosineAnnealingWarmRestarts,
)
from steppe.optim.lr_scheduler._cycles import OneCycleLR as OneCycleLR
from steppe.optim.lr_scheduler._factors import ConstantLR as ConstantLR
from steppe.optim.lr_scheduler._factors import ExponentialLR as ExponentialLR
from steppe.optim.lr_scheduler._factors import LambdaLR as LambdaLR
from steppe.optim.lr_scheduler._factors import LinearLR as LinearLR
from steppe.optim.lr_scheduler._factors import MultiplicativeLR as MultiplicativeLR
from steppe.optim.lr_scheduler._factors import MultiStepLR as MultiStepLR
from steppe.optim.lr_scheduler._factors import PolynomialLR as PolynomialLR
from steppe.optim.lr_scheduler._factors import StepLR as StepLR
from steppe.optim.lr_scheduler._plateau import ReduceLROnPlateau as ReduceLROnPlateau
from steppe.optim.lr_scheduler._triangles import CyclicLR as CyclicLR

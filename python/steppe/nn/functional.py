"""The layers as functions. Most come straight from C++, so that a call costs no Python frame."""

from steppe._C._nn import *  # noqa: F403
from steppe.nn import _composed
from steppe.nn._composed import conv_tbc as conv_tbc
from steppe.nn._composed import linear_cross_entropy as linear_cross_entropy
from steppe.nn._composed import (
    triplet_margin_with_distance_loss as triplet_margin_with_distance_loss,
)
from steppe.nn._composed import upsample as upsample
from steppe.nn._composed import upsample_bilinear as upsample_bilinear
from steppe.nn._composed import upsample_nearest as upsample_nearest

max_pool1d_with_indices = _composed.with_indices("max_pool1d", 6)
max_pool2d_with_indices = _composed.with_indices("max_pool2d", 6)
max_pool3d_with_indices = _composed.with_indices("max_pool3d", 6)
adaptive_max_pool1d_with_indices = _composed.with_indices("adaptive_max_pool1d", 2)
adaptive_max_pool2d_with_indices = _composed.with_indices("adaptive_max_pool2d", 2)
adaptive_max_pool3d_with_indices = _composed.with_indices("adaptive_max_pool3d", 2)
fractional_max_pool2d_with_indices = _composed.with_indices("fractional_max_pool2d", 4)
fractional_max_pool3d_with_indices = _composed.with_indices("fractional_max_pool3d", 4)

"""Neural network layers."""

from steppe._compat import placeholders as _placeholders
from steppe.nn import attention as attention
from steppe.nn import functional as functional
from steppe.nn import init as init
from steppe.nn import parallel as parallel
from steppe.nn import utils as utils
from steppe.nn.modules import *  # noqa: F403
from steppe.nn.parallel import DataParallel as DataParallel
from steppe.nn.parameter import Buffer as Buffer
from steppe.nn.parameter import Parameter as Parameter
from steppe.nn.parameter import UninitializedBuffer as UninitializedBuffer
from steppe.nn.parameter import UninitializedParameter as UninitializedParameter

_placeholders.extend(__name__)

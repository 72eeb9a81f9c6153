"""Communication between processes, with PyTorch's interface, on MPI."""

from steppe._compat import placeholders as _placeholders
from steppe.distributed import distributed_c10d as distributed_c10d
from steppe.distributed.distributed_c10d import *  # noqa: F403
from steppe.distributed.distributed_c10d import __all__ as __all__

_placeholders.extend(__name__)

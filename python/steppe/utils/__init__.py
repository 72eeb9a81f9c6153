"""Loading data, and sharing memory with other libraries."""

from steppe._compat import placeholders as _placeholders
from steppe.utils import _pytree as _pytree
from steppe.utils import checkpoint as checkpoint
from steppe.utils import data as data
from steppe.utils import dlpack as dlpack
from steppe.utils import hooks as hooks

_placeholders.extend(__name__)

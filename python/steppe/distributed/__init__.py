"""Communication between processes, with PyTorch's interface, on MPI."""

import importlib as _importlib
import typing as _typing

from steppe._compat import absent as _absent
from steppe._compat import placeholders as _placeholders

if _typing.TYPE_CHECKING:
    from steppe.distributed.distributed_c10d import *  # noqa: F403
else:
    # The names are loaded on first use, since every `steppe run` imports this package for `_job`.

    def __getattr__(name: str) -> object:
        if name == "__all__" or not name.startswith("_"):
            c10d = _importlib.import_module(f"{__name__}.distributed_c10d")
            if "__all__" not in globals():
                names = {each: getattr(c10d, each) for each in c10d.__all__}
                globals().update(names | globals(), __all__=c10d.__all__)
            if name in globals():
                return globals()[name]
        raise _absent.error(__name__, name)

    def __dir__() -> list[str]:
        return sorted({*__getattr__("__all__"), *globals()})


_placeholders.extend(__name__)

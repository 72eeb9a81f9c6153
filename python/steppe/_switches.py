"""The switch for determinism, and the older spellings of autocast's switches."""

import steppe
from steppe import _C

__all__ = [
    "are_deterministic_algorithms_enabled",
    "clear_autocast_cache",
    "get_autocast_cpu_dtype",
    "get_autocast_gpu_dtype",
    "get_deterministic_debug_mode",
    "is_autocast_cpu_enabled",
    "is_deterministic_algorithms_warn_only_enabled",
    "set_deterministic_debug_mode",
    "use_deterministic_algorithms",
]

_LEVELS = ("default", "warn", "error")


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """As `use_deterministic_algorithms`: 0 or "default", 1 or "warn", 2 or "error"."""
    level = _LEVELS.index(debug_mode) if debug_mode in _LEVELS else debug_mode
    if not isinstance(level, int) or level not in range(3):
        raise RuntimeError(f"expected a debug_mode of 0 to 2 or {_LEVELS}, but got {debug_mode!r}")
    _C._set_determinism(level)


def get_deterministic_debug_mode() -> int:
    """The level that `set_deterministic_debug_mode` takes."""
    return _C._determinism()


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Asks for the same bits in each run, which the CPU always gives, of a GPU too."""
    if not isinstance(mode, bool):
        raise TypeError(f"use_deterministic_algorithms: expected a bool, but got {mode!r}")
    set_deterministic_debug_mode(0 if not mode else 1 if warn_only else 2)


def are_deterministic_algorithms_enabled() -> bool:
    """Whether deterministic algorithms have been asked for."""
    return _C._determinism() > 0


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """Whether they were asked for with `warn_only`."""
    return _C._determinism() == 1


def is_autocast_cpu_enabled() -> bool:
    """`is_autocast_enabled("cpu")`."""
    return steppe.is_autocast_enabled("cpu")


def get_autocast_cpu_dtype() -> _C.dtype:
    """`get_autocast_dtype("cpu")`."""
    return steppe.get_autocast_dtype("cpu")


def get_autocast_gpu_dtype() -> _C.dtype:
    """`get_autocast_dtype("cuda")`."""
    return steppe.get_autocast_dtype("cuda")


def clear_autocast_cache() -> None:
    """There is nothing to clear, because autocast keeps no cast from one op to the next."""

"""PyTorch's `__version__`, and its type, which checkpoints often hold."""

import operator
import re
from collections.abc import Callable
from typing import Any

_STAGES = {"dev": 0, "a": 1, "b": 2, "rc": 3, None: 4, "post": 5}
_PATTERN = re.compile(r"v?(\d+(?:\.\d+)*)(?:\.?(dev|a|b|rc|post)(\d*))?(?:\+(.+))?")


def _rank(version: Any) -> tuple[Any, ...] | None:
    """What orders a version, or None for anything else."""
    text = ".".join(map(str, version)) if isinstance(version, tuple | list) else str(version)
    if not (match := _PATTERN.fullmatch(text)):
        return None
    release = [int(number) for number in re.sub(r"(\.0+)+$", "", match[1]).split(".")]
    return release, _STAGES[match[2]], int(match[3] or 0), match[4] or ""


def _comparison(holds: Callable[[Any, Any], bool]) -> Any:
    def compare(self: str, other: Any) -> bool:
        ours, theirs = _rank(self), _rank(other)
        return holds(ours, theirs) if ours and theirs else holds(str(self), other)

    return compare


class TorchVersion(str):
    """A string that compares as a version with strings and tuples, so that "2.16" > "2.9"."""

    __slots__ = ()
    __hash__ = str.__hash__
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


#: The release of PyTorch whose API steppe follows.
__version__ = TorchVersion("2.16.0")

"""Apple's GPUs, which steppe does not support."""

from steppe._compat import placeholders as _placeholders


def is_available() -> bool:
    """Always False."""
    return False


def is_built() -> bool:
    """Always False."""
    return False


_placeholders.extend(__name__)

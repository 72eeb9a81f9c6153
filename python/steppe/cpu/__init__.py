"""The CPU's counterpart of `steppe.cuda`."""

from steppe.cpu import amp as amp


def is_available() -> bool:
    """Always True."""
    return True


is_initialized = is_available


def device_count() -> int:
    """Always 1."""
    return 1


def current_device() -> str:
    """Always "cpu"."""
    return "cpu"


def set_device(device: object) -> None:
    """There is only one to choose."""


def synchronize(device: object = None) -> None:
    """There is nothing to wait for, since an op on the CPU has finished when it returns."""

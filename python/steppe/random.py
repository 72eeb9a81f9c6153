"""The default generator, which random ops use when they are given no other."""

import contextlib
from collections.abc import Iterator
from typing import SupportsInt

from steppe._C import Generator, Tensor, default_generator

__all__ = [
    "Generator",
    "default_generator",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]

# The extension's own state is the seed and the number of draws.
_get_position, _set_position = Generator.get_state, Generator.set_state


def _get_state(self: Generator) -> Tensor:
    """The position in the stream, as a uint8 tensor that PyTorch accepts too."""
    from steppe._rng_state import widened

    return widened(_get_position(self))


def _set_state(self: Generator, new_state: Tensor) -> Generator:
    """Goes back to a position that `get_state` gave, in steppe or in PyTorch."""
    from steppe._rng_state import narrowed

    return _set_position(self, narrowed(new_state))


Generator.get_state, Generator.set_state = _get_state, _set_state  # type: ignore[method-assign]


def manual_seed(seed: SupportsInt) -> Generator:
    """Restarts the default generator, which serves every device, and returns it.

    A seed gives the same numbers for any thread count, though not the ones that PyTorch gives.
    """
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Restarts the default generator from the system's entropy, and returns the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """The seed that the default generator started from."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The default generator's position, as a uint8 tensor."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Takes the default generator back to a position that `get_rng_state` gave."""
    default_generator.set_state(new_state)


@contextlib.contextmanager
def fork_rng(
    devices: object = None, enabled: bool = True, *, device_type: str | None = None
) -> Iterator[None]:
    """Puts the generator back after a `with` block. It serves all devices, whichever are named."""
    state = get_rng_state() if enabled else None
    try:
        yield
    finally:
        if state is not None:
            set_rng_state(state)

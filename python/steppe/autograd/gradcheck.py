"""Checks gradients against finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import steppe
from steppe import Tensor

if TYPE_CHECKING:  # NumPy is imported on first use, which keeps `import steppe` quick
    import numpy as np

    Array = np.ndarray[Any, np.dtype[np.float64]]

__all__ = ["GradcheckError", "gradcheck", "gradgradcheck"]


class GradcheckError(RuntimeError):
    """A gradient disagrees with finite differences."""


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _needs_grad(value: Any) -> bool:
    return isinstance(value, Tensor) and value.requires_grad


def _floating(outputs: Any) -> list[Tensor]:
    return [
        out
        for out in _as_tuple(outputs)
        if isinstance(out, Tensor) and out.dtype.to_real().is_floating_point
    ]


def _size(tensor: Tensor) -> int:
    """A complex element counts as two real ones throughout."""
    return tensor.numel() * (2 if tensor.is_complex() else 1)


def _flat(tensor: Tensor) -> Array:
    import numpy as np

    if tensor.is_complex():
        tensor = steppe.view_as_real(tensor)
    return np.array(tensor.detach().cpu().double().numpy(), np.float64).reshape(-1)


def _like(values: Array, model: Tensor) -> Tensor:
    import numpy as np

    if model.is_complex():
        values = np.ascontiguousarray(values).view(np.complex128)
    return steppe.from_numpy(values.reshape(tuple(model.shape)).copy()).to(
        model.device, model.dtype
    )


def _basis(size: int) -> Iterator[Array]:
    import numpy as np

    for position in range(size):
        yield np.eye(1, size, position)[0]


def _differences(
    func: Callable[..., Any], inputs: tuple[Any, ...], moved: Tensor, direction: Array, eps: float
) -> list[Array]:
    """Each output's derivative as `moved` goes along `direction`."""
    # The input moves in place, because `func` may reach it by another way, as a module would.
    memory, start = moved.data, _flat(moved)

    def at(step: float) -> list[Array]:
        memory.copy_(_like(start + step * direction, moved))
        return [_flat(output) for output in _floating(func(*inputs))]

    try:
        return [(above - below) / (2 * eps) for above, below in zip(at(eps), at(-eps))]
    finally:
        memory.copy_(_like(start, moved))


def _pull_back(output: Tensor, source: Tensor, weights: Array, nondet_tol: float) -> Array:
    """The gradient of `output`, under `weights`, with respect to `source`."""
    import numpy as np

    if not output.requires_grad:
        return np.zeros(_size(source))

    def once() -> Array:
        seed = _like(weights, output)
        (grad,) = steppe.autograd.grad(output, source, seed, retain_graph=True, allow_unused=True)
        return np.zeros(_size(source)) if grad is None else _flat(grad)

    first = once()
    if not np.allclose(first, once(), rtol=0, atol=nondet_tol, equal_nan=True):
        raise GradcheckError(
            f"gradcheck: two backward passes differ by more than nondet_tol={nondet_tol}"
        )
    return first


def _jacobians(
    func: Callable[..., Any],
    inputs: tuple[Any, ...],
    source: Tensor,
    eps: float,
    nondet_tol: float,
    fast_mode: bool,
) -> Iterator[tuple[Array, Array]]:
    """For each output, the numerical and the analytical Jacobian, or a projection of each."""
    import numpy as np

    rng = np.random.default_rng(0)
    size = _size(source)
    if fast_mode:
        direction = rng.standard_normal(size)
        direction /= np.linalg.norm(direction)
        slopes = _differences(func, inputs, source, direction, eps)
        for output, slope in zip(_floating(func(*inputs)), slopes):
            weights = rng.standard_normal(slope.size)
            yield weights @ slope, _pull_back(output, source, weights, nondet_tol) @ direction
        return
    columns = [_differences(func, inputs, source, unit, eps) for unit in _basis(size)]
    for i, output in enumerate(_floating(func(*inputs))):
        rows = [_pull_back(output, source, unit, nondet_tol) for unit in _basis(_size(output))]
        yield np.stack([column[i] for column in columns], 1), np.reshape(rows, (-1, size))


def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    fast_mode: bool = False,
) -> bool:
    """Compares the gradients of `func(*inputs)` with central differences of step `eps`.

    Inputs that require a gradient should be float64 or complex128. `fast_mode` compares one random
    projection of each Jacobian, which takes a few calls whatever the sizes. A mismatch raises
    `GradcheckError`, or gives False if `raise_exception` is off.
    """
    import numpy as np

    arguments = _as_tuple(inputs)
    sources = {i: value for i, value in enumerate(arguments) if _needs_grad(value)}
    if not sources:
        raise ValueError("gradcheck: expected an input that requires a gradient, but got none")
    for i, source in sources.items():
        if source.dtype.to_real() != steppe.float64:
            message = f"gradcheck: input {i} is {source.dtype}, too coarse for finite differences"
            warnings.warn(message, stacklevel=2)
        axes = zip(source.shape, source.stride())
        if source.numel() and any(size > 1 and stride == 0 for size, stride in axes):
            raise RuntimeError(f"gradcheck: input {i} is expanded; call contiguous() on it")
    try:
        for i, source in sources.items():
            if source.numel() == 0:
                continue
            pairs = _jacobians(func, arguments, source, eps, nondet_tol, fast_mode)
            for j, (numerical, analytical) in enumerate(pairs):
                if not np.allclose(analytical, numerical, rtol, atol):
                    raise GradcheckError(
                        f"Jacobian mismatch for output {j} with respect to input {i},\n"
                        f"numerical: {numerical}\nanalytical: {analytical}"
                    )
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    **options: Any,
) -> bool:
    """Runs `gradcheck`, with the same options, on the backward pass of `func`.

    `grad_outputs` has a tensor for each output that requires a gradient, and is random by default.
    """
    import numpy as np

    arguments = _as_tuple(inputs)
    count = len(arguments)
    if grad_outputs is None:
        rng = np.random.default_rng(1)
        grad_outputs = [
            _like(rng.uniform(-1, 1, _size(output)), output).requires_grad_()
            for output in filter(_needs_grad, _as_tuple(func(*arguments)))
        ]

    def backward(*values: Any) -> tuple[Tensor | None, ...]:
        outputs = list(filter(_needs_grad, _as_tuple(func(*values[:count]))))
        if not outputs:
            return ()
        sources = list(filter(_needs_grad, values[:count]))
        seeds = values[count:]
        return steppe.autograd.grad(outputs, sources, seeds, create_graph=True, allow_unused=True)

    return gradcheck(backward, arguments + _as_tuple(grad_outputs), **options)

"""`vmap`, as a loop over the batch and a stack of the results."""

import functools
from collections.abc import Callable
from typing import Any

import steppe
from steppe import _C, Tensor
from steppe.utils._pytree import TreeSpec, tree_flatten, tree_map, tree_unflatten


def check_randomness(op: str, randomness: str) -> None:
    if randomness not in ("error", "different", "same"):
        raise RuntimeError(
            f"{op}: expected randomness 'error', 'different' or 'same', but got {randomness!r}"
        )


def has_drawn_since(state: Tensor) -> bool:
    return not steppe.equal(state, steppe.get_rng_state())


def _dim_of_each_leaf(name: str, dims: Any, nest: Any) -> list[int | None]:
    """An entry of `dims` serves every leaf of the part of the nest that is in its place."""
    entries, spec = tree_flatten(dims)
    for dim in entries:
        if dim is not None and not isinstance(dim, int):
            raise ValueError(f"vmap: expected integers or None in {name}, but got {dim!r}")
    try:
        parts = spec.flatten_up_to(nest)
    except ValueError as error:
        shown = tree_map(lambda _: "*", nest)
        raise ValueError(f"vmap: expected {name} nested as {shown}, but got {dims}") from error
    return [dim for dim, part in zip(entries, parts) for _ in tree_flatten(part)[0]]


def _batch_size(inputs: list[Any], dims: list[int | None]) -> int:
    sizes = []
    for x, dim in zip(inputs, dims):
        if dim is None:
            continue
        if not isinstance(x, Tensor):
            raise ValueError(
                f"vmap: cannot map over a {type(x).__name__}. Set its in_dims to None."
            )
        if not -x.ndim <= dim < x.ndim:
            raise ValueError(f"vmap: in_dims has {dim} for an input of shape {tuple(x.shape)}")
        sizes.append(x.shape[dim])
    if len(set(sizes)) != 1:
        raise ValueError(f"vmap: expected mapped inputs of one size, but got the sizes {sizes}")
    return sizes[0]


def _element(x: Any, dim: int | None, index: int) -> Any:
    if dim is None:
        return x
    # An empty batch still takes one call, which gives the shapes of the results.
    return x.select(dim, index) if x.shape[dim] else x.sum(dim).to(x.dtype)


def _join(results: tuple[Any, ...], dim: int | None, size: int) -> Any:
    first = results[0]
    if dim is None:
        if isinstance(first, Tensor) and not all(_same(first, other) for other in results):
            raise ValueError("vmap: an output varies over the batch, but its out_dims is None")
        return first
    if not isinstance(first, Tensor):
        raise ValueError(f"vmap: expected tensors back, but got {type(first).__name__}")
    stacked = steppe.stack(results, dim)
    return stacked if size else stacked.narrow(dim, 0, 0)


def _same(a: Tensor, b: Tensor) -> bool:
    return a is b or (a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all()))


def vmap(
    func: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that maps `func` over a dimension of its positional arguments.

    It calls `func` once for each element of the batch, and so takes the time of that loop.
    `chunk_size` has no effect. With `randomness="same"`, each call gets the same draws from the
    default generator, and with `"error"` a draw from it is refused.
    """
    check_randomness("vmap", randomness)
    if chunk_size is not None and chunk_size <= 0:
        raise ValueError(f"vmap: expected a positive chunk_size, but got {chunk_size}")

    @functools.wraps(func, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        inputs, in_spec = tree_flatten(args)
        dims = _dim_of_each_leaf("in_dims", in_dims, args)
        size = _batch_size(inputs, dims)
        shared = [x for x, dim in zip(inputs, dims) if dim is None and isinstance(x, Tensor)]
        versions = [_C._version_of(x) for x in shared]
        state = None if randomness == "different" else steppe.get_rng_state()
        rows: list[list[Any]] = []
        specs: list[TreeSpec] = []
        for index in range(max(size, 1)):
            if state is not None and randomness == "same":
                steppe.set_rng_state(state)
            elements = [_element(x, dim, index) for x, dim in zip(inputs, dims)]
            result = func(*tree_unflatten(elements, in_spec), **kwargs)
            row, spec = tree_flatten(result)
            rows.append(row)
            specs.append(spec)
            if versions != [_C._version_of(x) for x in shared]:
                raise RuntimeError("vmap: the function wrote to an input that is not mapped")
        if state is not None and randomness == "error" and has_drawn_since(state):
            raise RuntimeError(
                "vmap: the function draws random numbers. Pass randomness='different' or 'same'."
            )
        if any(other != spec for other in specs):
            raise ValueError("vmap: the function's results are not all nested alike")
        is_single = isinstance(result, Tensor) and type(out_dims) is tuple
        places = _dim_of_each_leaf("out_dims", out_dims, (result,) if is_single else result)
        joined = [_join(column, dim, size) for column, dim in zip(zip(*rows), places)]
        return tree_unflatten(joined, spec)

    return wrapper

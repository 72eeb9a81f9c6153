"""Functions that make derivatives of functions. They nest, and work inside ordinary autograd.

`argnums` names the arguments to differentiate, each a tensor or nested tuples, lists and dicts of
them. With `has_aux`, the function returns a pair whose second part is passed along.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import steppe
from steppe import _C, Tensor
from steppe._nests import leaves, map_leaves, structure, with_leaves
from steppe._vmap import check_randomness, has_drawn_since, vmap
from steppe.autograd._products import (
    differentiable,
    jacobians,
    jacobians_by_columns,
    pull_back,
    push_forward,
)
from steppe.nn import Module

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "stack_module_state",
    "vjp",
    "vmap",
]

_Function = Callable[..., Any]
_Positions = int | tuple[int, ...]

# The leaves that transforms have made inside the running one, which nothing outside can reach.
_inner_leaves: ContextVar[list[Tensor]] = ContextVar("inner_leaves")


class _Evaluation:
    """One call of a function, recorded with respect to some of its arguments."""

    def __init__(
        self,
        op: str,
        func: _Function,
        argnums: _Positions,
        has_aux: bool,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> None:
        positions = _positions(op, argnums, len(args))
        outer_mode, arguments = steppe.is_grad_enabled(), list(args)
        own: list[Tensor] = []
        token = _inner_leaves.set(own)
        try:
            with steppe.enable_grad():
                for i in positions:
                    arguments[i] = map_leaves(lambda x: differentiable(op, x, outer_mode), args[i])
                result = func(*arguments, **kwargs)
        finally:
            _inner_leaves.reset(token)
        if has_aux and not (isinstance(result, tuple) and len(result) == 2):
            raise RuntimeError(f"{op}: with has_aux, expected the function to return (output, aux)")
        self.value: Any = result[0] if has_aux else result
        self.aux: Any = result[1] if has_aux else None
        chosen = tuple(arguments[i] for i in positions)
        self.chosen = chosen[0] if isinstance(argnums, int) else chosen
        self.inputs: list[Tensor] = leaves(chosen)
        self.outputs: list[Tensor] = leaves(self.value)
        for output in self.outputs:
            if not isinstance(output, Tensor):
                raise RuntimeError(f"{op}: expected tensors back, but got {type(output).__name__}")
        # Results need a history only if something outside this call could be differentiated.
        results = leaves(result, Tensor)
        own += [x for x in self.inputs if x.is_leaf]
        _inner_leaves.get([]).extend(own)
        self.keeps_history = outer_mode and _C._reaches_other_leaves(results, own)

    def release(self, nest: Any) -> Any:
        if self.keeps_history:
            return nest
        return map_leaves(lambda x: x.detach() if isinstance(x, Tensor) else x, nest)


def _positions(op: str, argnums: _Positions, count: int) -> list[int]:
    given = (argnums,) if isinstance(argnums, int) else argnums
    positions = [i % count for i in given if -count <= i < count]
    if not given or len(set(positions)) < len(given):
        raise RuntimeError(f"{op}: expected distinct argnums below {count}, but got {argnums}")
    return positions


def grad_and_value(func: _Function, argnums: _Positions = 0, has_aux: bool = False) -> _Function:
    """A function that gives a scalar function's gradient, and what that function returned."""

    @functools.wraps(func)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = _Evaluation("grad", func, argnums, has_aux, args, kwargs)
        if not isinstance(call.value, Tensor) or call.value.ndim != 0:
            raise RuntimeError("grad: expected the function to return a 0-d tensor. Use jacrev.")
        gradients = pull_back(call.outputs, call.inputs, [None], call.keeps_history)
        result = (call.value, call.aux) if has_aux else call.value
        return with_leaves(call.chosen, gradients), call.release(result)

    return wrapper


def grad(func: _Function, argnums: _Positions = 0, has_aux: bool = False) -> _Function:
    """A function that gives a scalar function's gradient."""
    both = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        gradient, result = both(*args, **kwargs)
        return (gradient, result[1]) if has_aux else gradient

    return wrapper


def vjp(func: _Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The function's value, and a function from vectors to their product with its Jacobian."""
    call = _Evaluation("vjp", func, tuple(range(len(primals))), has_aux, primals, {})

    def multiply(cotangents: Any) -> Any:
        if (given := structure(cotangents)) != (expected := structure(call.value)):
            raise RuntimeError(f"vjp: expected cotangents nested as {expected}, but got {given}")
        vectors = leaves(cotangents)
        wanted = call.keeps_history or any(vector.requires_grad for vector in vectors)
        products = pull_back(
            call.outputs, call.inputs, vectors, wanted and steppe.is_grad_enabled()
        )
        return with_leaves(call.chosen, products)

    value = call.release(call.value)
    return (value, multiply, call.release(call.aux)) if has_aux else (value, multiply)


def jvp(
    func: _Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """The function's value, and its Jacobian times `tangents`, by two backward passes."""
    if not isinstance(primals, tuple) or structure(tangents) != structure(primals):
        raise RuntimeError("jvp: expected a tuple of primals, and tangents that are nested alike")
    call = _Evaluation("jvp", func, tuple(range(len(primals))), has_aux, primals, {})
    vectors = leaves(tangents)
    wanted = call.keeps_history or any(vector.requires_grad for vector in vectors)
    wanted &= steppe.is_grad_enabled()
    with steppe.enable_grad():
        products = push_forward(call.outputs, call.inputs, vectors, wanted, strict)
    results = call.release(call.value), with_leaves(call.value, products)
    return (*results, call.release(call.aux)) if has_aux else results


def jacrev(func: _Function, argnums: _Positions = 0, *, has_aux: bool = False) -> _Function:
    """A function that gives the Jacobian, by one backward pass for each output element."""

    @functools.wraps(func)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        call = _Evaluation("jacrev", func, argnums, has_aux, args, kwargs)
        with steppe.enable_grad():
            blocks = [jacobians(output, call.inputs, call.keeps_history) for output in call.outputs]
        result = with_leaves(call.value, (with_leaves(call.chosen, row) for row in blocks))
        return (result, call.release(call.aux)) if has_aux else result

    return wrapper


def jacfwd(
    func: _Function, argnums: _Positions = 0, has_aux: bool = False, *, randomness: str = "error"
) -> _Function:
    """A function that gives the Jacobian, by one backward pass for each input element.

    It calls `func` once, so a `func` that draws random numbers needs `randomness="same"`.
    """
    check_randomness("jacfwd", randomness)

    @functools.wraps(func)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        state = steppe.get_rng_state()
        call = _Evaluation("jacfwd", func, argnums, has_aux, args, kwargs)
        if randomness != "same" and has_drawn_since(state):
            raise RuntimeError("jacfwd: the function draws random numbers. Pass randomness='same'.")
        with steppe.enable_grad():
            blocks = jacobians_by_columns(call.outputs, call.inputs, call.keeps_history)
        result = with_leaves(call.value, (with_leaves(call.chosen, row) for row in blocks))
        return (result, call.release(call.aux)) if has_aux else result

    return wrapper


def hessian(func: _Function, argnums: _Positions = 0) -> _Function:
    """A function that gives the Hessian."""
    return jacrev(jacrev(func, argnums), argnums)


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like modules, stacked into new leaves for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: expected modules of one class, in one mode")

    def stacked(tables: list[dict[str, Any]]) -> dict[str, Tensor]:
        if any(table.keys() != tables[0].keys() for table in tables):
            raise RuntimeError("stack_module_state: expected modules with the same names in them")
        joined = {name: steppe.stack([table[name] for table in tables]) for name in tables[0]}
        return {name: x.detach().requires_grad_(x.requires_grad) for name, x in joined.items()}

    with steppe.enable_grad():
        parameters = stacked([dict(model.named_parameters()) for model in models])
    return parameters, stacked([dict(model.named_buffers()) for model in models])


def _places(module: Module) -> dict[str, tuple[dict[str, Any], str]]:
    """The table and the key of each parameter and buffer, by its dotted path."""
    return {
        f"{path}.{key}" if path else key: (table, key)
        for path, owner in module.named_modules(remove_duplicate=False)
        for table in (owner._parameters, owner._buffers)
        for key, value in table.items()
        if value is not None
    }


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = (),
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls the module with these tensors in place of its own, which it then gets back."""
    given = parameter_and_buffer_dicts
    parts = [given] if isinstance(given, Mapping) else given
    values = {name: value for part in parts for name, value in part.items()}
    if len(values) < sum(map(len, parts)):
        raise ValueError("functional_call: a name appears in more than one dict")
    places = _places(module)
    originals = {name: table[key] for name, (table, key) in places.items()}
    if tie_weights:
        by_original = {id(originals[name]): values[name] for name in values if name in places}
        for name, original in originals.items():
            tied = by_original.get(id(original))
            if tied is not None and values.setdefault(name, tied) is not tied:
                raise ValueError(f"functional_call: got different values for tied weight {name!r}")
    unexpected, missing = sorted(values.keys() - places), sorted(places.keys() - values)
    if unexpected or (strict and missing):
        raise RuntimeError(f"functional_call: unexpected keys {unexpected}, missing keys {missing}")
    try:
        for name, value in values.items():
            table, key = places[name]
            table[key] = value
        return module(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        for name in values:
            table, key = places[name]
            table[key] = originals[name]

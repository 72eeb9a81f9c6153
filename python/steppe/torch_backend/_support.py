"""Decides whether steppe can stand in for one node, by running it on zeros of the same layout."""

from typing import Any

import torch
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad

import steppe
from steppe._compat.counterparts import MAYBE_VIEWS, VIEWS, Op, ops_of, span_of, steppe_constant
from steppe._nests import leaves, map_leaves

# Outside training these give their input. Their draws must be PyTorch's, so only then do they move.
_DROPOUTS = {
    getattr(torch.nn.functional, name): Op("functional", name)
    for name in ("dropout", "dropout1d", "dropout2d", "dropout3d")
}
_ATTENTION = torch.nn.functional.scaled_dot_product_attention  # it moves only without dropout
_OTHERS = _DROPOUTS | {
    _ATTENTION: Op("functional", "scaled_dot_product_attention"),
    torch._C._nn.pad: Op("functional", "pad"),  # as `nn.functional.pad` is traced
}
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# How each of these nodes changes the number of transforms in force.
_TRANSFORMS = {"_enter_dual_level": 1, "_exit_dual_level": -1} | {
    f"_{transform}_{way}_nesting": change
    for transform in ("vmap", "grad", "jvp")
    for way, change in (("increment", 1), ("decrement", -1))
}
# PyTorch wraps an integer scalar into the tensor's range first, which changes the results of these.
_FEEL_WRAPPING = """
    eq ne lt le gt ge not_equal less less_equal greater greater_equal
    max min maximum minimum fmax fmin clamp clamp_max clamp_min clip
    div divide floor_divide floordiv rfloordiv remainder fmod mod rmod pow rpow
    bitwise_left_shift bitwise_right_shift
""".split()
_FACTORIES = "arange empty eye full linspace ones sym_max sym_min sym_sum tensor zeros".split()
_SEE_GRADIENTS = ("output", "register_hook", "retain_grad", "grad")


def example(node: Any) -> Any:
    """What the node gave while it was traced: tensors without values, and symbols for sizes."""
    return node.meta.get("example_value", NotImplemented)


def is_passable(node: Any) -> bool:
    """Whether its value can go from one library to the other."""
    return isinstance(example(node), (torch.Tensor, int, float, *_SYMBOLIC))


def name_of(node: Any) -> str:
    return str(getattr(node.target, "__name__", node.target))


def argument(node: Any, place: int, name: str) -> Any:
    return node.args[place] if place < len(node.args) else node.kwargs.get(name)


def op_of(node: Any) -> Op | None:
    if node.op == "call_method":
        op = Op("method", node.target)
        return op if op.find(torch) in ops_of(torch) else None
    if node.op != "call_function":
        return None
    return ops_of(torch).get(node.target) or _OTHERS.get(node.target)


def only_describes(node: Any) -> bool:
    """Whether the node is of a kind that usually touches no values."""
    is_tensor = bool(leaves(example(node), torch.Tensor))
    return not is_tensor or name_of(node) in VIEWS | MAYBE_VIEWS or node.target in _DROPOUTS


def needs_no_values(node: Any) -> bool:
    """Whether it makes a tensor or a number from numbers alone, or only logs."""
    if name_of(node) == "_log_api_usage_once":
        return True
    takes_numbers = all(
        isinstance(example(n), (int, float, *_SYMBOLIC)) for n in node.all_input_nodes
    )
    is_factory = node.op == "call_function" and name_of(node) in _FACTORIES
    return is_factory and takes_numbers


def varies(node: Any) -> bool:
    """Whether its shape or strides, or as a number its value, can differ between calls."""
    value = example(node)
    numbers = (*value.shape, *value.stride()) if isinstance(value, torch.Tensor) else (value,)
    return any(isinstance(number, _SYMBOLIC) for number in numbers)


def shows_its_gradient(node: Any) -> bool:
    """Whether the program may hook the node's result, or differentiate with respect to it."""
    has_one = getattr(example(node), "requires_grad", False)
    return has_one and any(name_of(user) in _SEE_GRADIENTS for user in node.users)


def written_by(node: Any) -> list[Any]:
    """The nodes whose tensors a supported node writes to."""
    if name_of(node) == "batch_norm":
        statistics = argument(node, 1, "running_mean"), argument(node, 2, "running_var")
        return [each for each in statistics if each and argument(node, 5, "training")]
    first = node.all_input_nodes[:1]
    if only_describes(node) or not first or not isinstance(example(node), torch.Tensor):
        return []
    return first if memories_of(node) & memories_of(first[0]) else []


def memories_of(node: Any) -> set[int]:
    return {tensor.untyped_storage()._cdata for tensor in leaves(example(node), torch.Tensor)}


def _number(value: Any) -> Any:
    # Converting a symbol would tie the graph to its present value.
    if not isinstance(value, _SYMBOLIC):
        return value
    if value.node.hint is None:
        raise TypeError("a size depends on values")
    return value.node.hint


class _Layout:
    """What must be the same of a tensor in both libraries."""

    def __init__(self, tensor: Any) -> None:
        self.dtype = tensor.dtype
        if isinstance(tensor, torch.Tensor):
            if not isinstance(tensor, FakeTensor) or tensor.layout != torch.strided:
                raise TypeError("a tensor is not a plain dense one")
            if tensor.device.type != "cpu" or tensor.is_neg():
                raise TypeError("a tensor's values are not in the CPU's memory")
            self.dtype = steppe_constant(tensor.dtype)
        self.sizes = [_number(size) for size in tensor.shape]
        self.strides = [_number(stride) for stride in tensor.stride()]

    def zeros(self) -> steppe.Tensor:
        memory = steppe.zeros(span_of(self.sizes, self.strides), dtype=self.dtype)
        return memory.as_strided(self.sizes, self.strides)

    def __repr__(self) -> str:
        matter = [step for size, step in zip(self.sizes, self.strides) if size > 1]
        return f"{self.dtype} {self.sizes} with strides {[] if 0 in self.sizes else matter}"


def _describe(value: Any) -> Any:
    if isinstance(value, torch.fx.Node):
        return map_leaves(_describe, example(value), plain=True)
    if isinstance(value, torch.Tensor | steppe.Tensor):
        return _Layout(value)
    return steppe_constant(_number(value))


def obstacles(work: list[Any]) -> dict[Any, str | None]:
    """For each of a graph's nodes, why it must stay in PyTorch, if it must."""
    transforms = torch._C._are_functorch_transforms_active() + (forward_ad._current_level >= 0)
    examiner, reasons = _Examiner(), {}
    for node in work:
        transforms += _TRANSFORMS.get(name_of(node), 0)
        reason = examiner.obstacle(node)
        if not reason and transforms:
            reason = "it is under a transform of torch.func, or forward-mode autograd"
        reasons[node] = reason
    return reasons


class _Examiner:
    """Examines the nodes of one graph. Those that are alike are run once."""

    def __init__(self) -> None:
        self._verdicts: dict[str, str | None] = {}

    def obstacle(self, node: Any) -> str | None:
        """Why the node must stay in PyTorch, if it must."""
        op = op_of(node)
        if op is None:
            return "it is not among the ops that move"
        if "out" in node.kwargs:
            return "it writes to `out`"
        if _draws(node):
            return "it draws PyTorch's random numbers"
        if op.name == "embedding" and (
            argument(node, 3, "max_norm") or argument(node, 6, "sparse")
        ):
            return "it rewrites its table, or has a sparse gradient"
        try:
            call = map_leaves(_describe, (node.args, node.kwargs), plain=True)
            expected = repr(leaves(_describe(node)))
        except TypeError as error:
            return str(error)
        if _takes_another_default_dtype(leaves(call)):
            return "it mixes integers with a float, and the default dtypes differ"
        if _may_wrap_a_scalar(op, node):
            return "PyTorch wraps a scalar into the tensor's range"
        key = f"{op} {call} {expected}"
        if key not in self._verdicts:
            self._verdicts[key] = _try(op, call, expected)
        return self._verdicts[key]


def _draws(node: Any) -> bool:
    if node.target is _ATTENTION:
        return bool(argument(node, 4, "dropout_p"))
    return node.target in _DROPOUTS and argument(node, 2, "training") is not False


def _takes_another_default_dtype(arguments: list[Any]) -> bool:
    """A comparison is then made in that dtype, which its result does not show."""
    return (
        steppe_constant(torch.get_default_dtype()) != steppe.get_default_dtype()
        and any(isinstance(x, float) for x in arguments)
        and not any(isinstance(x, _Layout) and x.dtype.is_floating_point for x in arguments)
    )


def _may_wrap_a_scalar(op: Op, node: Any) -> bool:
    name = op.name.strip("_")
    if name not in _FEEL_WRAPPING:
        return False
    operands = leaves(torch.fx.node.map_arg((node.args, node.kwargs), example))
    tensors = [x for x in operands if isinstance(x, torch.Tensor)]
    if any(x.is_floating_point() for x in tensors):
        return False
    ranges = [(x.ndim, torch.iinfo(x.dtype)) for x in tensors if x.dtype != torch.bool]
    # The value of a symbol or of a 0-d tensor is not known yet, so its extremes stand for it.
    scalars = [bound for ndim, r in ranges if ndim == 0 for bound in (r.min, r.max)]
    if name not in ("max", "min"):  # whose number is a dimension
        scalars += [x for x in operands if type(x) is int]
        scalars += [-(2**63) for x in operands if isinstance(x, torch.SymInt)]
    return any(not r.min <= x <= r.max for _, r in ranges for x in scalars)


def _try(op: Op, call: Any, expected: str) -> str | None:
    args, kwargs = map_leaves(lambda x: x.zeros() if isinstance(x, _Layout) else x, call)
    try:
        got = repr([_describe(leaf) for leaf in leaves(op.find(steppe)(*args, **kwargs))])
    except Exception as error:
        return f"steppe refuses it: {str(error).splitlines()[0]}"
    return None if got == expected else f"steppe gives {got}, and PyTorch {expected}"

"""The products and Jacobians behind `autograd.functional` and `func`."""

from collections.abc import Sequence

from steppe._C import Tensor, grad
from steppe._C._functions import stack, zeros_like


def differentiable(op: str, value: object, keep_history: bool) -> Tensor:
    """A tensor with the same values that alone stands for this argument in the graph."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{op}: expected tensors to differentiate, but got {type(value).__name__}")
    if keep_history and value.requires_grad:
        return value.view_as(value)
    return value.detach().requires_grad_()


def pull_back(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    vectors: Sequence[Tensor | None],
    create_graph: bool,
    strict: bool = False,
) -> tuple[Tensor, ...]:
    """The vectors times the Jacobian: zeros for an unused input, or if `strict` an error."""
    used = [pair for pair in zip(outputs, vectors, strict=True) if pair[0].requires_grad]
    found: Sequence[Tensor | None] = [None] * len(inputs)
    if used and inputs:
        roots, seeds = zip(*used)
        found = grad(roots, inputs, seeds, True, create_graph, allow_unused=True)
    if strict and (len(used) < len(outputs) or any(item is None for item in found)):
        raise RuntimeError("an output does not depend on every input, which strict=True forbids")
    return tuple(zeros_like(x) if item is None else item for x, item in zip(inputs, found))


def push_forward(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    vectors: Sequence[Tensor],
    create_graph: bool,
    strict: bool = False,
) -> tuple[Tensor, ...]:
    """The Jacobian times the vectors. A pull-back is linear, so its own is the transpose."""
    probes = [zeros_like(output, requires_grad=True) for output in outputs]
    pulled = pull_back(outputs, inputs, probes, True, strict)
    return pull_back(pulled, probes, vectors, create_graph, strict)


def jacobians(
    output: Tensor, inputs: Sequence[Tensor], create_graph: bool, strict: bool = False
) -> tuple[Tensor, ...]:
    """One block for each input, shaped as the output and then that input."""
    if output.numel() == 0:
        return tuple(x.new_zeros((*output.shape, *x.shape)) for x in inputs)
    rows = [
        pull_back([element], inputs, [None], create_graph, strict)
        for element in output.reshape(-1).unbind()
    ]
    return tuple(
        stack(block).reshape((*output.shape, *x.shape)) for x, block in zip(inputs, zip(*rows))
    )


def jacobians_by_columns(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], create_graph: bool
) -> list[tuple[Tensor, ...]]:
    """The `jacobians` of each output, as the transposes of those of the pull-back."""
    probes = [zeros_like(output, requires_grad=True) for output in outputs]
    columns = [jacobians(x, probes, create_graph) for x in pull_back(outputs, inputs, probes, True)]
    return [
        tuple(
            block.permute([*range(x.ndim, block.ndim), *range(x.ndim)])
            for x, block in zip(inputs, row)
        )
        for row in zip(*columns)
    ]

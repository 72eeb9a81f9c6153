"""Sparse tensors in coordinate format, as far as building one and multiplying by it go."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import steppe
from steppe import Size, Tensor
from steppe._compat import manual
from steppe._tensor.description import sparse_coo

__all__ = ["mm"]

_NUMBERS = int, float


def _unsupported(name: str) -> str:
    return f"{name} is not supported for sparse tensors. Use `to_dense()`. See {manual.page()}"


def _on_values(name: str) -> Callable[..., CooTensor]:
    def method(self: CooTensor, *args: Any, **kwargs: Any) -> CooTensor:
        return self._with(getattr(self._entries, name)(*args, **kwargs))

    return method


class CooTensor:
    """Values at coordinates. Those at one coordinate add up. Gradients flow to the values."""

    is_sparse = True
    layout = sparse_coo

    def __init__(self, indices: Tensor, values: Tensor, shape: Size, coalesced: bool) -> None:
        self._coordinates, self._entries = indices.to(values.device), values
        self.shape, self._coalesced = shape, coalesced

    def _with(self, values: Tensor) -> CooTensor:
        return CooTensor(self._coordinates, values, self.shape, self._coalesced)

    to, cpu, cuda, detach, clone = map(_on_values, ("to", "cpu", "cuda", "detach", "clone"))
    float, double, long = map(_on_values, ("float", "double", "long"))
    neg = __neg__ = _on_values("neg")

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "device", "is_cuda", "requires_grad", "is_floating_point"):
            return getattr(self._entries, name)
        raise AttributeError(_unsupported(name))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def dim(self) -> int:
        return len(self.shape)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def _nnz(self) -> int:
        return len(self._entries)

    def _indices(self) -> Tensor:
        return self._coordinates

    def _values(self) -> Tensor:
        return self._entries.detach()

    def indices(self) -> Tensor:
        return self._if_coalesced("indices")._coordinates

    def values(self) -> Tensor:
        return self._if_coalesced("values")._entries

    def _if_coalesced(self, name: str) -> CooTensor:
        if not self._coalesced:
            raise RuntimeError(f"{name}: the tensor may repeat coordinates. Call coalesce() first.")
        return self

    def is_coalesced(self) -> bool:
        return self._coalesced

    def _positions(self) -> Tensor:
        """Of the values, in the flattened dense tensor."""
        positions = self._coordinates.new_zeros(self._nnz())
        for size, coordinate in zip(self.shape, self._coordinates):
            positions = positions * size + coordinate
        return positions

    def coalesce(self) -> CooTensor:
        """The same tensor, with its coordinates sorted and each one once."""
        if self._coalesced:
            return self
        positions, group = self._positions().unique(return_inverse=True)
        indices = self._coordinates.new_empty(self.ndim, len(positions))
        indices[:, group] = self._coordinates
        values = self._entries.new_zeros(len(positions)).index_add(0, group, self._entries)
        return CooTensor(indices, values, self.shape, True)

    def to_dense(self) -> Tensor:
        zeros = self._entries.new_zeros(self.shape.numel())
        return zeros.index_add_(0, self._positions(), self._entries).view(self.shape)

    def to_sparse(self) -> CooTensor:
        return self

    def t(self) -> CooTensor:
        if self.ndim > 2:
            raise RuntimeError(f"t: expected at most 2 dimensions, but got {self.ndim}")
        return CooTensor(self._coordinates.flip(0), self._entries, self.shape[::-1], False)

    T = property(t)

    def mm(self, mat2: Any) -> Tensor:
        return mm(self, mat2)

    def matmul(self, other: Any) -> Tensor:
        return _matmul(self, other)

    __matmul__ = matmul

    def __add__(self, other: Any) -> Any:
        if getattr(other, "shape", None) != self.shape:
            raise RuntimeError(f"add: expected a tensor of shape {tuple(self.shape)}")
        if not isinstance(other, CooTensor):
            return other + self.to_dense()
        indices = steppe.cat([self._coordinates, other._coordinates], 1)
        return CooTensor(indices, steppe.cat([self._entries, other._entries]), self.shape, False)

    def __mul__(self, other: Any) -> CooTensor:
        if not isinstance(other, _NUMBERS):
            raise NotImplementedError(_unsupported("`*` with anything but a real number"))
        return self._with(self._entries * other)

    __rmul__ = __mul__

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__.replace("__", "")
        if len(args) == 2 and not kwargs:
            if name in ("mm", "matmul"):
                return mm(*args) if name == "mm" else _matmul(*args)
            if name == "add":
                return args[0] + args[1] if isinstance(args[0], cls) else args[1] + args[0]
        raise NotImplementedError(_unsupported(name))

    def _refuse(self, *_: Any) -> NoReturn:
        raise NotImplementedError(_unsupported("Comparing, saving or testing for truth"))

    # Python's defaults for these would give an answer, and a wrong one.
    __eq__ = __ne__ = __bool__ = __reduce__ = _refuse
    __hash__ = object.__hash__

    def __deepcopy__(self, memo: Any) -> CooTensor:
        return self._with(copy.deepcopy(self._entries, memo))

    def __repr__(self) -> str:
        parts = f"indices={self._coordinates}, values={self._entries}, size={tuple(self.shape)}"
        return f"tensor({parts}, nnz={self._nnz()}, layout={self.layout})"


def sparse_coo_tensor(
    indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: steppe.dtype | None = None,
    device: Any = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> CooTensor:
    """A tensor with `values[k]` at `indices[:, k]`. The indices are always checked."""
    if requires_grad:
        raise NotImplementedError(
            "sparse_coo_tensor: a sparse tensor has no grad. Give values that require grad."
        )
    values = steppe.as_tensor(values, dtype=dtype, device=device)
    indices = steppe.as_tensor(indices).to(values.device, steppe.int64)
    if values.dim() != 1 or indices.dim() != 2 or indices.shape[1] != len(values):
        raise RuntimeError(
            "sparse_coo_tensor: expected indices of shape (rank, n) and values of shape (n,), "
            f"but got {tuple(indices.shape)} and {tuple(values.shape)}"
        )
    least = (indices.amax(1) + 1).tolist() if len(values) else [0] * len(indices)
    shape = Size(map(int, least if size is None else size))
    if len(shape) != len(least) or any(map(int.__lt__, shape, least)) or (indices < 0).any():
        raise RuntimeError(f"sparse_coo_tensor: the indices do not lie in the size {tuple(shape)}")
    if shape.numel() >= 2**63:
        raise RuntimeError(f"sparse_coo_tensor: the size {tuple(shape)} has too many elements")
    return CooTensor(indices, values, shape, len(values) < 2)


def from_dense(dense: Tensor) -> CooTensor:
    """The elements that are not zero."""
    kept = dense != 0
    return CooTensor(kept.nonzero().T.contiguous(), dense[kept], dense.shape, True)


def mm(sparse: Any, dense: Any) -> Tensor:
    """The product of two matrices, of which one may be sparse."""
    if sparse.dim() != 2 or dense.dim() != 2 or sparse.shape[1] != dense.shape[0]:
        shapes = f"{tuple(sparse.shape)} and {tuple(dense.shape)}"
        raise RuntimeError(f"mm: expected matrices that can be multiplied, but got {shapes}")
    if sparse.dtype != dense.dtype:
        raise RuntimeError(f"mm: expected one dtype, but got {sparse.dtype} and {dense.dtype}")
    if dense.is_sparse:
        if sparse.is_sparse:
            raise NotImplementedError(_unsupported("A product of two"))
        return mm(dense.t(), sparse.t()).t().contiguous()
    if not sparse.is_sparse:
        return steppe.mm(sparse, dense)
    sparse = sparse.coalesce()
    (rows, columns), values = sparse.indices(), sparse.values()
    if not dense.is_floating_point() or dense.numel() == 0:
        zeros: Tensor = dense.new_zeros(sparse.shape[0], dense.shape[1])
        return zeros.index_add(0, rows, dense[columns] * values[:, None])
    # Each row of the result is a weighted sum of rows, which is what a bag is.
    starts = steppe.searchsorted(rows, steppe.arange(sparse.shape[0], device=rows.device))
    bag = steppe.nn.functional.embedding_bag
    return bag(columns, dense, starts, mode="sum", per_sample_weights=values)


def _matmul(a: Any, b: Any) -> Tensor:
    if not b.is_sparse and b.dim() == 1:
        return mm(a, b[:, None])[:, 0]
    return mm(a, b)

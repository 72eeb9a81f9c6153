"""Transforms that give each piece of a tensor a map of its own."""

from collections.abc import Iterable, Sequence

import steppe
from steppe import Tensor
from steppe.distributions import constraints
from steppe.distributions._transform_base import Transform, _ComparedByValue
from steppe.distributions.constraints import Constraint
from steppe.distributions.utils import _sum_rightmost


class _Piecewise(_ComparedByValue):
    def __init__(self, tseq: Iterable[Transform], dim: int, cache_size: int) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        if not self.transforms or not all(isinstance(t, Transform) for t in self.transforms):
            raise ValueError(f"{type(self).__name__}: expected transforms, but got {tseq}")

    @property
    def bijective(self) -> bool:  # type: ignore[override]
        return all(part.bijective for part in self.transforms)

    def _split(self, x: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def _join(self, pieces: list[Tensor]) -> Tensor:
        raise NotImplementedError

    def _call(self, x: Tensor) -> Tensor:
        return self._join([part(piece) for part, piece in zip(self.transforms, self._split(x))])

    def _inverse(self, y: Tensor) -> Tensor:
        return self._join([part.inv(piece) for part, piece in zip(self.transforms, self._split(y))])

    def _log_jacobians(self, x: Tensor, y: Tensor) -> list[Tensor]:
        """Each piece's, over as many dimensions as the widest event has."""
        widest = max(part.domain.event_dim for part in self.transforms)
        return [
            _sum_rightmost(part.log_abs_det_jacobian(a, b), widest - part.domain.event_dim)
            for part, a, b in zip(self.transforms, self._split(x), self._split(y))
        ]


class CatTransform(_Piecewise):
    """Applies each of `tseq` to its run of `lengths` indices along `dim`, by default one."""

    _settings = ("transforms", "dim", "lengths")

    def __init__(
        self,
        tseq: Iterable[Transform],
        dim: int = 0,
        lengths: Iterable[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = [1] * len(self.transforms) if lengths is None else list(lengths)
        if len(self.lengths) != len(self.transforms):
            raise ValueError(
                f"CatTransform: got {len(self.transforms)} transforms and lengths {self.lengths}"
            )

    @property
    def length(self) -> int:
        """The size that `dim` must have."""
        return sum(self.lengths)

    @property
    def domain(self) -> Constraint:  # type: ignore[override]
        return constraints.cat([part.domain for part in self.transforms], self.dim, self.lengths)

    @property
    def codomain(self) -> Constraint:  # type: ignore[override]
        return constraints.cat([part.codomain for part in self.transforms], self.dim, self.lengths)

    def _split(self, x: Tensor) -> Sequence[Tensor]:
        return x.split(self.lengths, self.dim)

    def _join(self, pieces: list[Tensor]) -> Tensor:
        return steppe.cat(pieces, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms, dim = self._log_jacobians(x, y), self.dim % x.ndim
        return steppe.cat(terms, dim) if dim < terms[0].ndim else steppe.stack(terms).sum(0)


class StackTransform(_Piecewise):
    """Applies each of `tseq` to one index along `dim`."""

    _settings = ("transforms", "dim")

    def __init__(self, tseq: Iterable[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(tseq, dim, cache_size)

    @property
    def domain(self) -> Constraint:  # type: ignore[override]
        return constraints.stack([part.domain for part in self.transforms], self.dim)

    @property
    def codomain(self) -> Constraint:  # type: ignore[override]
        return constraints.stack([part.codomain for part in self.transforms], self.dim)

    def _split(self, x: Tensor) -> Sequence[Tensor]:
        if x.size(self.dim) != len(self.transforms):
            raise ValueError(
                f"StackTransform: expected {len(self.transforms)} indices along dimension "
                f"{self.dim}, but got the shape {tuple(x.shape)}"
            )
        return x.unbind(self.dim)

    def _join(self, pieces: list[Tensor]) -> Tensor:
        return steppe.stack(pieces, self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms = self._log_jacobians(x, y)
        return steppe.stack(terms, min(self.dim % x.ndim, terms[0].ndim))

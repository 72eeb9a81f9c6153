"""The named tuples that factorisations return. The extension imports this on first use."""

from typing import NamedTuple

from steppe._C import Tensor


class Svd(NamedTuple):
    """`input = U @ diag(S) @ Vh`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


class SvdWithV(NamedTuple):
    """`input = U @ diag(S) @ V.mT`."""

    U: Tensor
    S: Tensor
    V: Tensor


class Eigenpairs(NamedTuple):
    """The vectors are columns."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class Qr(NamedTuple):
    """`input = Q @ R`."""

    Q: Tensor
    R: Tensor


class Reflectors(NamedTuple):
    """R, with the reflectors that make Q below its diagonal, and their scales."""

    a: Tensor
    tau: Tensor


class Polar(NamedTuple):
    """`input = U @ H`."""

    U: Tensor
    H: Tensor


class Plu(NamedTuple):
    """`input = P @ L @ U`."""

    P: Tensor
    L: Tensor
    U: Tensor


class Lu(NamedTuple):
    """L and U in one matrix, and the row exchanges."""

    LU: Tensor
    pivots: Tensor


class LuAndInfo(NamedTuple):
    """`info` is 0, or the number of the first zero pivot."""

    LU: Tensor
    pivots: Tensor
    info: Tensor


class Ldl(NamedTuple):
    """L and D in one matrix, and the exchanges."""

    LD: Tensor
    pivots: Tensor


class LdlAndInfo(NamedTuple):
    """`info` is 0, or the number of the first zero pivot."""

    LD: Tensor
    pivots: Tensor
    info: Tensor


class InverseAndInfo(NamedTuple):
    """`info` is 0, or the number of the first zero pivot."""

    inverse: Tensor
    info: Tensor


class ResultAndInfo(NamedTuple):
    """`info` is 0, or the number of the first zero pivot."""

    result: Tensor
    info: Tensor


class SignAndLog(NamedTuple):
    """A determinant is `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


class Lstsq(NamedTuple):
    """What the driver does not find is empty."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


class TriangularSolution(NamedTuple):
    """The solution, and a copy of the matrix."""

    solution: Tensor
    cloned_coefficient: Tensor

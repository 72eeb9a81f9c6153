"""Linear algebra, einsum and distances."""

import numpy as np

from ops import WIDE_FLOATS, Input, Op, function, method, normal, sample, values

INF = float("inf")


def linalg(name):
    return lambda t, *args, **kwargs: getattr(t.linalg, name)(*args, **kwargs)


def dominant(*shape, shuffled=False):
    """Well conditioned, as are its triangles. Shuffled rows make elimination pivot."""

    def draw(rng, shape, _):
        if len(shape) < 2:
            return rng.standard_normal(shape)
        matrices = rng.uniform(-1, 1, shape) / max(shape[-1], 1) + 1.5 * np.eye(*shape[-2:])
        return np.roll(matrices, 1, axis=-2) if shuffled else matrices

    return Input(shape, draw)


def regular(*shape):
    return dominant(*shape, shuffled=True)


def of_symmetric(name):
    """The gradient is defined for symmetric changes only."""
    return lambda t, a, **kwargs: getattr(t.linalg, name)(a + a.mT, **kwargs)


def cholesky_solve(t, b, factor, upper=False):
    kept = np.triu(np.ones(factor.shape[-2:])) if upper else np.tril(np.ones(factor.shape[-2:]))
    return t.cholesky_solve(b, factor * t.tensor(kept).to(factor), upper=upper)


def solver(name, call, samples, errors=(), skip=()):
    # Expanding repeats rows, which makes a matrix singular.
    return Op(name, call, samples, WIDE_FLOATS, errors, tolerance=4, skip=("expanded", *skip))


SINGULAR = values([[1, 2], [2, 4]])
SQUARES = [(2, 3, 3), (1, 1), (0, 0), (6, 6), (19, 2, 2), (37, 37)]
NOT_SQUARE = [normal(2, 3), normal(3), normal(2, 2, dtype="int64")]

OPS = [
    solver(
        "linalg.cholesky",
        of_symmetric("cholesky"),
        [*(dominant(*shape) for shape in SQUARES), sample(dominant(2, 5, 5), upper=True)],
        [values([[1, 2], [2, 1]]), values([[float("nan")]]), normal(2, 2, dtype="int64")],
    ),
    solver("linalg.cholesky_ex", of_symmetric("cholesky_ex"), [dominant(2, 3, 3), dominant(7, 7)]),
    solver(
        "cholesky_solve",
        cholesky_solve,
        [(normal(2, 3, 4), dominant(2, 3, 3)), (normal(2, 5, 1), dominant(5, 5), True)],
        [(normal(4, 2), dominant(3, 3))],
        skip=["degenerate"],  # the mask needs a matrix
    ),
    solver(
        "linalg.solve_triangular",
        linalg("solve_triangular"),
        [
            sample(dominant(2, 3, 3), normal(2, 3, 4), upper=False),
            sample(dominant(5, 5), normal(2, 3, 5, 1), upper=True),
            sample(dominant(2, 1, 4, 4), normal(3, 4, 2), upper=False, unitriangular=True),
            sample(dominant(2, 4, 4), normal(3, 1, 5, 4), upper=True, left=False),
            sample(dominant(37, 37), normal(37, 3), upper=True),
        ],
        [
            sample(dominant(3, 3), normal(3), upper=True),
            sample(dominant(3, 3), normal(2, 3), upper=True),
            sample(normal(3, 2), normal(3, 3), upper=True),
            sample(dominant(2, 3, 3), normal(4, 3, 1), upper=True),
        ],
        skip=["strides"],  # always column-major, where PyTorch's follow the operands at times
    ),
    solver(
        "linalg.solve",
        linalg("solve"),
        [
            (regular(2, 3, 3), normal(2, 3, 4)),
            (regular(3, 3), normal(3)),
            (regular(5, 5), normal(2, 5, 1)),
            (regular(19, 19), normal(19, 2)),
            sample(regular(2, 4, 4), normal(3, 1, 2, 4), left=False),
        ],
        [
            (SINGULAR, normal(2)),
            (regular(3, 3), normal(2)),
            (regular(3, 3), normal(3, dtype="float64")),
            sample(regular(3, 3), normal(3), left=False),
        ],
    ),
    solver(
        "linalg.solve for a batch of vectors",
        linalg("solve"),
        [(regular(2, 3, 3), normal(2, 3)), (regular(2, 3, 3), normal(3))],
        skip=["strides"],  # each vector is contiguous, where PyTorch interleaves them
    ),
    solver("linalg.inv", linalg("inv"), [regular(*s) for s in SQUARES], [SINGULAR, *NOT_SQUARE]),
    solver("Tensor.inverse", method("inverse"), [regular(3, 3)]),
    solver("linalg.det", linalg("det"), [regular(*s) for s in SQUARES[:-1]], NOT_SQUARE),
    Op(
        "linalg.vector_norm",
        linalg("vector_norm"),
        [normal(3, 4), (normal(3, 4), 1, 0), sample(normal(2, 3, 4), ord=3, dim=(0, 2))],
        errors=[normal(3, dtype="int64")],
    ),
    Op(
        "linalg.matrix_norm",
        linalg("matrix_norm"),
        [
            normal(2, 3, 4),
            *((normal(2, 3, 4), order, (2, 0), True) for order in (1, -1, INF, -INF)),
        ],
        WIDE_FLOATS,
        [normal(3), (normal(3, 3), 3), (normal(3, 3), "max"), (normal(3, 3), 1, (0, 0))],
    ),
    Op(
        "linalg.norm",
        linalg("norm"),
        [
            normal(2, 3, 4),
            (normal(5), 3),
            (normal(3, 4), 1),
            (normal(3, 4), "fro"),
            sample(normal(3, 4), dim=-1, keepdim=True),
            sample(normal(2, 3, 4), dim=(0, 1)),
            sample(normal(3, 4), axis=1, keepdims=True),
        ],
        WIDE_FLOATS,
        [(normal(2, 3, 4), 2), (normal(3), "fro")],
    ),
    Op(
        "linalg.cross",
        linalg("cross"),
        [(normal(4, 3), normal(4, 3)), sample(normal(3, 1), normal(3, 5), dim=0)],
        (*WIDE_FLOATS, "int64"),
        [(normal(4), normal(4)), (normal(2, 3), normal(3))],
    ),
    Op(
        "einsum",
        function("einsum"),
        [
            ("bij,bjk->bik", normal(2, 3, 4), normal(2, 4, 5)),
            ("ij,jk->ki", normal(3, 4), normal(4, 5)),
            ("kj, jA", [normal(3, 4), normal(4, 5)]),
            ("i,i", normal(5), normal(5)),
            ("i,j->ij", normal(3), normal(4)),
            (",i->i", normal(), normal(4)),
            ("ii", normal(4, 4)),
            ("ijii->ji", normal(3, 2, 3, 3)),
            ("ij->ij", normal(2, 3)),
            ("...ij,...j->...i", normal(2, 1, 3, 4), normal(5, 4)),
            ("i...,...j", normal(2, 3, 4), normal(4, 5)),
            ("a...b->b", normal(2, 3, 4)),
            ("ij,jk->ik", normal(3, 1), normal(4, 5)),
            ("ij,jk->ik", normal(3, 0), normal(0, 5)),
            ("bn,anm,bm->ba", normal(2, 5), normal(3, 5, 4), normal(2, 4)),
            ("ab,cd,bc,de->", normal(2, 3), normal(4, 5), normal(3, 4), normal(5, 2)),
        ],
        (*WIDE_FLOATS, "int64"),
        [
            ("ij,jk", normal(2, 3)),
            ("ij,jk", normal(2, 3), normal(4, 2)),
            ("i", normal(2, 3)),
            ("ijk", normal(2, 3)),
            ("ii", normal(2, 3)),
            ("i->ii", normal(2)),
            ("i->j", normal(2)),
            ("i1", normal(2, 3)),
            ("..i", normal(2, 3)),
            ("...i...", normal(2, 3)),
        ],
        tolerance=4,
        skip=["strides"],  # they follow the order of the products, which is ours to choose
    ),
    Op(
        "tensordot",
        function("tensordot"),
        [
            (normal(2, 3, 4), normal(3, 4, 5)),
            (normal(2, 3), normal(4), 0),
            (normal(3, 4, 5), normal(4, 3, 2), ([1, 0], [0, -2])),
            (normal(3, 1), normal(4, 2), 1),
        ],
        (*WIDE_FLOATS, "int64"),
        [(normal(2, 3), normal(4, 2), 1), (normal(2), normal(2), 2), (normal(2), normal(2), -1)],
        tolerance=2,
        skip=["strides"],  # an outer product follows its operands' layout
    ),
    Op(
        "cdist",
        function("cdist"),
        [
            (normal(2, 3, 4), normal(2, 5, 4)),
            (normal(27, 6), normal(2, 3, 6)),
            *((normal(3, 4), normal(5, 4), p) for p in (1, 3, INF)),
        ],
        WIDE_FLOATS,
        [(normal(3), normal(3)), (normal(2, 3), normal(2, 4)), (normal(2, 3), normal(2, 3), -1)],
        tolerance=4,
    ),
    solver("det", method("det"), [regular(2, 3, 3)], NOT_SQUARE),
    Op(
        "cross",
        function("cross"),
        [(normal(4, 3), normal(4, 3), -1), (normal(3, 5), normal(3, 5), 0)],
        WIDE_FLOATS,
        [(normal(4), normal(4), 0)],
    ),
]

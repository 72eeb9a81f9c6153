"""Factorisations and functions of matrices. Vectors of free sign are compared in products."""

import numpy as np

from ops import WIDE_FLOATS, Input, Op, function, method, normal, sample, values

from .linalg import INF, NOT_SQUARE, SINGULAR, dominant, linalg, regular, solver

NAN = values([[1, 0], [float("nan"), 1]])
NOT_MATRICES = [normal(3), normal(2, 2, dtype="int64")]


def orthonormal(rng, batch, rows, columns):
    return np.linalg.qr(rng.standard_normal((*batch, rows, rows)))[0][..., :columns]


def spread(*shape, symmetric=False):
    """Singular values from 1 to 2 and evenly apart, so that the vectors are well conditioned."""

    def draw(rng, shape, _):
        if len(shape) < 2 or 0 in shape:
            return rng.standard_normal(shape)
        *batch, m, n = shape
        k = min(m, n)
        u = orthonormal(rng, batch, m, k)
        v = u if symmetric and m == n else orthonormal(rng, batch, n, k)
        return u * np.linspace(1, 2, k) @ v.swapaxes(-1, -2)

    return Input(shape, draw)


def definite(*shape):
    return spread(*shape, symmetric=True)


def symmetrised(call):
    """The gradient is defined for symmetric changes only."""
    return lambda t, a, *args, **kwargs: call(t, a + a.mT, *args, **kwargs)


def svd(t, a, **options):
    u, s, vh = t.linalg.svd(a, **options)
    k = s.size(-1)
    return s, u[..., :k].square(), u[..., :k] @ vh[..., :k, :], u.shape, vh.shape


def svd_with_v(t, a, **options):
    u, s, v = t.svd(a, **options)
    return s, u[..., : s.size(-1)] @ v[..., : s.size(-1)].mT, u.shape, v.shape


def of_full_rank(name):
    """A subspace as large as the matrix leaves nothing to chance."""

    def call(t, a, *args, **options):
        u, s, v = getattr(t, name)(a, *args, **options)
        return s, u * s.unsqueeze(-2) @ v.mT

    return call


def eigh(t, a, *args):
    values, vectors = t.linalg.eigh(a, *args)
    return values, vectors * vectors[..., :1, :]


def rotating(*shape):
    """Eigenvalues that lie well apart, two of them complex."""

    def draw(rng, shape, _):
        if len(shape) < 2 or 0 in shape:
            return rng.standard_normal(shape)
        blocks = np.diag(np.arange(1.0, shape[-1] + 1))
        blocks[:2, :2] = [[0, 1], [-1, 0]]
        return blocks + rng.uniform(-0.1, 0.1, shape)

    return Input(shape, draw)


def in_order(values):
    """Neither library promises an order."""
    return (values[..., 0] + values[..., 1] / 4).argsort(-1)


def eigvals(t, a):
    pairs = t.view_as_real(t.linalg.eigvals(a))
    return pairs.take_along_dim(in_order(pairs).unsqueeze(-1), -2)


def eig(t, a):
    pairs, vectors = map(t.view_as_real, t.linalg.eig(a))
    return vectors.square().sum(-1).take_along_dim(in_order(pairs).unsqueeze(-2), -1)


def with_reflectors(name):
    def call(t, a, *args, **options):
        return getattr(t, name)(*t.geqrf(a), *args, **options)

    return call


def scales(*shape):
    return Input(shape, lambda rng, shape, _: rng.uniform(0.2, 0.6, shape))


def lu_solve(t, a, b, **options):
    return t.linalg.lu_solve(*t.linalg.lu_factor(a), b, **options)


def ldl_solve(t, a, b):
    return t.linalg.ldl_solve(*t.linalg.ldl_factor(a), b)


def factoring(name, call, samples, errors=(), skip=()):
    # An orthogonal transformation spreads each rounding over the whole matrix.
    return Op(name, call, samples, WIDE_FLOATS, errors, tolerance=16, skip=("expanded", *skip))


SHAPES = [(2, 3, 3), (5, 3), (2, 3, 5), (1, 1), (0, 3), (3, 0)]
SQUARES = [(2, 3, 3), (1, 1), (0, 0), (6, 6), (19, 2, 2)]
SPREAD = [spread(*shape) for shape in SHAPES]
DEFINITE = [definite(*shape) for shape in SQUARES]
REGULAR = [regular(*shape) for shape in SQUARES]
PIVOTING = [regular(*shape) for shape in [*SHAPES, (19, 4, 4), (37, 20), (20, 37)]]

OPS = [
    factoring(
        "linalg.svd",
        svd,
        [*(sample(a, full_matrices=False) for a in SPREAD), *SPREAD],
        [NAN, *NOT_MATRICES, sample(spread(2, 2), driver="gesvd")],
    ),
    factoring("linalg.svdvals", linalg("svdvals"), SPREAD, [NAN, *NOT_MATRICES]),
    factoring(
        "svd",
        svd_with_v,
        [*SPREAD[:3], sample(spread(4, 2), some=False), sample(spread(4, 2), compute_uv=False)],
    ),
    factoring(
        "svd_lowrank",
        of_full_rank("svd_lowrank"),
        [(spread(2, 5, 3), 3), sample(spread(3, 5), q=3, niter=1, M=Input((1, 5), scales().draw))],
        skip=["degenerate"],
    ),
    factoring(
        "pca_lowrank",
        of_full_rank("pca_lowrank"),
        [spread(2, 7, 3), sample(spread(3, 5), center=False)],
        [(spread(4, 3), 4)],
        skip=["degenerate"],
    ),
    factoring(
        "linalg.eigh",
        symmetrised(eigh),
        [*DEFINITE, (definite(4, 4), "U")],
        [(definite(2, 2), "X")],
    ),
    factoring("linalg.eigvalsh", symmetrised(linalg("eigvalsh")), DEFINITE),
    factoring(
        "linalg.eigvalsh of one triangle",
        linalg("eigvalsh"),
        [(spread(4, 4), "L"), (spread(2, 3, 3), "U")],
        NOT_SQUARE,
        skip=["gradients"],
    ),
    factoring("linalg.eig", eig, [rotating(2, 3, 3), rotating(5, 5)], [NAN, *NOT_SQUARE]),
    factoring("linalg.eigvals", eigvals, [rotating(2, 3, 3), rotating(5, 5)], NOT_SQUARE),
    factoring("linalg.matrix_sqrth", symmetrised(linalg("matrix_sqrth")), DEFINITE),
    factoring("linalg.polar", linalg("polar"), SPREAD[:2], [spread(2, 3), *NOT_MATRICES]),
    factoring(
        "linalg.qr",
        linalg("qr"),
        [*SPREAD, (spread(3, 5), "complete")],
        [(spread(2, 2), "raw"), *NOT_MATRICES],
    ),
    factoring(
        "linalg.qr without a gradient",
        linalg("qr"),
        [(spread(2, 5, 3), "complete"), (spread(3, 0), "complete"), (spread(5, 3), "r")],
        skip=["gradients"],
    ),
    factoring(
        "qr",
        lambda t, a: t.linalg.qr(a) if t.__name__ == "torch" else t.qr(a),  # PyTorch removed it
        SPREAD[:3],
    ),
    factoring("geqrf", function("geqrf"), SPREAD, NOT_MATRICES, skip=["gradients"]),
    factoring("orgqr", with_reflectors("orgqr"), SPREAD[:2], skip=["gradients"]),
    factoring(
        "linalg.householder_product",
        linalg("householder_product"),
        [(spread(2, 4, 3), scales(2, 3)), (spread(4, 4), scales(2))],
        [(spread(2, 3), scales(2)), (spread(3, 2), scales(3)), (spread(2, 3, 2), scales(2))],
        skip=["degenerate"],  # PyTorch gives an empty batch no gradient
    ),
    factoring(
        "ormqr",
        function("ormqr"),
        [
            (spread(2, 4, 3), scales(2, 3), normal(2, 4, 5)),
            (spread(4, 4), scales(4), normal(4, 2), True, True),
            (spread(4, 3), scales(3), normal(2, 4), False),
            (spread(4, 3), scales(3), normal(2, 4), False, True),
        ],
        [(spread(4, 3), scales(3), normal(3, 2)), (spread(4, 3), scales(3), normal(2, 4, 2))],
        skip=["degenerate"],  # PyTorch gives an empty batch no gradient
    ),
    factoring(
        "linalg.pinv",
        linalg("pinv"),
        [*SPREAD, (spread(4, 3), 0.1), sample(spread(2, 3, 4), atol=0.5, rtol=0.1)],
        NOT_MATRICES,
    ),
    factoring(
        "linalg.pinv of symmetric matrices",
        symmetrised(linalg("pinv")),
        [sample(a, hermitian=True) for a in DEFINITE],
    ),
    factoring("pinverse", method("pinverse"), [spread(2, 4, 3), (SINGULAR, 1e-4)]),
    factoring(
        "linalg.matrix_rank",
        linalg("matrix_rank"),
        [
            *SPREAD,
            SINGULAR,
            (spread(3, 3), 1.2),
            sample(spread(2, 3, 3), atol=values([1.2, 1.7], grad=False)),
            sample(definite(3, 3), rtol=0.6, hermitian=True),
        ],
        [*NOT_MATRICES, sample(spread(2, 3), hermitian=True)],
        skip=["gradients"],
    ),
    factoring(
        "linalg.lstsq",
        linalg("lstsq"),
        [
            (spread(2, 5, 3), normal(2, 5, 2)),
            (spread(5, 3), normal(5)),
            *(sample(spread(2, m, 4), normal(2, m, 2), driver="gels") for m in (3, 5)),
        ],
        [(spread(3, 2), normal(4, 1)), sample(spread(3, 2), normal(3, 1), driver="qr")],
        skip=["strides"],  # PyTorch's solution is a view of a taller matrix
    ),
    factoring(
        "linalg.lstsq by singular values",
        linalg("lstsq"),
        [
            sample(spread(count, m, 4), normal(2, m, 2), driver=driver)
            for count, m in [(2, 5), (2, 3), (1, 5)]
            for driver in ("gelsd", "gelss")
        ],
        skip=["strides", "finite_differences"],  # the singular values have no gradient
    ),
    factoring(
        "linalg.cond",
        linalg("cond"),
        [spread(2, 4, 3), *((spread(2, 3, 3), p) for p in (2, -2))],
        [(spread(2, 3), 1), (spread(2, 2), 3), (spread(2, 2), "max"), normal(3)],
    ),
    factoring(
        "linalg.cond by the inverse",
        linalg("cond"),
        [*((spread(2, 3, 3), p) for p in (1, -INF, "fro", "nuc")), (SINGULAR, 1)],
        skip=["gradients"],  # PyTorch's fails
    ),
    factoring(
        "linalg.matrix_norm by singular values",
        linalg("matrix_norm"),
        [
            *((spread(2, 3, 4), order) for order in (2, -2, "nuc")),
            *((normal(3, 2, 4), order, (2, 0), True) for order in (2, "nuc")),
        ],
    ),
    factoring("norm of order nuc", method("norm"), [(spread(3, 4), "nuc")], [(normal(3), "nuc")]),
    solver("linalg.lu", linalg("lu"), PIVOTING, [sample(regular(2, 2), pivot=False), normal(3)]),
    solver("linalg.lu_factor", linalg("lu_factor"), PIVOTING, [SINGULAR]),
    solver("linalg.lu_factor_ex", linalg("lu_factor_ex"), PIVOTING[:3]),
    solver("lu", method("lu"), [regular(2, 3, 3), sample(regular(3, 3), get_infos=True)]),
    solver(
        "lu_unpack",
        lambda t, a, *flags: t.lu_unpack(*t.linalg.lu_factor(a), *flags),
        [*PIVOTING[:3], (regular(3, 3), True, False)],
    ),
    solver(
        "linalg.lu_solve",
        lu_solve,
        [
            (regular(2, 3, 3), normal(2, 3, 4)),
            sample(regular(4, 4), normal(2, 4, 1), adjoint=True),
            sample(regular(2, 4, 4), normal(3, 4), left=False),
            sample(regular(4, 4), normal(3, 4), left=False, adjoint=True),
        ],
        [(regular(3, 3), normal(2, 2)), (regular(3, 2), normal(3, 2))],
    ),
    solver(
        "lu_solve",
        lambda t, a, b: t.lu_solve(b, *t.linalg.lu_factor(a)),
        [(regular(2, 3, 3), normal(2, 3, 4))],
    ),
    solver("linalg.ldl_factor_ex", linalg("ldl_factor_ex"), DEFINITE, skip=["gradients"]),
    solver(
        "linalg.ldl_solve",
        ldl_solve,
        [(definite(2, 3, 3), normal(2, 3, 4)), (values([[0, 1], [1, 0]]), normal(2, 2, 1))],
        [(SINGULAR, normal(2, 1)), (definite(3, 3), normal(2, 1))],
        skip=["gradients"],
    ),
    solver("linalg.inv_ex", linalg("inv_ex"), REGULAR, [sample(SINGULAR, check_errors=True)]),
    solver(
        "linalg.solve_ex",
        linalg("solve_ex"),
        [(regular(2, 3, 3), normal(2, 3, 4))],
        [sample(SINGULAR, normal(2), check_errors=True)],
    ),
    solver(
        "triangular_solve",
        lambda t, *args: t.triangular_solve(*args).solution,
        [
            (normal(2, 3, 4), dominant(2, 3, 3)),
            (normal(2, 4, 1), dominant(4, 4), False, True),
            (normal(4, 2), dominant(2, 4, 4), True, False, True),
        ],
        [(normal(4, 2), dominant(3, 3))],
    ),
    solver(
        "cholesky_inverse",
        lambda t, a, upper=False: (a.triu() if upper else a.tril()).cholesky_inverse(upper),
        [dominant(2, 3, 3), (dominant(5, 5), True)],
        [normal(2, 3)],
    ),
    solver("linalg.slogdet", linalg("slogdet"), REGULAR, NOT_SQUARE),
    solver("slogdet", method("slogdet"), [regular(2, 4, 4)]),
    solver("logdet", method("logdet"), [dominant(2, 3, 3), regular(3, 3)], NOT_SQUARE),
    factoring(
        "matrix_exp",
        linalg("matrix_exp"),
        [*(normal(*shape) for shape in SQUARES), dominant(20, 20)],
        NOT_SQUARE,
    ),
    solver(
        "matrix_power",
        linalg("matrix_power"),
        [(regular(2, 3, 3), n) for n in (5, 0, 1, 2, -1, -3)],
        [(normal(2, 3), 2), (SINGULAR, -1)],
    ),
    solver(
        "linalg.multi_dot",
        linalg("multi_dot"),
        [
            ([normal(2, 5), normal(5, 3), normal(3, 7), normal(7, 1)],),
            ([normal(4), normal(4, 3), normal(3)],),
            ([normal(2, 3), normal(3)],),
        ],
        [([normal(2, 2)],), ([normal(2, 3), normal(2, 3)],), ([normal(2), normal(2), normal(2)],)],
    ),
    solver(
        "linalg.vecdot",
        linalg("vecdot"),
        [(normal(2, 5), normal(5)), (normal(5), normal(5)), sample(normal(3, 1), normal(4), dim=0)],
        [(normal(3), normal(4)), (normal(3), normal(3, dtype="float64"))],
    ),
    Op(
        "linalg.vander",
        linalg("vander"),
        [sample(normal(2, 3), N=4), normal(5)],
        (*WIDE_FLOATS, "int64"),
        [sample(normal(3), N=-1)],
    ),
    Op(
        "vander",
        function("vander"),
        [normal(4), (normal(4), 3, True)],
        (*WIDE_FLOATS, "int64"),
        [normal(2, 2)],
        skip=["gradients"],  # PyTorch's fails
    ),
    Op("linalg.diagonal", linalg("diagonal"), [normal(2, 3, 4), sample(normal(3, 4), offset=1)]),
    solver(
        "linalg.tensorinv",
        lambda t, a, shape, ind: t.linalg.tensorinv(a.reshape(shape), ind),
        [(regular(6, 6), (2, 3, 6), 2), (regular(6, 6), (6, 3, 2), 1)],
        [(regular(6, 6), (2, 3, 6), 1), (regular(6, 6), (6, 6), 0)],
    ),
    solver(
        "linalg.tensorsolve",
        lambda t, a, shape, *args: t.linalg.tensorsolve(a.reshape(shape), *args),
        [(regular(6, 6), (2, 3, 6), normal(2, 3)), (regular(6, 6), (6, 2, 3), normal(2, 3), (0,))],
        [(regular(6, 6), (2, 3, 6), normal(2))],
    ),
]

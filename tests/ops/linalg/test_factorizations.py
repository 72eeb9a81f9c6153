"""LAPACK's factorisations: how it is loaded, bad values, large sizes, threads and plans."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import steppe
from steppe import linalg
from steppe.autograd import gradcheck, gradgradcheck


def random(*shape, dtype="float64"):
    return steppe.tensor(np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype))


def real_tensors(result):
    parts = result if isinstance(result, tuple) else (result,)
    return [steppe.view_as_real(x) if x.is_complex() else x for x in parts]


def assert_same(got, want):
    assert all(map(steppe.equal, real_tensors(got), real_tensors(want)))


ITERATIONS = {
    **{name: getattr(linalg, name) for name in "svd svdvals eigh eigvalsh eig eigvals".split()},
    **{name: getattr(linalg, name) for name in "pinv matrix_rank cond polar ldl_factor".split()},
    **{
        driver: lambda a, driver=driver: linalg.lstsq(a, a + 1, driver=driver)
        for driver in ("gels", "gelsy", "gelsd", "gelss")
    },
}
EVERY_KERNEL = ITERATIONS | {
    "qr": linalg.qr,
    "ormqr": lambda a: steppe.ormqr(*steppe.geqrf(a), a),
    "lu": linalg.lu,
    "ldl_solve": lambda a: linalg.ldl_solve(*linalg.ldl_factor(a), a),
    "slogdet": linalg.slogdet,
    "matrix_exp": linalg.matrix_exp,
    "matrix_sqrth": lambda a: linalg.matrix_sqrth(a @ a.mT),
}


def each(calls):
    return pytest.mark.parametrize("call", calls.values(), ids=calls)


def run_python(source, **variables):
    command = [sys.executable, "-c", source]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_lapack_is_loaded_on_first_use():
    done = run_python("""
import steppe
def loaded():
    return "libscipy_openblas.so" in open("/proc/self/maps").read()
steppe.linalg.inv(steppe.eye(2))
assert not loaded()
steppe.linalg.svd(steppe.eye(2))
assert loaded()
""")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("library", "message"), [("/nowhere.so", "STEPPE_LAPACK"), ("libm.so.6", "no routine sgesdd")]
)
def test_a_wrong_library_is_an_error(library, message):
    done = run_python("import steppe; steppe.linalg.svd(steppe.eye(2))", STEPPE_LAPACK=library)
    assert done.returncode == 1 and message in done.stderr


@each(ITERATIONS)
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("n", [1, 3, 40])
def test_values_that_are_not_finite_are_refused(call, bad, n):
    a = random(50, n, n, dtype="float32")
    a[47, -1, 0] = bad
    with pytest.raises(linalg.LinAlgError, match="non-finite values in matrix 47"):
        call(a)


def test_the_triangle_that_is_not_read_may_hold_anything():
    a = random(5, 5)
    junk = steppe.full_like(a, np.nan).triu(1)
    assert_same(linalg.eigh(a.tril() + junk), linalg.eigh(a))
    assert_same(linalg.eigh(a.triu() + junk.mT, "U"), linalg.eigh(a, "U"))


@pytest.mark.parametrize("call", [linalg.matrix_exp, lambda a: linalg.qr(a).R])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_bad_value_stays_in_its_matrix(call, bad):
    a = random(3, 4, 4)
    want = call(a)
    a[1, 0, 0] = bad
    got = call(a)
    assert got[1].isnan().any() and steppe.equal(got[::2], want[::2])


@pytest.mark.parametrize("pivots", [[0, 2], [1, 3], [-1, 2], [1, -2], [-1, -2], [-3, -3]])
@pytest.mark.parametrize("solve", [linalg.lu_solve, linalg.ldl_solve])
def test_pivots_out_of_range_are_refused(solve, pivots):
    with pytest.raises(RuntimeError, match="pivots"):
        solve(steppe.eye(2), steppe.tensor(pivots, dtype=steppe.int32), steppe.ones(2, 1))


@each(EVERY_KERNEL)
@pytest.mark.parametrize("shape", [(301, 3, 3), (150, 150)])
def test_results_do_not_depend_on_the_threads(call, shape):
    a, before = random(*shape, dtype="float32"), steppe.get_num_threads()
    try:
        steppe.set_num_threads(1)
        alone = call(a)
        steppe.set_num_threads(3)
        assert_same(call(a), alone)
    finally:
        steppe.set_num_threads(before)


@each(EVERY_KERNEL)
def test_a_plan_gives_the_eager_results(call):
    compiled = steppe.compile(call, fullgraph=True)
    for shift in range(5):
        a = random(2, 4, 4) + shift
        for got, want in zip(real_tensors(compiled(a)), real_tensors(call(a)), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("shape", [(130, 130), (2, 200, 70), (70, 200)])
def test_large_factors_multiply_to_their_matrix(shape):
    a = random(*shape)
    u, s, vh = linalg.svd(a, full_matrices=False)
    q, r = linalg.qr(a, "complete")
    p, lower, upper = linalg.lu(a)
    for product in (u * s.unsqueeze(-2) @ vh, q @ r, p @ lower @ upper, a @ linalg.pinv(a) @ a):
        np.testing.assert_allclose(product, a, atol=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [2, 7, 16, 50])
def test_matrix_exp_at_every_degree_and_with_squarings(dtype, n):
    norms = np.geomspace(1e-5, 30, 40)[:, None, None]
    x = random(40, n, n).numpy()
    a = (x / np.abs(x).sum(-1, keepdims=True).max(-2, keepdims=True) * norms).astype(dtype)
    want = torch.matrix_exp(torch.tensor(a, dtype=torch.float64)).numpy()
    bound = 16 * np.finfo(dtype).eps * (1 + norms) * np.abs(want).max((-1, -2), keepdims=True)
    assert (np.abs(linalg.matrix_exp(steppe.tensor(a)).numpy() - want) <= bound).all()


@pytest.mark.parametrize("call", [lambda a: linalg.matrix_sqrth(a + a.mT), linalg.polar])
def test_gradients_where_singular_values_repeat(call):
    a = steppe.eye(3, dtype=steppe.float64, requires_grad=True)
    assert gradcheck(call, a) and gradgradcheck(call, a)


def test_the_gradient_of_eig_follows_the_phase_of_its_vectors():
    assert gradcheck(lambda a: tuple(real_tensors(linalg.eig(a))), random(4, 4).requires_grad_())


@pytest.mark.parametrize("driver", ["gelsy", "gelsd", "gelss"])
def test_least_squares_of_deficient_rank(driver):
    def fit(left, right, b):
        return linalg.lstsq(left @ right, b, 1e-10, driver=driver).solution

    left, right, b = (random(*shape).requires_grad_() for shape in [(6, 2), (2, 4), (6, 3)])
    assert steppe.allclose(fit(left, right, b), linalg.pinv(left @ right, 1e-10) @ b)
    assert gradcheck(fit, (left, right, b))


def test_svd_lowrank_finds_a_low_rank():
    steppe.manual_seed(0)
    a = random(60, 4) @ random(4, 90)
    u, s, v = steppe.svd_lowrank(a)
    np.testing.assert_allclose(u * s @ v.mT, a, atol=1e-11)


@pytest.mark.parametrize("call", [steppe.geqrf, linalg.ldl_factor, lambda a: a.qr(some=False)])
def test_a_missing_gradient_is_an_error(call):
    a = random(3, 3).requires_grad_()
    result = call(a if call is linalg.ldl_factor else a[:, :2])[0]
    with pytest.raises(RuntimeError, match="no gradient"):
        result.sum().backward()


LONG_SHAPES = [(700, 50), (50, 700), (2, 333, 65), (4000, 5), (3, 6000), (129, 129), (17000, 1)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", LONG_SHAPES)
@pytest.mark.parametrize("kind", ["plain", "zero", "repeated", "huge", "tiny"])
def test_matrices_that_are_factorised_in_panels(shape, dtype, kind):
    limits = np.finfo(dtype)
    scale = {"huge": float(limits.max) / 1e4, "tiny": float(limits.tiny) * 1e4}.get(kind, 1)
    unit = random(*shape, dtype=dtype) * (kind != "zero")
    if kind == "repeated":
        unit[..., 1::2] = unit[..., :1]

    def check(got, want):
        # Reflections bound the error by the norm, and not by each element.
        allowed = 30 * limits.eps * np.linalg.norm(want)
        np.testing.assert_allclose(got.numpy(), want, 0, allowed)

    def check_orthonormal(columns):
        gram = columns.double().mT @ columns.double()
        check(gram, np.broadcast_to(np.eye(gram.size(-1)), gram.shape))

    q, r = linalg.qr(unit * scale)
    check(q @ r.triu() / scale, unit.numpy())
    check_orthonormal(q)
    u, s, vh = linalg.svd(unit * scale, full_matrices=False)
    check(u * (s / scale).unsqueeze(-2) @ vh, unit.numpy())
    check_orthonormal(u)
    check_orthonormal(vh.mT)
    check(linalg.svdvals(unit * scale) / scale, np.linalg.svdvals(unit.double().numpy()))


@pytest.mark.parametrize("shape", [(340, 50), (50, 340)])
def test_panels_give_the_reflectors_that_lapack_does(shape):
    a = random(*shape)
    theirs = torch.from_numpy(a.numpy())
    got = [*steppe.geqrf(a), *linalg.qr(a, "complete")]
    for x, y in zip(got, [*torch.geqrf(theirs), *torch.linalg.qr(theirs, "complete")]):
        np.testing.assert_allclose(x.numpy(), y.numpy(), 0, 1e-11)
    a[-1, -1] = np.nan
    with pytest.raises(linalg.LinAlgError, match="non-finite"):
        linalg.svdvals(a)

"""Constraints and transforms, against PyTorch and against autograd's Jacobians."""

import pickle

import numpy as np
import pytest
import torch

import steppe
from steppe import distributions as D
from support.harness import to_numpy

TRANSFORMS = {
    "exp": lambda t, d: d.ExpTransform(),
    "sigmoid": lambda t, d: d.SigmoidTransform(),
    "tanh": lambda t, d: d.TanhTransform(),
    "softplus": lambda t, d: d.SoftplusTransform(),
    "abs": lambda t, d: d.AbsTransform(),
    "softmax": lambda t, d: d.SoftmaxTransform(),
    "stick_breaking": lambda t, d: d.StickBreakingTransform(),
    "lower_cholesky": lambda t, d: d.LowerCholeskyTransform(),
    "positive_definite": lambda t, d: d.PositiveDefiniteTransform(),
    "affine": lambda t, d: d.AffineTransform(1, -2.5),
    "affine_event": lambda t, d: d.AffineTransform(1, t.tensor(POINTS[0]), event_dim=2),
    "power": lambda t, d: d.ComposeTransform([d.ExpTransform(), d.PowerTransform(-2.0)]),
    "reshape": lambda t, d: d.ReshapeTransform((3, 3), (9,)),
    "independent": lambda t, d: d.IndependentTransform(d.TanhTransform(), 2),
    "identity": lambda t, d: d.identity_transform,
    "compose": lambda t, d: d.ComposeTransform(
        [d.TanhTransform(), d.ReshapeTransform((3,), (1, 3)), d.StickBreakingTransform()]
    ),
}
CONSTRAINTS = {
    **{
        name: lambda c, name=name: getattr(c, name)
        for name in (
            *("real", "real_vector", "positive", "nonnegative", "unit_interval", "simplex"),
            *("lower_cholesky", "positive_definite", "lower_triangular", "symmetric", "square"),
            *("boolean", "one_hot", "positive_integer", "nonnegative_integer"),
        )
    },
    "greater_than": lambda c: c.greater_than(1),
    "less_than": lambda c: c.less_than(1),
    "interval": lambda c: c.interval(-1, 2),
    "half_open_interval": lambda c: c.half_open_interval(0, 1),
    "integer_interval": lambda c: c.integer_interval(-1, 1),
    "independent": lambda c: c.independent(c.positive, 2),
}
POINTS = np.random.default_rng(0).standard_normal((2, 3, 3))


def assert_agree(run):
    ours, theirs = run(steppe, D), run(torch, torch.distributions)
    for got, expected in zip(ours, theirs, strict=True):
        if isinstance(expected, torch.Tensor):
            np.testing.assert_allclose(to_numpy(got), to_numpy(expected), 1e-9, 1e-11, strict=True)
        else:
            assert got == expected


def describe(t, transform):
    x = t.tensor(POINTS, requires_grad=True)
    y = transform(x)
    found = [y, transform.inv(y), transform.bijective]
    found += [transform.domain.event_dim, transform.codomain.event_dim]
    found += [tuple(transform.forward_shape(x.shape)), tuple(transform.inverse_shape(y.shape))]
    total = (y * y).sum()
    if transform.bijective:
        found += [transform.log_abs_det_jacobian(x, y), transform.inv.log_abs_det_jacobian(y, x)]
        total = total + found[-1].sum()
    return [*found, *t.autograd.grad(total, x)]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_match_pytorch(name):
    assert_agree(lambda t, d: describe(t, TRANSFORMS[name](t, d)))


@pytest.mark.parametrize("name", TRANSFORMS)
def test_caching_and_equality(name):
    plain = TRANSFORMS[name](steppe, D)
    cached, x = plain.with_cache(1), steppe.tensor(POINTS)
    assert cached.inv(cached(x)) is x and cached(x) is cached(x)
    assert plain.inv.inv == plain == pickle.loads(pickle.dumps(plain))
    assert plain != D.AffineTransform(3, 3)
    assert name == "identity" or plain(x) is not plain(x)


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_constraints_match_pytorch(name):
    eye = np.eye(3)
    matrices = [*POINTS, eye, -eye, np.tril(eye + 1), eye * 0.25 + 0.25, eye * np.nan]

    def run(t, d):
        constraint = CONSTRAINTS[name](d.constraints)
        found = [constraint.check(t.tensor(matrix)) for matrix in matrices]
        found += [constraint.event_dim, constraint.is_discrete, repr(constraint)]
        only_ours = name in ("lower_cholesky", "positive_definite")
        for registry in (d.transform_to,) if only_ours else (d.biject_to, d.transform_to):
            try:
                transform = registry(constraint)
            except NotImplementedError:
                found.append(None)
                continue
            found += describe(t, transform)
            assert constraint.check(transform(t.tensor(POINTS))).all()
        return found

    assert_agree(run)


@pytest.mark.parametrize("name", ["lower_cholesky", "positive_definite"])
@pytest.mark.parametrize("size", [1, 2, 4])
def test_bijections_to_covariances(name, size):
    constraint = getattr(D.constraints, name)
    transform, x = D.biject_to(constraint), steppe.randn(2, size * (size + 1) // 2).double()
    y = transform(x)
    assert constraint.check(y).all() and y.shape == transform.forward_shape(x.shape)
    assert transform.inverse_shape(y.shape) == x.shape
    steppe.testing.assert_close(transform.inv(y), x)
    rows, columns = steppe.tril_indices(size, size)
    jacobian = steppe.autograd.functional.jacobian(lambda v: transform(v)[rows, columns], x[1])
    steppe.testing.assert_close(transform.log_abs_det_jacobian(x, y)[1], jacobian.slogdet()[1])


def test_far_inputs_keep_their_digits():
    x = steppe.tensor([30.0, -30.0, 20.0])
    sticks = D.StickBreakingTransform()
    assert steppe.allclose(sticks.inv(sticks(x)), x, rtol=1e-5)
    tanh = D.TanhTransform()
    assert steppe.allclose(tanh.log_abs_det_jacobian(x, tanh(x)), np.log(4) - 2 * x.abs())


def test_a_scale_counts_once_for_each_element_of_the_event():
    x, doubling = steppe.ones(5, 3, 4), D.AffineTransform(0, steppe.tensor([2.0]), event_dim=2)
    expected = steppe.full((5,), 12 * np.log(2))
    assert steppe.allclose(doubling.log_abs_det_jacobian(x, doubling(x)), expected)


def test_bad_transforms():
    for make in [
        lambda: D.ExpTransform(cache_size=2),
        lambda: D.ReshapeTransform((2,), (3,)),
        lambda: D.ReshapeTransform((2,), (2, 1))(steppe.ones(3)),
        lambda: D.IndependentTransform(D.ExpTransform(), 2)(steppe.ones(3)),
    ]:
        with pytest.raises(ValueError, match="Transform: "):
            make()

"""gradcheck accepts right gradients and, above all, catches wrong ones."""

import pytest

import steppe
from steppe.autograd import gradcheck, gradgradcheck

both_modes = pytest.mark.parametrize("fast_mode", [False, True])


def leaf(*shape):
    return steppe.randn(shape, dtype=steppe.float64).requires_grad_()


def square_with(derivative):
    class Square(steppe.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return grad * derivative(*ctx.saved_tensors)

    return Square.apply


@both_modes
def test_right_gradients_pass_and_inputs_are_restored(fast_mode):
    x, y = leaf(2, 3), leaf(3)
    before = x.tolist()

    def function(x, scale, y, unused):
        return x.sin() * y * scale, y.exp(), x > 0

    for check in (gradcheck, gradgradcheck):
        assert check(function, (x, 2.0, y, leaf(1)), fast_mode=fast_mode)
    assert x.tolist() == before
    assert x.grad is None


@both_modes
@pytest.mark.parametrize(
    "function",
    [
        square_with(lambda x: 2.1 * x),
        square_with(lambda x: 2 * x * steppe.tensor([1.0, 1.0, 0.0])),
        square_with(lambda x: x * float("nan")),
        lambda x: x.detach() * 2,
    ],
    ids=["scaled", "one element", "nan", "detached"],
)
def test_wrong_gradients_fail(function, fast_mode):
    with pytest.raises(RuntimeError, match="output 0 with respect to input 0"):
        gradcheck(function, leaf(3), fast_mode=fast_mode)
    assert not gradcheck(function, leaf(3), fast_mode=fast_mode, raise_exception=False)


@both_modes
def test_a_wrong_second_derivative_fails(fast_mode):
    function = square_with(lambda x: 2 * x.detach())
    assert gradcheck(function, leaf(3), fast_mode=fast_mode)
    assert not gradgradcheck(function, leaf(3), fast_mode=fast_mode, raise_exception=False)


def test_a_backward_pass_that_varies_fails():
    function = square_with(lambda x: 2 * x + steppe.rand_like(x) * 1e-9)
    with pytest.raises(RuntimeError, match="nondet_tol"):
        gradcheck(function, leaf(3))
    assert gradcheck(function, leaf(3), nondet_tol=1e-8)


def test_an_input_may_be_reached_through_a_closure():
    weight = leaf(3)
    assert gradcheck(lambda _: weight * weight, weight)


def test_unfit_inputs():
    with pytest.raises(ValueError, match="requires a gradient"):
        gradcheck(steppe.sin, steppe.ones(2))
    with pytest.raises(RuntimeError, match="expanded"):
        gradcheck(steppe.sin, leaf(1).expand(3))
    with pytest.warns(UserWarning, match="float32"):
        gradcheck(steppe.sin, steppe.ones(2, requires_grad=True), raise_exception=False)

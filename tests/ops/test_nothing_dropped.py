"""What a call cannot honour is refused or warned of: protocols, ranges and histories."""

import copy
import itertools
import math
import pickle
import warnings

import pytest
import torch

import steppe
from steppe import nn
from steppe.nn import functional as F

both = pytest.mark.parametrize("t", [steppe, torch])
PROTOCOLS = ["__torch_function__", "__torch_dispatch__"]


def leaf(value, t=steppe):
    return t.tensor(value, requires_grad=True)


def recast(cls):
    x = nn.Parameter(steppe.ones(1))
    x.__class__ = cls
    return x


MAKERS = {
    "call": lambda cls: cls(steppe.ones(1)),
    "make_subclass": lambda cls: steppe.Tensor._make_subclass(cls, steppe.ones(1)),
    "as_subclass": lambda cls: steppe.ones(1).as_subclass(cls),
    "recast": recast,
}


@pytest.mark.parametrize("base", [steppe.Tensor, nn.Parameter])
@pytest.mark.parametrize("make", MAKERS)
def test_a_class_that_overrides_dispatch_has_no_instances(base, make):
    members = {"__torch_dispatch__": classmethod(lambda *args: None), "__slots__": ()}
    cls = type("Logged", (base, type("Mixin", (), members)), {})
    with pytest.raises(NotImplementedError, match="Logged overrides __torch_dispatch__"):
        MAKERS[make](cls)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("make", MAKERS)
def test_a_class_that_disables_a_protocol_works(protocol, make):
    disabled = getattr(steppe._C, f"_disabled{protocol[1:-1]}impl")
    overriding = type("Logged", (nn.Parameter,), {protocol: classmethod(lambda *args: None)})
    cls = type("Plain", (overriding,), {protocol: disabled})
    x = copy.deepcopy(MAKERS[make](cls))
    assert (type(x), (x * 2).tolist()) == (cls, [2])
    assert disabled(steppe.add, (), (x, x), {"alpha": 2}).tolist() == [3]


def assigned(x, key, value):
    x[key] = value
    return x


def first(t):
    return t.tensor([True, False])


FILLS = {
    "full": lambda t, x, v: t.full((2,), v, dtype=x.dtype),
    "full of one": lambda t, x, v: t.full((), v, dtype=x.dtype),
    "full into out": lambda t, x, v: t.full((2,), v, out=x),
    "full_like": lambda t, x, v: t.full_like(x, v),
    "new_full": lambda t, x, v: x.new_full((2,), v),
    "fill_": lambda t, x, v: x.fill_(v),
    "constant_": lambda t, x, v: t.nn.init.constant_(x, v),
    "element": lambda t, x, v: assigned(x, 0, v),
    "slice": lambda t, x, v: assigned(x, slice(None), v),
    "mask": lambda t, x, v: assigned(x, first(t), v),
    "indices": lambda t, x, v: assigned(x, [0], v),
    "masked_fill": lambda t, x, v: x.masked_fill(first(t), v),
    "index_fill": lambda t, x, v: x.index_fill(0, t.tensor([0]), v),
    "scatter": lambda t, x, v: x.scatter(0, t.tensor([0]), v),
    "pad": lambda t, x, v: t.nn.functional.pad(x, (1, 0), value=v),
    "where": lambda t, x, v: t.where(first(t), x, v),
    "clamp": lambda t, x, v: x.clamp(min=v),
    "threshold": lambda t, x, v: t.nn.functional.threshold(x, 5, v),
    "linspace": lambda t, x, v: t.linspace(0, v, 2, dtype=x.dtype)[1:],
    "tensor": lambda t, x, v: t.tensor([v], dtype=x.dtype),
}
VALUES = {
    "float16": [-1e9, 65504.0, 65510.0, 100_000, -math.inf],
    "bfloat16": [torch.finfo(torch.float32).min, torch.finfo(torch.bfloat16).max],
    "float32": [1e39, torch.finfo(torch.float32).min, math.inf],
    "uint8": [255, 256],
    "int8": [-128, 128],
    "int32": [2**31 - 1, 2**31],
}


@pytest.mark.parametrize("name", FILLS)
def test_a_number_that_overflows_is_refused_where_pytorch_refuses_it(name):
    def outcome(t, dtype, value):
        try:
            return FILLS[name](t, t.ones(2, dtype=getattr(t, dtype)), value).tolist()
        except RuntimeError as error:
            assert "overflow" in str(error) or "range" in str(error)
            return "refused"

    for dtype, values in VALUES.items():
        for value in values:
            if name != "linspace" or math.isfinite(value):
                assert outcome(steppe, dtype, value) == outcome(torch, dtype, value), (dtype, value)


@both
@pytest.mark.parametrize("name", ["add", "sub"])
def test_an_alpha_that_overflows_is_refused(t, name):
    x = t.ones(1, dtype=t.uint8)
    assert getattr(x, name)(x, alpha=-1).item() == (0 if name == "add" else 2)
    with pytest.raises(RuntimeError, match="overflow"):
        getattr(x, name)(x, alpha=300)


@pytest.mark.parametrize("name", ["masked_fill", "index_fill"])
def test_a_0d_tensor_that_overflows_is_refused(name):
    x = steppe.ones(2, dtype=steppe.float16)
    assert FILLS[name](steppe, x, steppe.tensor(-math.inf)).tolist() == [-math.inf, 1]
    with pytest.raises(RuntimeError, match="overflow"):
        FILLS[name](steppe, x, steppe.tensor(-1e9))


@pytest.mark.parametrize("dtype", [steppe.uint8, steppe.int8, steppe.int32])
def test_a_bound_never_wraps_around(dtype):
    x = steppe.tensor([0, 1, 100], dtype=dtype)
    for clamp in (steppe.clamp, F.hardtanh):
        assert clamp(x, -1, 2).tolist() == [0, 1, 2]
        assert clamp(x, -(2**40), 2**40).tolist() == [0, 1, 100]
        with pytest.raises(RuntimeError, match="overflow"):
            clamp(x, -(2**40), steppe.iinfo(dtype).min - 1)


@both
def test_factories_and_sums_compute_in_the_dtype_of_out(t):
    def wide(size):
        return t.zeros(size, dtype=t.float64)

    x = t.tensor([2.0**24, 1, 1])
    assert t.sum(x, 0, out=wide(())).item() == 2**24 + 2
    assert t.cumsum(x, 0, dtype=None, out=wide(3))[1].item() == 2**24 + 1
    assert t.arange(0, 0.3, 0.1, out=wide(3)).tolist() == [0, 0.1, 0.2]
    assert t.full((1,), 0.1, dtype=t.float64, out=wide(1)).item() == 0.1
    assert t.ones(2, out=t.zeros(2, dtype=t.int64)).tolist() == [1, 1]
    draws = t.randn(9, out=wide(9))
    assert not t.equal(draws, draws.float().double())
    with pytest.raises(RuntimeError, match="dtype"):
        t.zeros(2, dtype=t.float32, out=wide(2))


@both
@pytest.mark.parametrize(
    "call",
    [
        lambda t, x, out: t.amax(x, 0, out=out),
        lambda t, x, out: t.argmax(x, 0, out=out.byte()),
        lambda t, x, out: t.gather(x[0], 0, t.tensor([1, 0]), out=out),
        lambda t, x, out: t.max(x, 0, out=(x[0].clone(), out.int())),
        lambda t, x, out: t.aminmax(x.double(), dim=0, out=(out, out)),
    ],
)
def test_an_out_that_would_spoil_a_selection_is_refused(t, call):
    with pytest.raises((RuntimeError, ValueError), match=r"(?i)type|overlap"):
        call(t, t.eye(2), t.zeros(2, dtype=t.float64))


def test_the_columns_of_one_matrix_may_take_two_results():
    out = steppe.zeros(2, 2)
    steppe.aminmax(steppe.eye(2), dim=0, out=out.unbind(1))
    assert out.tolist() == [[0, 1], [0, 1]]


def counts(t, *shape):
    return t.full(shape, 200, dtype=t.uint8)


def small(t, *values):
    return t.tensor(values).to(t.uint8)


INTEGER_CALLS = {
    "arange": lambda t: t.arange(2.1, -2.9, -1.0, dtype=t.int32),
    "linspace": lambda t: t.linspace(4.3, -3.9, 12, dtype=t.int64),
    "sum_to_size": lambda t: counts(t).sum_to_size(()),
    "einsum that sums": lambda t: t.einsum("ij,k->ik", counts(t, 2, 3), counts(t, 2)),
    "einsum that does not": lambda t: t.einsum("ij,k->ik", counts(t, 2, 1), counts(t, 2)),
    "narrow": lambda t: t.arange(4).narrow(0, t.tensor(1, dtype=t.uint8), 2),
    "ranking": lambda t: t.nn.functional.margin_ranking_loss(
        small(t, 5, 1), small(t, 2, 3), small(t, 1, -1), 1.0
    ),
    "cosine": lambda t: t.nn.functional.cosine_embedding_loss(
        small(t, 3, 0), small(t, 2, 0), small(t, -1)[0], 0.5
    ),
}


@pytest.mark.parametrize("name", INTEGER_CALLS)
def test_integers_follow_pytorch(name):
    got, want = INTEGER_CALLS[name](steppe), INTEGER_CALLS[name](torch)
    torch.testing.assert_close(torch.from_dlpack(got), want)


def test_a_step_that_loses_its_fraction_warns():
    with pytest.warns(UserWarning, match="loses its fraction"):
        assert steppe.arange(0, 10, 2.5, dtype=steppe.int64).tolist() == [0, 2, 4, 6]


@both
def test_an_empty_group_and_a_start_that_is_no_integer_are_refused(t):
    for shape in [(1, 0, 2), (1, 2, 0)]:
        with pytest.raises(RuntimeError):
            t.nn.functional.group_norm(t.ones(shape), 1)
    for start in (True, [1], 1.0):
        with pytest.raises(RuntimeError, match="0-d"):
            t.ones(3).narrow(0, t.tensor(start), 1)


@both
def test_a_layer_refuses_a_setting_that_it_cannot_use(t):
    for make in (lambda: t.nn.Softmax(True), lambda: t.nn.LogSoftmax(1.0)):
        with pytest.raises(TypeError, match="dim"):
            make()
    with pytest.raises(TypeError, match="delta"):
        t.nn.HuberLoss(delta=1j)
    norm = t.nn.BatchNorm1d(1, eps=0.0)
    with pytest.raises(ValueError, match="eps"):
        norm(t.ones(2, 1))
    assert norm.eval()(t.ones(1, 1)).item() == 1


def test_clamp_shares_the_gradient_of_every_tie_as_pytorch_does():
    def gradients(t):
        columns = [leaf(column, t) for column in zip(*itertools.product([0.0, 1.0, 2.0], repeat=3))]
        return [grad.tolist() for grad in t.autograd.grad(t.clamp(*columns).sum(), columns)]

    assert gradients(steppe) == gradients(torch)


@both
def test_a_hinge_passes_no_gradient_at_a_nan(t):
    x, ones = leaf([math.nan, 0.0], t), t.ones(2)
    ranking = t.nn.functional.margin_ranking_loss(x, ones, ones, reduction="sum")
    embedding = t.nn.functional.hinge_embedding_loss(x, -ones, reduction="sum")
    for loss in (ranking, embedding):
        assert t.autograd.grad(loss, x)[0].tolist() == [0, -1]


def test_the_norm_that_counts_has_a_gradient_of_zero():
    x = leaf([0.0, 3.0])
    x.norm(0).backward()
    assert x.grad.tolist() == [0, 0]


PASSES = {
    "grad of the leaf": lambda t, loss, x, y, w: t.autograd.grad(loss, x, retain_graph=True),
    "grad of itself": lambda t, loss, x, y, w: t.autograd.grad(loss, [y, x], retain_graph=True),
    "grad of another": lambda t, loss, x, y, w: t.autograd.grad(loss, w, retain_graph=True),
    "inputs, the leaf": lambda t, loss, x, y, w: loss.backward(inputs=[x], retain_graph=True),
    "inputs, itself": lambda t, loss, x, y, w: loss.backward(inputs=[y, y], retain_graph=True),
    "inputs, another": lambda t, loss, x, y, w: loss.backward(inputs=[w], retain_graph=True),
}


@pytest.mark.filterwarnings("ignore:.*not a leaf")
@pytest.mark.parametrize("name", PASSES)
@pytest.mark.parametrize("retains", [True, False])
def test_a_retained_gradient_is_filled_by_every_pass_through_it(name, retains):
    def gradients(t):
        x, w = leaf(1.0, t), leaf(5.0, t)
        y = x * 2
        y.register_hook(lambda grad: grad * 3)
        if retains:
            y.retain_grad()
        loss = y * w
        for run in (lambda: PASSES[name](t, loss, x, y, w), loss.backward):
            run()
            yield [None if z.grad is None else z.grad.item() for z in (x, y, w)]

    assert list(gradients(steppe)) == list(gradients(torch))


COPIES = {
    "tensor": steppe.tensor,
    "list": lambda x: steppe.tensor([[x, 1.0]]),
    "as_tensor": lambda x: steppe.as_tensor([x]),
    "new_tensor": steppe.ones(1).new_tensor,
    "legacy": lambda x: steppe.FloatTensor([x]),
    "math": lambda x: steppe.tensor(math.exp(x)),
    "slope": lambda x: F.leaky_relu(steppe.ones(1), x),
    "end": lambda x: steppe.linspace(0, x, 3),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_that_loses_a_history_warns(name):
    with pytest.warns(UserWarning, match="no gradient will reach") as caught:
        assert not COPIES[name](leaf(2.0)).requires_grad
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        COPIES[name](leaf(2.0).detach())
        with steppe.no_grad():
            COPIES[name](leaf(2.0))


@pytest.mark.filterwarnings("error")
def test_copies_that_keep_a_history_or_need_none_are_quiet():
    x = leaf(2.0)
    assert steppe.as_tensor(x, steppe.float64).requires_grad
    assert steppe.tensor([x], dtype=steppe.int64).tolist() == [2]
    assert pickle.loads(pickle.dumps(x)).requires_grad


@pytest.mark.filterwarnings("error")
def test_reading_a_gradient_that_backward_does_not_keep_warns():
    x = leaf(2.0)
    lost, kept = x * 2, x * 3
    kept.retain_grad()
    assert [x.grad, kept.grad, x.detach().grad] == [None] * 3
    with pytest.warns(UserWarning, match="retain_grad"):
        assert lost.grad is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["var", "std", "var_mean", "std_mean"])
def test_a_variance_of_too_few_terms_warns(name):
    op, x = getattr(steppe, name), steppe.ones(1, 3)
    for arguments in [(x,), (x, 1), (x, 0, False), (x[:0], 1)]:
        op(*arguments)
    for call in (lambda: op(x, 0), lambda: op(x, correction=3), lambda: op(x[:, 0], True)):
        with pytest.warns(UserWarning, match=f"{name}: no degrees of freedom"):
            call()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("prepare", [lambda f: f, steppe.compile])
def test_a_negative_variance_is_refused(prepare):
    loss = prepare(lambda var: F.gaussian_nll_loss(steppe.zeros(2), steppe.zeros(2), var, eps=1.0))
    for _ in range(4):
        assert loss(steppe.tensor([0.0, 1.0])).item() == 0
    assert loss(steppe.tensor([math.nan, 1.0])).isnan()
    with pytest.raises(ValueError):
        loss(steppe.tensor([math.nan, -0.1]))


@pytest.mark.parametrize("dtype", [steppe.float32, steppe.float64])
def test_nearest_exact_takes_the_element_under_each_centre(dtype):
    for size in (1, 2, 6, 14, 26, 47):
        x = steppe.arange(size, dtype=dtype).view(1, 1, size).requires_grad_()
        for length in range(1, 130):
            places = [(2 * i + 1) * size // (2 * length) for i in range(length)]
            y = F.interpolate(x, length, mode="nearest-exact")
            assert y[0, 0].tolist() == places
            counts = steppe.autograd.grad(y.sum(), x)[0]
            assert counts[0, 0].tolist() == [places.count(i) for i in range(size)]
    x = steppe.arange(500, dtype=dtype).view(1, 1, -1)
    for tenths in range(1, 40):
        y = F.interpolate(x, scale_factor=tenths / 10, mode="nearest-exact")[0, 0]
        assert y.tolist() == [(2 * i + 1) * 5 // tenths for i in range(len(y))]

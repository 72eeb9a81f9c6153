"""What `compile` covers. Each test compares it with eager, and checks that plans were replayed."""

import contextlib
import warnings
from collections import namedtuple

import pytest

import steppe
from steppe import distributions, nn, optim
from steppe.nn import functional as F
from support.compiling import (
    CALLS,
    assert_replays,
    assert_same,
    batches,
    counts_of,
    each,
    gradients,
    snapshot,
)

Pair = namedtuple("Pair", "low high")


def chain(x):
    return (x * 2 + 1).tanh() * x


def mlp():
    return nn.Sequential(nn.Linear(5, 16), nn.Tanh(), nn.Linear(16, 3))


def cnn():
    return nn.Sequential(
        nn.Conv2d(2, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.PReLU(8),
        nn.MaxPool2d(2),
        nn.Dropout(0.25),
        nn.Flatten(),
        nn.Linear(72, 3),
    )


def test_two_recordings_make_a_plan():
    def scenario(compile):
        yield from map(compile(chain), batches(3, 4))

    report = assert_replays(scenario)
    assert report.counts == (1, 2, CALLS - 2, 0)
    assert "fuse" in report.explanation.lower()


@pytest.mark.parametrize(
    "decorator",
    [
        steppe.compile,
        steppe.compile(),
        steppe.compile(fullgraph=True),
        steppe.compile(mode="reduce-overhead", dynamic=False, disable=False),
    ],
    ids=["bare", "called", "fullgraph", "pytorch"],
)
def test_decorator(decorator):
    @decorator
    def decorated(x):
        """Its own words."""
        return chain(x)

    for x in batches(7):
        assert_same(snapshot(decorated(x)), snapshot(chain(x)))
    assert counts_of(decorated).replays == CALLS - 2
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Its own words.")


def test_disable_runs_the_python_every_time(capsys):
    disabled = steppe.compile(lambda x: print("ran") or chain(x), disable=True)
    for x in batches(7):
        assert_same(snapshot(disabled(x)), snapshot(chain(x)))
    assert capsys.readouterr().out.count("ran") == CALLS


def test_method_tells_its_instances_apart():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @steppe.compile(fullgraph=True)
        def scale(self, x):
            return x * self.factor

    scalers = Scaler(2), Scaler(3)
    for x in batches(7):
        for scaler in scalers:
            assert_same(snapshot(scaler.scale(x)), snapshot(x * scaler.factor))
    assert counts_of(Scaler.scale).replays >= 6


def test_module_wrapper():
    model = mlp()
    compiled = steppe.compile(model)
    assert isinstance(compiled, nn.Module)
    assert compiled._orig_mod is model
    assert list(map(id, compiled.parameters())) == list(map(id, model.parameters()))
    assert list(compiled.state_dict()) == [f"_orig_mod.{name}" for name in model.state_dict()]
    compiled.eval()
    assert not model.training


def test_nests_of_arguments_and_results():
    def function(pair, table, *, shift):
        a, (b, c) = pair
        total = a * table["scale"] + b[0] - table["rows"][1] + shift
        return {"total": total, "parts": [c * 2, (total.sum(), None, 3, "text")], "same": c}

    def scenario(compile):
        run = compile(function)
        for x in batches(6, 4):
            yield run((x[0], [(x[1],), x[2]]), {"scale": 1.5, "rows": [x[3], x[4]]}, shift=x[5])

    assert_replays(scenario)


def test_results_keep_their_types_and_identities():
    compiled = steppe.compile(lambda x: (x, [y := x + 1, y], Pair(x - 1, y * 2), x.max(0)))
    lists = []
    for x in batches(3, 4):
        same, twice, pair, largest = compiled(x)
        assert same is x
        assert twice[0] is twice[1]
        assert_same(snapshot([pair.low, pair.high]), snapshot([x - 1, (x + 1) * 2]))
        assert_same(snapshot(largest.indices), snapshot(x.argmax(0)))
        lists.append(twice)
    assert len(set(map(id, lists))) == CALLS
    assert counts_of(compiled).replays == CALLS - 2


def test_containers_keep_their_identities():
    kept = {"rows": [steppe.ones(2)]}

    def function(batch, *, extras):
        made = [batch["x"] * 2]
        return made, {"again": made}, batch, batch["parts"], extras, kept["rows"], dict(batch)

    compiled = steppe.compile(function, fullgraph=True)
    for x in batches(2):
        batch, extras = {"x": x, "parts": (x, [])}, []
        made, nested, *same, copied = compiled(batch, extras=extras)
        assert nested["again"] is made
        assert list(map(id, same)) == list(map(id, [batch, batch["parts"], extras, kept["rows"]]))
        assert copied is not batch and copied["parts"] is batch["parts"]
    assert counts_of(compiled).replays == CALLS - 2


def test_plans_for_different_shapes_take_turns_in_one_arena():
    def scenario(compile):
        run = compile(lambda x: (chain(x @ x.t()).softmax(0) @ x).sum(0))
        for largest in (2, 40, 300):
            for _ in range(3):
                yield from (run(steppe.randn(rows, 5)) for rows in (2, largest))

    assert assert_replays(scenario, at_least=12, tolerance=1e-4).counts.plans == 3


@pytest.mark.parametrize("growth", [0, 60_000])
def test_large_temporaries_of_many_sizes_keep_their_values_in_bounded_memory(growth):
    def grow(x):
        for _ in range(40):
            x = steppe.cat([x.flip(0), x[:growth].cumsum(0) / 1000])
        return x.amax()

    def scenario(compile):
        run = compile(grow)
        yield from map(run, batches(100_000, calls=4))

    explanation = assert_replays(scenario, at_least=2).explanation
    largest = 4 * (100_000 + 40 * growth)
    assert largest < int(explanation.split("arena: ")[1].split()[0]) < 8 * largest


def test_a_fused_loop_transposes_no_more_than_eager_code():
    def scenario(compile):
        run = compile(lambda a, b: (a.t().exp() + b.t()).contiguous())
        yield from (run(x, x * 2) for x in batches(40, 50))

    assert "fused: 2 calls into 1 loops" in assert_replays(scenario).explanation


def test_results_stay_valid_after_later_calls():
    def scenario(compile):
        run = compile(lambda x: (chain(x), chain(x)[1:].t(), x.sum()))
        yield [run(x) for x in batches(3, 4)]

    assert_replays(scenario)


def test_writing_to_a_constant_result_does_not_reach_the_plan():
    def scenario(compile):
        run = compile(lambda x: (steppe.ones(4), steppe.tensor([1.0, 2, 3, 4]).add_(x)))
        for x in batches(4):
            yield [result.mul_(x) for result in run(x)]

    assert_replays(scenario)


def test_results_that_are_views_share_memory():
    def scenario(compile):
        run = compile(lambda x: (x[1], y := x + 1, y.t()))
        for x in batches(3, 4):
            row, y, transposed = run(x)
            row.zero_()
            transposed[0] = 7
            yield x, y

    assert_replays(scenario)


@pytest.mark.parametrize("shape", [(), (0, 3), (1,), (5, 37), (301, 517)], ids=str)
@pytest.mark.parametrize("dtype", [steppe.float32, steppe.float64], ids=str)
def test_chain_with_broadcasts_and_a_closing_reduction(shape, dtype, simd_target):
    def function(x, row, scalar):
        y = ((x - row) * scalar).sigmoid().square() + row.abs()
        return y, (y * x).abs().sum(), y.exp().sum(-1), (y + 1).log().sum(0)

    def scenario(compile):
        run = compile(function)
        for x in batches(*shape, dtype=dtype):
            yield run(x, steppe.randn(shape[-1:], dtype=dtype), steppe.randn((), dtype=dtype))

    assert_replays(scenario, tolerance=1e-5 if dtype == steppe.float32 else 1e-13)


@pytest.mark.parametrize("dtype", [steppe.float16, steppe.bfloat16, steppe.int8], ids=str)
def test_a_chain_rounds_between_its_ops(dtype):
    def scenario(compile):
        run = compile(lambda x: ((x * 20).to(dtype) * 7 + 100 - 100).float() - x)
        yield from map(run, batches(5, 37))

    assert_replays(scenario, tolerance=0)


def test_any_thread_count_gives_the_same_bits():
    compiled = steppe.compile(lambda x: (chain(x).sum(), chain(x).sum(0), chain(x).sum(1)))
    x, before = steppe.randn(517, 301), steppe.get_num_threads()
    want = [snapshot(compiled(x)) for _ in range(3)][-1]
    try:
        for threads in (1, 2, 3):
            steppe.set_num_threads(threads)
            for _ in range(3):
                got = snapshot(compiled(x))
            assert_same(got, want, tolerance=0)
    finally:
        steppe.set_num_threads(before)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.PReLU, nn.Tanh, nn.GELU, nn.LeakyReLU])
@pytest.mark.parametrize("convolve", [False, True], ids=["linear", "conv"])
@pytest.mark.parametrize("train", [False, True], ids=["no_grad", "grad"])
def test_bias_and_activation_after_a_product(activation, convolve, train):
    def scenario(compile):
        layer = nn.Conv2d(3, 17, 3, padding=1) if convolve else nn.Linear(7, 19)
        model = nn.Sequential(layer, activation())
        run = compile(model)
        for x in batches(2, 3, 6, 7):
            with steppe.set_grad_enabled(train):
                y = run(x)
            if train:
                model.zero_grad()
                y.square().sum().backward()
            yield y, gradients(model)

    assert_replays(scenario)


def convolving(inputs, weights, last=False, **options):
    def product(x, w):
        x = x.contiguous(memory_format=steppe.channels_last) if last else x
        return F.conv2d(x, w, **options)

    return product, inputs, weights, (weights[0], 1, 1)


PRODUCTS = {
    "one panel": (steppe.matmul, (9, 7), (7, 5), (5,)),
    "blocks": (steppe.matmul, (300, 700), (700, 211), (211,)),
    "long sums": (steppe.matmul, (8, 40000), (40000, 9), (1, 9)),
    "batch": (steppe.matmul, (3, 9, 7), (7, 5), (5,)),
    "implicit GEMM": convolving((2, 9, 9, 11), (70, 9, 2, 3), stride=2),
    "implicit GEMM, last": convolving((2, 9, 9, 11), (70, 9, 2, 3), True),
    "pointwise": convolving((2, 9, 12, 12), (20, 9, 1, 1)),
    "rows": convolving((2, 2, 40, 67), (3, 2, 3, 3), padding=1),
    "depthwise": convolving((2, 40, 3, 4), (40, 1, 3, 3), padding=1, groups=40),
    "depthwise, last": convolving((2, 40, 9, 9), (40, 1, 3, 3), True, groups=40),
    "Winograd": convolving((2, 32, 30, 29), (40, 32, 3, 3), padding=1),
}


@each(PRODUCTS)
@pytest.mark.parametrize("dtype", [steppe.float32, steppe.float64])
@pytest.mark.parametrize("activation", [F.relu_, F.leaky_relu, F.hardtanh])
def test_every_algorithm_applies_the_activation(entry, dtype, activation, simd_target):
    product, *shapes = entry

    def scenario(compile):
        run = compile(lambda x, w, bias: activation(product(x, w) + bias))
        for call in range(CALLS):
            x, w, bias = (steppe.randn(shape, dtype=dtype) for shape in shapes)
            if call % 2:
                x.view(-1)[x.numel() // 2] = 1e4  # Winograd redoes what is near an outlier
            yield run(x, w / w.numel() ** 0.5, bias)

    explanation = assert_replays(scenario, tolerance=1e-4).explanation
    assert "1 biases" in explanation and "1 activations" in explanation


def test_a_product_that_is_used_before_its_activation_too():
    def scenario(compile):
        run = compile(lambda x, w, b: (y := x @ w + b, y.relu(), (x @ w).relu() - x @ w))
        for x in batches(9, 7):
            yield run(x, steppe.randn(7, 5), steppe.randn(5))

    assert_replays(scenario)


OPTIMIZERS = {
    "sgd": lambda parameters: optim.SGD(parameters, lr=0.05),
    "momentum": lambda parameters: optim.SGD(parameters, lr=0.05, momentum=0.9, nesterov=True),
    "adam": lambda parameters: optim.Adam(parameters, lr=0.01, amsgrad=True),
    "adamw": lambda parameters: optim.AdamW(parameters, lr=0.01),
    "rmsprop": lambda parameters: optim.RMSprop(parameters, momentum=0.5, centered=True),
    "adagrad": lambda parameters: optim.Adagrad(parameters, lr_decay=0.1),
    "adadelta": optim.Adadelta,
}


@pytest.mark.parametrize(
    ("make_model", "shape", "name", "set_to_none"),
    [
        *((mlp, (8, 5), name, True) for name in OPTIMIZERS),
        (mlp, (8, 5), "adam", False),
        (cnn, (8, 2, 6, 6), "momentum", True),
    ],
)
def test_whole_training_step(make_model, shape, name, set_to_none):
    def scenario(compile):
        model = make_model()
        optimizer = OPTIMIZERS[name](model.parameters())

        @compile
        def step(x, labels):
            optimizer.zero_grad(set_to_none=set_to_none)
            loss = F.cross_entropy(model(x), labels)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            return loss

        for x in batches(*shape, calls=8):
            yield step(x, steppe.randint(3, (8,))), model.state_dict(), gradients(model)
        yield optimizer.state_dict()

    assert_replays(scenario, at_least=5, tolerance=1e-4)


@pytest.mark.parametrize("marked", ["outside", "inside"])
def test_eight_schools_gradient(marked):
    effect = steppe.tensor([28.0, 8, -3, 7, -1, 1, 18, 12])
    error = steppe.tensor([15.0, 10, 16, 11, 9, 11, 10, 18])

    def gradient(position):
        mu, log_tau, offsets = position.requires_grad_()[0], position[1], position[2:]
        density = distributions.Normal(0.0, 5.0).log_prob(mu) + log_tau
        density = density + distributions.HalfCauchy(5.0).log_prob(log_tau.exp())
        density = density + distributions.Normal(0.0, 1.0).log_prob(offsets).sum()
        schools = distributions.Normal(mu + log_tau.exp() * offsets, error)
        return steppe.autograd.grad(density + schools.log_prob(effect).sum(), position)

    def scenario(compile):
        run = compile(gradient)
        for position in batches(10, requires_grad=marked == "outside"):
            yield run(position), position, position.grad

    assert_replays(scenario)


def test_second_derivatives_inside():
    def curvature(x):
        (slope,) = steppe.autograd.grad(chain(x).sum(), x, create_graph=True)
        return steppe.autograd.grad(slope.square().sum(), x)

    def scenario(compile):
        yield from map(compile(curvature), batches(9, requires_grad=True))

    assert_replays(scenario)


DRAWS = {
    "rand": lambda x: x + steppe.rand(x.shape),
    "no input": lambda x: steppe.randn(40) * 2,
    "twice": lambda x: steppe.randn_like(x) - steppe.randn_like(x),
    "unused": lambda x: (steppe.rand(3), steppe.rand(40))[1],
    "randint": lambda x: steppe.randint(100, (40,)),
    "randperm": lambda x: x[steppe.randperm(40)],
    "in place": lambda x: x.uniform_(),
    "dropout": lambda x: F.dropout(x, 0.5),
    "multinomial": lambda x: x.softmax(0).multinomial(20, replacement=True),
    "normal": lambda x: distributions.Normal(x, 2.0).rsample(),
    "gamma": lambda x: distributions.Gamma(x.exp(), 1.0).sample(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_are_fresh_and_follow_the_seed(name):
    def scenario(compile):
        run = compile(DRAWS[name])
        yield from map(run, batches(40))
        steppe.manual_seed(5)
        yield from map(run, batches(40, calls=2))
        yield steppe.rand(3)

    assert_replays(scenario)


def test_draws_from_a_generator_of_ones_own():
    def scenario(compile):
        generator = steppe.Generator().manual_seed(3)
        run = compile(lambda x: x + steppe.randn(9, generator=generator))
        yield from map(run, batches(9))
        generator.manual_seed(4)
        yield from map(run, batches(9))

    assert_replays(scenario)


@pytest.mark.parametrize("mode", [contextlib.nullcontext, steppe.no_grad])
def test_running_statistics(mode):
    def scenario(compile):
        norm = nn.BatchNorm2d(3)
        run = compile(norm)
        for x in batches(4, 3, 5, 5):
            with mode():
                y = run(x * 2 + 1)
            yield y, norm.state_dict()

    assert_replays(scenario)


def test_writes_through_views():
    def scenario(compile):
        total = steppe.zeros(4, 4)

        @compile
        def run(x):
            before = x * 1
            x[1:3].t().mul_(2)
            total.diagonal().add_(x[1])
            y = x + total
            y[:, ::2] = before[:, 1::2]
            y.view(-1)[3:9].neg_()
            return y, before, y + y.t()

        for x in batches(4, 4):
            yield run(x), x, total

    assert_replays(scenario)


def test_a_replayed_write_is_noticed_by_autograd():
    compiled = steppe.compile(lambda x: x.add_(1))
    for x in batches(4):
        product = (steppe.ones(4, requires_grad=True) * x).sum()
        compiled(x)
        with pytest.raises(RuntimeError, match=r"in-?place|in place"):
            product.backward()
    assert counts_of(compiled).replays == CALLS - 2


@pytest.mark.parametrize(("make_model", "shape"), [(mlp, (8, 5)), (cnn, (8, 2, 6, 6))])
def test_model_inside_eager_autograd(make_model, shape):
    def scenario(compile):
        model = make_model()
        run, optimizer = compile(model), optim.SGD(model.parameters(), lr=0.05)
        for x in batches(*shape, requires_grad=True):
            optimizer.zero_grad()
            loss = F.cross_entropy(run(x * 2), steppe.randint(3, (8,)))
            loss.backward()
            optimizer.step()
            yield loss, x.grad, gradients(model), model.state_dict()

    assert_replays(scenario, tolerance=1e-4)


def test_many_forward_calls_before_one_backward():
    def scenario(compile):
        cell = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        run, state = compile(cell), steppe.zeros(2, 4, requires_grad=True)
        for x in batches(2, 4, calls=8):
            state = run(state + x)
        for retain in (True, False):
            state.sum().backward(retain_graph=retain)
            yield state, gradients(cell)

    assert_replays(scenario)


def test_unused_results_give_no_gradient():
    def scenario(compile):
        # The slope of the root is infinite at 0, so a zero gradient for it would give NaN.
        run = compile(lambda a, b: (a.exp(), a.relu().sqrt() * b))
        for a in batches(9, requires_grad=True):
            b = steppe.randn(9, requires_grad=True)
            run(a, b)[0].sum().backward()
            yield a.grad, b.grad

    assert_replays(scenario)


def test_backward_refuses_an_argument_that_has_changed():
    compiled = steppe.compile(lambda a, b: (a * b).sum())
    for b in batches(4):
        total = compiled(steppe.ones(4, requires_grad=True), b)
        b.add_(1)
        with pytest.raises(RuntimeError, match=r"in-?place|in place"):
            total.backward()
    assert counts_of(compiled).replays >= 3


def test_a_compiled_function_inside_another_is_inlined():
    inner = steppe.compile(chain)
    for x in batches(5):
        inner(x)
    outer = steppe.compile(lambda x: inner(inner(x) + 1))
    with warnings.catch_warnings(action="error"):
        for x in batches(5):
            assert_same(snapshot(outer(x)), snapshot(chain(chain(x) + 1)))
    assert counts_of(outer).replays == CALLS - 2


def test_long_trace():
    def function(x):
        for _ in range(2000):
            x = (x * 0.5 + 1).sin()
        return x

    def scenario(compile):
        yield from map(compile(function), batches(3))

    assert_replays(scenario)

"""The history of a replay's results serves every use that the eager history does."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import steppe
from steppe import nn
from steppe.autograd import grad
from support.compiling import (
    CALLS,
    assert_falls_back,
    assert_replays,
    assert_same,
    batches,
    compare,
    counts_of,
    gradients,
    snapshot,
)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(4, 6), nn.Linear(6, 3)

    def forward(self, x):
        features = self.body(x).tanh()
        return features, self.head(features)


def test_features_that_feed_the_logits():
    def scenario(compile):
        model = Classifier()
        run = compile(model)
        for x in batches(2, 4):
            features, logits = run(x)
            features.retain_grad()
            yield grad(logits.sum() + features.square().sum(), features, retain_graph=True)
            features.register_hook(lambda gradient: -gradient)
            logits.square().sum().backward()
            yield features.grad, gradients(model)

    assert "op by op" not in assert_replays(scenario).explanation


def test_independent_losses_take_a_backward_each():
    def scenario(compile):
        pair = nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)])
        run = compile(lambda x: [layer(x).tanh().sum() for layer in pair])
        for x in batches(2, 4, requires_grad=True):
            for layer, loss in zip(pair, run(x)):
                loss.backward()
                layer.weight.detach().mul_(0.5)  # the other loss has not saved it
                yield x.grad, gradients(pair)
                with pytest.raises(RuntimeError, match="second time"):
                    loss.backward()

    assert_replays(scenario)


def test_a_pass_frees_only_what_leads_to_its_inputs():
    def scenario(compile):
        run = compile(lambda a, b: a.tanh().sum() + b.exp().sum())
        for _ in range(CALLS):
            a, b = batches(4, calls=2, requires_grad=True)
            total = run(a, b)
            yield grad(total, a), grad(total, b)
            with pytest.raises(RuntimeError, match="second time"):
                grad(total, a)

    assert_replays(scenario)


def test_a_gradient_penalty():
    def scenario(compile):
        model = Classifier()
        run = compile(model)
        for x in batches(2, 4, requires_grad=True):
            features, logits = run(x)
            features.register_hook(lambda gradient: gradient * 3)
            (slope,) = grad(logits.sum(), x, create_graph=True)
            slope.square().sum().backward()
            yield slope, gradients(model)

    assert_replays(scenario)


def test_more_ways_of_differentiating_than_there_are_plans():
    def scenario(compile):
        run = compile(lambda *factors: steppe.stack(factors).exp().sum(0))
        for _ in range(CALLS):
            factors = list(batches(3, calls=12, requires_grad=True))
            total = run(*factors).sum()
            yield [grad(total, factor, retain_graph=True) for factor in factors]

    assert_replays(scenario)


def test_memory_that_only_the_first_backward_finds_shared():
    def scenario(compile):
        run = compile(lambda a, b: (a * b).exp())
        for call, x in enumerate(batches(3, 4)):
            a, b, seed = (row if call == 2 else row.clone() for row in x)
            yield grad(run(a.requires_grad_(), b.requires_grad_()), (a, b), seed)

    assert_replays(scenario)


def test_a_write_to_a_result_reaches_the_history_of_its_views():
    def scenario(compile):
        run = compile(lambda x, plain: (y := x + 1, y[0], plain[1]))
        for x in batches(3, 4, requires_grad=True):
            plain, factor = steppe.randn(3, 4), steppe.randn(4, requires_grad=True)
            y, row, other = run(x, plain)
            row.add_(factor)
            other.add_(factor)
            (y.square().sum() + plain.square().sum()).backward()
            yield y, plain, x.grad, factor.grad

    assert_replays(scenario)


class Doubled(steppe.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


def test_a_custom_backward_is_replayed_only_inside_the_call():
    def scenario(compile, inside):
        @compile
        def run(x):
            loss = Doubled.apply(x).square().sum()
            if inside:
                loss.backward()
            return loss

        for x in batches(4, requires_grad=True):
            loss = run(x)
            if not inside:
                loss.backward()
            yield loss, x.grad

    assert_replays(lambda compile: scenario(compile, True))
    assert "Doubled" in assert_falls_back(lambda compile: scenario(compile, False)).warnings[0]


def test_threads_differentiate_at_once():
    weight = steppe.randn(200, 200) / 10

    def function(x):
        return (x @ weight).tanh().square().sum()

    compiled = steppe.compile(function, fullgraph=True)
    inputs = list(batches(180, 200, calls=20, requires_grad=True))
    compiled(inputs[0]), compiled(inputs[0])
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda x: grad(compiled(x), x), inputs))
    assert_same(snapshot(results), snapshot([grad(function(x), x) for x in inputs]))
    assert counts_of(compiled).replays == 20


@pytest.mark.parametrize("stored", [lambda h: h, lambda h: h[1:], lambda h: h.exp()])
@pytest.mark.parametrize("hidden", [steppe.tanh, lambda x: x + 1])
def test_a_tensor_that_a_recorded_call_stores_keeps_its_graph(hidden, stored):
    def scenario(compile):
        weight, box = steppe.randn(3, requires_grad=True), {}

        def function(x):
            h = hidden(x * weight)
            box["kept"] = stored(h)
            return h.sin()

        run = compile(function)
        for x in batches(3):
            yield steppe.autograd.grad(run(x).sum() + box["kept"].sum(), weight)

    compare(scenario)


@pytest.mark.parametrize("create_graph", [False, True])
def test_each_backward_of_attention_sees_its_own_dropout(create_graph):
    def attend(x):
        return steppe.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.4)

    x = steppe.randn(2, 2, 5, 4, dtype=steppe.float64, requires_grad=True)
    found = []
    for run in (attend, steppe.compile(attend, fullgraph=True)):
        steppe.manual_seed(0)
        results = [run(x) for _ in range(6)]
        grads = [steppe.autograd.grad(y.sum(), x, create_graph=create_graph)[0] for y in results]
        found.append(steppe.stack(results + grads))
    assert steppe.allclose(*found)

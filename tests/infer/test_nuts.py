"""The sampler's front end: recording a density, constraints, errors and interruptions."""

import itertools
import math
import signal
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest

import steppe
from steppe import distributions as D
from steppe.distributions import constraints as C
from steppe.infer import _progress, nuts

EAGER = "sampled eagerly"


def standard_normal(x):
    return -0.5 * (x * x).sum()


def run(log_density, init, **options):
    """The fit, and the messages of its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = nuts(log_density, init, **options)
    assert all(warning.filename == __file__ for warning in caught)
    return fit, [str(warning.message) for warning in caught]


def recorded(log_density, init, **options):
    calls = []
    fit, messages = run(lambda x: (calls.append(0), log_density(x))[1], init, **options)
    assert not [message for message in messages if EAGER in message]
    assert len(calls) < 8
    return fit


def assert_moments(draws, mean, sd):
    flat, mean, sd = draws.flatten(0, 1).double().numpy(), np.asarray(mean), np.asarray(sd)
    assert np.abs((flat.mean(0) - mean) / sd).max() < 0.12
    assert np.abs(flat.std(0) / sd - 1).max() < 0.12


@pytest.mark.parametrize("dtype", [steppe.float32, steppe.float64])
def test_draws_have_the_shape_and_dtype_of_init(dtype):
    centre = steppe.arange(6, dtype=dtype).reshape(2, 3)
    init = steppe.zeros(3, 2, dtype=dtype).T
    fit = recorded(lambda x: standard_normal(x - centre), init, chains=3, draws=900)
    assert fit.draws.shape == (3, 900, 2, 3) and fit.draws.dtype == dtype
    assert_moments(fit.draws, centre, 1)
    assert {tuple(value.shape) for value in fit.statistics.values()} == {(3, 900)}
    expected = -0.5 * (fit.draws - centre).square().sum((-2, -1))
    steppe.testing.assert_close(fit.statistics["log_density"].to(dtype), expected)
    assert fit.gradient_evaluations > fit.statistics["leapfrog_steps"].sum()
    assert not init.any()


def test_draws_are_nested_as_init_is():
    def log_density(p):
        parts = p["z"] - 1, p["group"]["a"] - 2, p["group"]["b"] - 3, p["none"]
        return sum(map(standard_normal, parts))

    init = {"z": 0, "group": {"a": steppe.zeros(2), "b": steppe.zeros(1).double()}}
    draws = recorded(log_density, init | {"none": steppe.zeros(0)}).draws
    assert list(draws) == ["z", "group", "none"] and draws["none"].shape == (4, 1000, 0)
    parts = draws["z"], draws["group"]["a"], draws["group"]["b"]
    assert [part.dtype for part in parts] == [steppe.float64, steppe.float32, steppe.float64]
    for mean, part in enumerate(parts, 1):
        assert_moments(part, mean, 1)


@pytest.mark.parametrize("rows", [20, 40_000])
def test_a_seed_gives_the_same_draws_for_any_threads(rows):
    x, y = steppe.randn(rows, 3), steppe.randn(rows)
    before, fits = steppe.get_num_threads(), []
    try:
        for threads, seed in [(1, 5), (2, 5), (3, 5), (2, 6)]:
            steppe.set_num_threads(threads)
            options = {"seed": seed, "warmup": 15, "draws": 5, "chains": 3, "max_tree_depth": 3}
            fits.append(recorded(lambda w: standard_normal(x @ w - y), steppe.zeros(3), **options))
    finally:
        steppe.set_num_threads(before)
    assert [fit.draws.equal(fits[0].draws) for fit in fits] == [True, True, True, False]


def test_the_global_generator_is_left_alone():
    state = steppe.get_rng_state()
    recorded(standard_normal, 0.0)
    assert steppe.get_rng_state().equal(state)


def _captures():
    array, rows = np.array([9.0, 1.0, 2.0], dtype=np.float32), steppe.tensor([[9.0, 9], [1, 2]])
    weight = steppe.tensor([0.5, 1.0], requires_grad=True)
    doubled, cycle = 2 * weight, itertools.cycle([rows[1]])
    lazy = D.Bernoulli(logits=steppe.zeros(2))
    large = steppe.tensor([1.0, 2.0]).exp().repeat(3000, 1)
    huge = steppe.ones(2**22 + 2)
    huge[-1] = 2
    return {
        "array": lambda: steppe.from_numpy(array[1:]),
        "new array": lambda: steppe.from_numpy(array[1:] * 1),
        "copied array": lambda: steppe.tensor(array)[1:],
        "view": lambda: rows[1],
        "iterator": lambda: next(cycle),
        "parameter": lambda: 2 * weight,
        "tensor with a history": lambda: doubled,
        "lazy property": lambda: lazy.probs + steppe.tensor([0.5, 1.5]),
        "mask of data": lambda: rows[rows < 5],
        "values of data": lambda: steppe.tensor([rows[1, 0].item(), rows.tolist()[1][1]]),
        "branch on data": lambda: rows[1] if rows.sum() > 0 else rows[0],
        "work on large data": lambda: large.log().mean(0),
        "data too large to copy": lambda: huge[:: len(huge) - 1],
    }


@pytest.mark.parametrize("kind", list(_captures()))
def test_what_a_density_touches_is_captured(kind):
    centre = _captures()[kind]
    fit = recorded(lambda x: standard_normal(x - centre()), steppe.zeros(2))
    assert_moments(fit.draws, [1, 2], 1)


@pytest.mark.parametrize("mode", [steppe.enable_grad, steppe.no_grad, steppe.inference_mode])
@pytest.mark.parametrize("eager", [False, True])
def test_gradients_and_modes_are_left_alone(mode, eager):
    layer, init = steppe.nn.Linear(2, 2), steppe.zeros(2, requires_grad=True)
    layer.bias.grad = steppe.ones(2)

    def log_density(x):
        if eager:
            x.tolist()
        return standard_normal(layer(x)) + standard_normal(x)

    with mode():
        was_enabled = steppe.is_grad_enabled()
        fit, messages = run(log_density, init, warmup=20, draws=10, chains=1)
        assert steppe.is_grad_enabled() == was_enabled
    assert any(EAGER in message for message in messages) == eager
    assert layer.weight.grad is None and init.grad is None and layer.bias.grad.tolist() == [1, 1]
    assert not fit.draws.requires_grad and fit.draws.std() > 0


def _unrecordable():
    calls, count, seen = itertools.count(), steppe.zeros(()), {"x": steppe.zeros(1)}

    def remembers(x):
        earlier, seen["x"] = seen["x"], x.detach()
        return standard_normal(x) + 0 * earlier.sum()

    def reads_a_copy(x):
        copy = steppe.zeros(2)
        first = copy[0]
        copy[:1] = x.detach()
        return standard_normal(x) + 0 * bool(first)

    return {
        "branch": (lambda x: standard_normal(x if x > 0 else -x), "reads a tensor's values"),
        "item": (lambda x: standard_normal(x) + 0 * x.item(), "test_nuts.py"),
        "numpy": (lambda x: standard_normal(x) + 0 * float(x.detach().numpy()[0]), "shares"),
        "shape": (lambda x: standard_normal(x[x > 0]) + standard_normal(x[x <= 0]), "shape"),
        "part": (reads_a_copy, "reads"),
        "data": (lambda x: standard_normal(x) + 0 * (x.data + count).item(), "reads"),
        "random value": (lambda x: standard_normal(x) + 0 * bool(steppe.randn(())), "random"),
        "random": (lambda x: standard_normal(x) + 0 * steppe.randn(()), "random numbers"),
        "write": (lambda x: standard_normal(x) + 0 * count.add_(1), "writes to"),
        "counter": (lambda x: standard_normal(x) + 0 * (x.sum() + next(calls)), "different work"),
        "memory": (remembers, "different work"),
    }


@pytest.mark.parametrize("kind", list(_unrecordable()))
def test_a_density_that_cannot_be_recorded_is_sampled_eagerly(kind):
    log_density, reason = _unrecordable()[kind]
    options = {"warmup": 30, "draws": 20, "chains": 2}
    fit, messages = run(log_density, steppe.ones(1).double(), **options)
    (message,) = [message for message in messages if EAGER in message]
    assert reason in message
    expected = recorded(standard_normal, steppe.ones(1).double(), **options).draws
    steppe.testing.assert_close(fit.draws, expected)


@pytest.mark.parametrize("source", ["steppe", "numpy", "dropout", "batches", "buffer"])
def test_a_density_that_changes_between_calls_is_an_error(source):
    generator, rows = np.random.default_rng(0), itertools.cycle(steppe.arange(3.0))
    count = steppe.zeros(())
    noise = {
        "steppe": lambda: steppe.randn(()),
        "numpy": generator.normal,
        "dropout": lambda: steppe.nn.functional.dropout(steppe.ones(100)),
        "batches": lambda: next(rows),
        "buffer": lambda: count.add_(1),
    }[source]
    with pytest.raises(ValueError, match="the same value each time, but got"):
        nuts(lambda x: standard_normal(x - noise()), 0.0)


def test_a_density_that_reads_its_last_point_is_an_error():
    last = steppe.zeros(())

    def log_density(x):
        value = standard_normal(x - last)
        last.copy_(x.detach())
        return value

    with pytest.raises(ValueError, match="the same value each time, but got"):
        nuts(log_density, 0.0)


@pytest.mark.filterwarnings(f"ignore:.*{EAGER}")
@pytest.mark.parametrize("kind", ["slice", "copy", "sum", "branch", "weight"])
def test_a_captured_buffer_that_gathers_graphs_is_an_error(kind):
    weight = steppe.ones(1, requires_grad=True)
    write = {
        "slice": lambda buffer, x: buffer.__setitem__(slice(1), x),
        "copy": lambda buffer, x: buffer.copy_(x),
        "sum": lambda buffer, x: buffer.zero_().add_(x),
        "branch": lambda buffer, x: x < -0.5 and buffer.copy_(x),
        "weight": lambda buffer, x: buffer.copy_(2 * weight),
    }[kind]

    def writing_to(buffer):
        def log_density(x):
            write(target := buffer(), x)
            return standard_normal(x) + 0 * target.sum()

        return log_density

    captured = steppe.zeros(2)
    with pytest.raises(RuntimeError, match="a tensor that outlives the call, so"):
        nuts(writing_to(lambda: captured), steppe.ones(1))
    # The remedies that the error names.
    for remedy in (lambda: steppe.zeros(2), steppe.zeros(2).clone):
        fit, _ = run(writing_to(remedy), steppe.ones(1), chains=1, warmup=200, draws=300)
        assert 0.8 < fit.draws.std() < 1.2


@pytest.mark.parametrize(
    ("dtype", "size"),
    [(steppe.float32, size) for size in (1e3, 1e6, 1e12)]
    + [(steppe.float64, size) for size in (1e7, 1e12, 1e20)],
)
def test_a_start_whose_density_is_lost_in_rounding(dtype, size):
    x = steppe.randn(300, dtype=dtype)
    y = size * (10 + x + steppe.randn_like(x))

    def log_density(p):
        return D.Normal(p["line"][0] + p["line"][1] * x, p["scale"]).log_prob(y).sum()

    init = {"line": steppe.zeros(2, dtype=dtype), "scale": 1.0}
    fit, messages = run(log_density, init, constraints={"scale": C.positive})
    assert not messages
    line, covariance = np.polyfit(x.double().numpy(), y.double().numpy(), 1, cov=True)
    assert_moments(fit.draws["line"], line[::-1], np.diag(covariance)[::-1] ** 0.5)


@pytest.mark.parametrize(("dtype", "centre"), [(steppe.float32, 1e5), (steppe.float64, 1e11)])
def test_a_narrow_posterior_far_from_the_start(dtype, centre):
    fit = recorded(lambda x: standard_normal(x - centre), steppe.zeros(2, dtype=dtype))
    assert_moments(fit.draws - centre, 0, 1)


@pytest.mark.parametrize(
    ("dtype", "offset", "remedy"),
    [(steppe.float32, -1e8, "Use float64"), (steppe.float64, 1e17, "rescale")],
)
def test_a_density_that_stays_lost_in_rounding_warns(dtype, offset, remedy):
    init = steppe.zeros(2, dtype=dtype)
    _, messages = run(lambda x: offset + standard_normal(x), init, warmup=10, draws=10)
    assert "rounds too coarsely" in messages[0] and remedy in messages[0]


def _cholesky(x):
    return steppe.linalg.cholesky(x.reshape(1, 1)).sum() - x


INVALID_BELOW_ZERO = {
    "parameter": lambda x: D.Normal(0.0, x).log_prob(steppe.tensor(0.0)) + x.abs().log() - x,
    "support": lambda x: D.Exponential(1.0).log_prob(x),
    "python check": lambda x: D.Dirichlet(x.expand(2)).log_prob(steppe.full((2,), 0.5)) - x,
    "nan": lambda x: x.sqrt() - 2 * x,
    "infinity": lambda x: steppe.where(x > 0, -x, -math.inf),
    "cholesky": _cholesky,
    "probability": lambda x: (
        -steppe.nn.functional.binary_cross_entropy((-x).exp(), steppe.tensor(1.0))
    ),
}


@pytest.mark.parametrize("kind", INVALID_BELOW_ZERO)
def test_an_invalid_point_is_a_divergence(kind):
    fit = recorded(INVALID_BELOW_ZERO[kind], 1.0, warmup=200, draws=200)
    assert fit.divergences > 0 and fit.draws.min() >= 0


@pytest.mark.parametrize(
    "invalid", [INVALID_BELOW_ZERO["support"], _cholesky, lambda x: 0 * math.log(x.item()) - x]
)
def test_an_invalid_point_is_a_divergence_eagerly(invalid):
    fit, _ = run(lambda x: invalid(x) + 0 * x.item(), 1.0, warmup=30, draws=40, chains=1)
    assert fit.divergences > 0 and fit.draws.min() >= 0


@pytest.mark.parametrize(
    ("kind", "error", "cause"),
    [
        ("parameter", ValueError, "scale"),
        ("support", ValueError, "support"),
        ("nan", ValueError, "finite, but got -?nan"),
        ("infinity", ValueError, "finite, but got -inf"),
        ("cholesky", steppe.linalg.LinAlgError, "positive-definite"),
    ],
)
def test_an_invalid_start_names_its_cause(kind, error, cause):
    with pytest.raises(error, match=cause) as caught:
        nuts(INVALID_BELOW_ZERO[kind], -1.0)
    caught.match("at init")


@pytest.mark.parametrize("eager", [False, True])
def test_other_errors_propagate(eager):
    table = steppe.zeros(2)

    def log_density(x):
        index = (x.detach().abs() * 2).long()
        return standard_normal(x) + (table[index.item()] if eager else table[index].sum())

    with pytest.raises(IndexError):
        run(log_density, steppe.zeros(1))


def _beta_sd(a, b):
    return math.sqrt(a * b / (a + b + 1)) / (a + b)


ALPHA = steppe.tensor([2.0, 3.0, 5.0])
GAMMA = D.Gamma(3.0, 2.0)
LOW, HIGH = steppe.tensor([0.0, 10.0]), steppe.tensor([1.0, 14.0])
CONSTRAINED = {
    "real": (C.real, 0.0, standard_normal, 0, 1),
    "positive": (C.positive, 1.0, GAMMA.log_prob, 1.5, 0.75**0.5),
    "above": (C.greater_than(2.0), 3.0, lambda x: GAMMA.log_prob(x - 2), 3.5, 0.75**0.5),
    "below": (C.less_than(1.0), 0.0, lambda x: GAMMA.log_prob(1 - x), -0.5, 0.75**0.5),
    "unit": (C.unit_interval, 0.5, D.Beta(2.0, 5.0).log_prob, 2 / 7, _beta_sd(2, 5)),
    "flat": (
        C.independent(C.interval(LOW, HIGH), 1),
        LOW + 0.5,
        lambda x: steppe.zeros(()),
        [0.5, 12],
        np.array([1, 4]) / 12**0.5,
    ),
    "simplices": (
        C.simplex,
        steppe.full((2, 3), 1 / 3),
        lambda x: D.Dirichlet(ALPHA).log_prob(x).sum(),
        ALPHA / 10,
        [_beta_sd(a, 10 - a) for a in (2, 3, 5)],
    ),
    "ordered": (
        C.ordered,
        steppe.tensor([0.0, 1.0]),
        standard_normal,
        np.array([-1, 1]) / math.pi**0.5,
        (1 - 1 / math.pi) ** 0.5,
    ),
    "covariance": (
        C.positive_definite,
        steppe.eye(2),
        D.Wishart(8.0, steppe.eye(2)).log_prob,
        8 * np.eye(2),
        np.sqrt(8 + 8 * np.eye(2)),
    ),
    "stack": (
        C.stack([C.real, C.positive]),
        steppe.ones(2),
        lambda x: standard_normal(x[0]) + GAMMA.log_prob(x[1]),
        [0, 1.5],
        [1, 0.75**0.5],
    ),
    "cat": (
        C.cat([C.positive, C.real], lengths=[1, 2]),
        steppe.ones(3),
        lambda x: GAMMA.log_prob(x[0]) + standard_normal(x[1:]),
        [1.5, 0, 0],
        [0.75**0.5, 1, 1],
    ),
}


@pytest.mark.parametrize("kind", CONSTRAINED)
def test_constraints_add_their_jacobians(kind):
    constraint, init, log_density, mean, sd = CONSTRAINED[kind]
    draws = recorded(log_density, init, constraints=constraint, draws=2000).draws
    assert draws.dtype == steppe.float32
    assert_moments(draws, mean, sd)


def test_correlation_factors_beside_other_parameters():
    def log_density(p):
        return D.LKJCholesky(3, 2.0).log_prob(p["L"]) + standard_normal(p["x"])

    init = {"x": 0.0, "L": steppe.eye(3).double()}
    draws = recorded(log_density, init, constraints={"L": C.corr_cholesky}).draws
    assert C.corr_cholesky.check(draws["L"]).all()
    correlations = (draws["L"] @ draws["L"].mT)[..., [1, 2, 2], [0, 0, 1]]
    assert_moments(correlations, 0, 2 * _beta_sd(2.5, 2.5))


@pytest.mark.parametrize(
    "constraint", [C.ordered_vector, C.simplex, C.corr_cholesky, C.independent(C.interval(1, 3), 1)]
)
def test_an_image_and_its_jacobian_come_together(constraint):
    transform, x = D.biject_to(constraint), steppe.randn(2, 6).double()
    y, terms = transform._call_with_log_jacobian(x)
    assert y.equal(transform(x)) and constraint.check(y).all()
    steppe.testing.assert_close(terms.sum(), transform.log_abs_det_jacobian(x, y).sum())
    steppe.testing.assert_close(transform.inv(y), x)


def test_the_ordered_constraint_and_its_jacobian():
    values = steppe.tensor([[0, 1, 2], [0, 0, 1], [1, 0, 2], [0, math.nan, 1]])
    assert C.ordered.check(values).tolist() == [True, False, False, False]
    transform, x = D.transform_to(C.ordered_vector), steppe.randn(4).double()
    expected = steppe.autograd.functional.jacobian(transform, x).slogdet()[1]
    steppe.testing.assert_close(transform.log_abs_det_jacobian(x, transform(x)), expected)


def _of_a(p):
    return standard_normal(p["a"])


ONES = steppe.ones(2)
BAD_INPUT = [
    (_of_a, {"a": 1.0}, {"constraints": {"b": C.positive}}, ValueError, "names 'b'"),
    (_of_a, {"a": 1.0}, {"constraints": C.positive}, TypeError, "is a dict"),
    (_of_a, {"a": -1.0}, {"constraints": {"a": C.positive}}, ValueError, r"\['a'\] to satisfy"),
    (_of_a, {"a": 1.0, "b": 1.0}, {}, ValueError, r"not depend on init\['b'\]"),
    (_of_a, {"a": 1, "b": 1}, {"constraints": {"b": C.positive}}, ValueError, "not depend on"),
    (_of_a, {}, {}, ValueError, "no elements"),
    (standard_normal, ONES, {"constraints": {"a": C.positive}}, TypeError, "one of"),
    (standard_normal, ONES, {"constraints": C.boolean}, ValueError, "no transform"),
    (standard_normal, ONES, {"constraints": C.simplex}, ValueError, "to satisfy"),
    (standard_normal, ONES, {"constraints": C.unit_interval}, ValueError, "boundary"),
    (standard_normal, 0.0, {"constraints": C.nonnegative}, ValueError, "boundary"),
    (standard_normal, 1.0, {"constraints": C.simplex}, ValueError, "at least 1 dim"),
    (standard_normal, 2.0, {"constraints": C.greater_than(ONES)}, ValueError, "do not fit"),
    (standard_normal, 1.0, {"constraints": C.interval(0, math.inf)}, ValueError, "finite bounds"),
    (standard_normal, ONES.long(), {}, TypeError, "float32 or float64, but got"),
    (standard_normal, ONES.half(), {}, TypeError, "float32 or float64, but got"),
    (standard_normal, ONES.to("meta"), {}, ValueError, "on the CPU"),
    (standard_normal, [1.0], {}, TypeError, "but got list"),
    (standard_normal, math.nan, {}, ValueError, "init to be finite"),
    (lambda x: -x * x, ONES, {}, RuntimeError, r"scalar, .* shape \(2,\)"),
    (lambda x: -x * x, ONES, {"constraints": C.positive}, RuntimeError, "scalar"),
    (lambda x: (x > 0).sum(), ONES, {}, RuntimeError, "floating-point"),
    (lambda x: 0.0, ONES, {}, TypeError, "return a tensor, but got float"),
    (lambda x: x.detach().sum(), ONES, {}, ValueError, "not depend on init"),
    (lambda x: -x.sqrt(), 0.0, {}, ValueError, "gradient of the log density by init"),
    (None, ONES, {}, TypeError, "expected a function"),
    (standard_normal, ONES, {"draws": 0}, ValueError, "draws"),
    (standard_normal, ONES, {"draws": 1e3}, TypeError, "draws"),
    (standard_normal, ONES, {"chains": 0}, ValueError, "chains"),
    (standard_normal, ONES, {"warmup": -1}, ValueError, "warmup"),
    (standard_normal, ONES, {"seed": None}, TypeError, "seed"),
    (standard_normal, ONES, {"target_accept": 1}, ValueError, "target_accept"),
    (standard_normal, ONES, {"max_tree_depth": 0}, ValueError, "max_tree_depth"),
    (standard_normal, ONES, {"metric": "dense"}, ValueError, "metric"),
]


@pytest.mark.parametrize(("log_density", "init", "options", "error", "message"), BAD_INPUT)
def test_bad_input(log_density, init, options, error, message):
    with pytest.raises(error, match=message):
        nuts(log_density, init, **options)


@pytest.fixture
def ctrl_c_after(monkeypatch):
    """Raises SIGINT when the sampler first reports that many iterations."""
    report, previous = _progress.Progress.__call__, signal.getsignal(signal.SIGINT)

    def install(iterations):
        def interrupting(self, done):
            if done >= iterations and not self.stop_requested:
                signal.raise_signal(signal.SIGINT)
            return report(self, done)

        monkeypatch.setattr(_progress.Progress, "__call__", interrupting)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    yield install
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


@pytest.mark.parametrize("eager", [False, True])
def test_ctrl_c_keeps_the_draws_so_far(ctrl_c_after, eager):
    def log_density(p):
        return GAMMA.log_prob(p["x"]).sum() + (0 * p["x"][0].item() if eager else 0)

    ctrl_c_after(100)
    options = {"constraints": {"x": C.positive}, "warmup": 10, "draws": 200_000}
    fit, messages = run(log_density, {"x": steppe.ones(2)}, **options)
    chains, draws, _ = fit.draws["x"].shape
    assert fit.interrupted and 0 < draws < 200_000
    assert any(f"{chains} chains of {draws} draws" in message for message in messages)
    assert fit.statistics["leapfrog_steps"].min() > 0


def test_ctrl_c_in_warmup_has_nothing_to_keep(ctrl_c_after):
    ctrl_c_after(0)
    with pytest.raises(KeyboardInterrupt):
        nuts(standard_normal, ONES, warmup=10**6)


@pytest.mark.parametrize(("progress", "quiet", "shown"), [(1, 0, 1), (0, 0, 0), (1, 1e9, 0)])
def test_only_a_long_run_shows_a_bar(ctrl_c_after, monkeypatch, capsys, progress, quiet, shown):
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", quiet)
    ctrl_c_after(0)
    with pytest.raises(KeyboardInterrupt):
        nuts(standard_normal, ONES, warmup=10**6, progress=bool(progress))
    out, err = capsys.readouterr()
    assert out == "" and (("Sampling" in err) if shown else err == "")


def test_threads_may_sample_at_once():
    fits = []

    def sample():
        fits.append(nuts(standard_normal, ONES))

    threads = [threading.Thread(target=sample) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(fits) == 3 and all(fit.draws.equal(fits[0].draws) for fit in fits)


def test_a_short_run_imports_nothing_heavy():
    code = (
        "import sys, steppe; assert 'steppe.infer' not in sys.modules;"
        "steppe.infer.nuts(lambda x: -x * x, 0.0, progress=False);"
        "assert not {'numpy', 'rich', 'arviz'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

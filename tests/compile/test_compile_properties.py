"""Seeded random programs and the table of ops, compiled and eager."""

import random
import warnings
from dataclasses import replace
from types import SimpleNamespace

import pytest

import steppe
from ops import all_ops
from support.compiling import CALLS, assert_falls_back, assert_replays, counts_of
from support.harness import Case, Trial, map_leaves, noting
from support.oracle import Expected

SMOOTH = ["neg", "tanh", "sigmoid", "square", "clone", "contiguous", "double", "float"]
ARITHMETIC = ["add", "sub", "mul"]
WRITES = ["add_", "sub_", "mul_", "copy_"]
REDUCTIONS = ["sum", "mean"]
# A fused sum may round otherwise, and these would magnify that. None of them follows a sum.
ABRUPT_UNARY = ["relu", "relu_", "abs", "sin", "long"]
ABRUPT_BINARY = ["maximum", "gt"]
LARGEST = 500  # larger values could cancel, and leave only their rounding
LENGTH = 12


def interpret(program, arguments):
    """An instruction is a method, the places of its tensors, and its other arguments."""
    values = list(arguments)
    for method, places, constants in program:
        first, *others = (values[place] for place in places)
        if method == "slice":
            dim, start, step = constants
            values.append(first[(slice(None),) * dim + (slice(start, None, step),)])
        else:
            values.append(getattr(first, method)(*others, *constants))
    return values


def draw_view(rng, shape):
    views = [("unsqueeze", (rng.randint(0, len(shape)),)), ("flatten", ()), ("detach", ())]
    if len(shape) < 3:
        views.append(("expand", (2, *shape)))
    if shape and 0 not in shape:
        dim = rng.randrange(len(shape))
        views += 2 * [
            ("transpose", (0, -1)),
            ("reshape", (tuple(reversed(shape)),)),
            ("select", (dim, rng.randrange(shape[dim]))),
            ("slice", (dim, rng.randint(0, 1), rng.randint(1, 2))),
            ("narrow", (dim, 0, max(shape[dim] - 1, 1))),
        ]
    return rng.choice(views)


def draw_instruction(rng, program, values):
    def place():  # recent values are likelier, which makes chains
        return max(rng.randrange(len(values)) for _ in range(rng.choice([1, 4])))

    first, second = place(), place()
    shape = tuple(values[first].shape)
    view, view_constants = draw_view(rng, shape)
    axis = (rng.randrange(len(shape)), rng.random() < 0.5) if shape and rng.random() < 0.7 else ()
    choices = [
        (rng.choice(SMOOTH), (first,), ()),
        *2 * [(rng.choice(ARITHMETIC), (first, second), ())],
        (rng.choice([*ARITHMETIC, "add_", "mul_", "fill_"]), (first,), (rng.choice([2, -0.5]),)),
        *2 * [(rng.choice(WRITES), (first, second), ())],
        *2 * [(view, (first,), view_constants)],
        (rng.choice(REDUCTIONS), (first,), axis),
    ]
    if not any(method in REDUCTIONS for method, _, _ in program):
        choices.append((rng.choice(ABRUPT_UNARY), (first,), ()))
        choices.append((rng.choice(ABRUPT_BINARY), (first, second), ()))
    return rng.choice(choices)


def make_arguments(rows, columns, differentiable):
    floats = [
        steppe.randn(rows, columns),
        steppe.randn(columns, rows).t(),
        steppe.randn(columns),
        steppe.randn(rows, 1, dtype=steppe.float64),
        steppe.randn(()),
    ]
    return [steppe.randint(-2, 3, (columns,)), *(x.requires_grad_(differentiable) for x in floats)]


def loss_of(results):
    terms = [(x * 0.5 + 1).square().sum() for x in results if x.requires_grad]
    return sum(terms) if terms else None


def results_of(values):
    """Some values from the middle stay unused, so that there is dead work to drop."""
    return values[:-8:-3]


def draw_program(rng, shape, differentiable):
    """Grows a program by the instructions that eager accepts, forward and backward."""
    program, values = (), make_arguments(*shape, differentiable)
    while len(program) < LENGTH:
        longer = (*program, draw_instruction(rng, program, values))
        try:
            tried = interpret(longer, make_arguments(*shape, differentiable))
            if tried[-1].numel() > 4 * shape[0] * shape[1]:
                continue
            if (tried[-1].detach().double().abs() > LARGEST).any():
                continue
            if (loss := loss_of(tried)) is not None:
                loss.backward()
        except RuntimeError:
            continue
        program, values = longer, tried
    return program


def without_gradients(program):
    return lambda *arguments: results_of(interpret(program, arguments))


def with_gradients_inside(program):
    def function(*arguments):
        results = results_of(interpret(program, arguments))
        loss = loss_of(results)
        found = () if loss is None else steppe.autograd.grad(loss, arguments[1:], allow_unused=True)
        return [result.detach() for result in results], found

    return function


def with_gradients_outside(program):
    # A differentiable view of an argument would run eagerly.
    return lambda *arguments: [x.clone() for x in results_of(interpret(program, arguments))]


@pytest.mark.parametrize("make", [without_gradients, with_gradients_inside, with_gradients_outside])
@pytest.mark.parametrize(
    ("shapes", "seeds"),
    [
        ([(1, 1), (3, 3), (4, 5), (2, 17), (9, 33)], range(100)),
        ([(257, 257), (3, 30011), (20011, 4)], range(100, 106)),
    ],
    ids=["small", "threaded"],
)
def test_random_programs(make, shapes, seeds):
    differentiable = make is not without_gradients
    for seed in seeds:
        steppe.manual_seed(seed)
        shape = shapes[seed % len(shapes)]
        program = draw_program(random.Random(seed), shape, differentiable)

        def scenario(compile, shape=shape, program=program):
            run = compile(make(program))
            for call in range(CALLS):
                arguments = make_arguments(*shape, differentiable)
                results = run(*arguments)
                if make is with_gradients_outside:
                    loss = loss_of(results[call % 3 :])
                    if loss is not None:
                        loss.backward()
                yield results, arguments, [argument.grad for argument in arguments]

        with noting(f"seed {seed}", shape, program):
            assert_replays(scenario, tolerance=2e-4)


class Reversed(steppe.autograd.Function):
    """Its backward reads a factor that is set after the forward, and notes what it is given."""

    @staticmethod
    def forward(ctx, x, state):
        ctx.state = state
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        ctx.state.seen.append(gradient)
        return gradient * ctx.state.factor, None


def with_hooks(results, arguments):
    seen = {}
    for i, result in enumerate(results[::2]):
        result.register_hook(lambda gradient, i=i: seen.setdefault(i, gradient * -2))
    loss_of(results[-2:]).backward()
    return sorted(seen.items())


def with_retained_gradients(results, arguments):
    for result in results:
        result.retain_grad()
    loss_of(results[::-2]).backward()
    return [result.grad for result in results]


def by_results(results, arguments):
    return steppe.autograd.grad(loss_of(results[-2:]), results, allow_unused=True)


def one_by_one(results, arguments):
    for result in results:
        result.sum().backward(retain_graph=True)


def twice_differentiated(results, arguments):
    inputs = [*results, *arguments[1:]]
    slopes = steppe.autograd.grad(results[-1].sum(), inputs, create_graph=True, allow_unused=True)
    loss = loss_of([results[0], *(slope for slope in slopes if slope is not None)])
    return steppe.autograd.grad(loss, inputs, allow_unused=True)


def after_a_write(results, arguments):
    results[len(results) // 2].mul_(arguments[-1])
    loss_of(results).backward()


def freed_in_turn(results, arguments):
    results[0].sum().backward()
    results[-1].sum().backward()


USES = [with_hooks, with_retained_gradients, by_results, one_by_one, twice_differentiated]
USES_THAT_MAY_FAIL = [after_a_write, freed_in_turn]


@pytest.mark.parametrize("use", USES + USES_THAT_MAY_FAIL)
def test_random_programs_whose_results_feed_one_another(use):
    for seed in range(40):
        steppe.manual_seed(seed)
        shape = [(3, 3), (4, 5), (9, 33)][seed % 3]
        program = draw_program(random.Random(seed), shape, True)

        def function(*arguments, program=program, step=1 + seed % 3):
            values = interpret(program, [x.clone() for x in arguments])
            return [values[1], *values[:-9:-step][::-1]]

        def scenario(compile, shape=shape, function=function):
            run = compile(function)
            for _ in range(CALLS):
                arguments = make_arguments(*shape, True)
                results = run(*arguments)
                try:
                    seen = use([x for x in results if x.requires_grad], arguments)
                except RuntimeError as error:
                    if use not in USES_THAT_MAY_FAIL:
                        raise
                    yield "second time" in str(error)
                else:
                    seen = map_leaves(lambda x: x.clone() if steppe.is_tensor(x) else x, seen)
                    yield results, seen, [argument.grad for argument in arguments]

        with noting(f"seed {seed}", shape, program):
            assert_replays(scenario, tolerance=2e-4)


def test_random_programs_with_a_custom_backward():
    for seed in range(10):
        steppe.manual_seed(seed)
        program = draw_program(random.Random(seed), (4, 5), True)

        def scenario(compile, program=program):
            state = SimpleNamespace()

            @compile
            def run(first, second, *rest):
                values = interpret(program, [first, Reversed.apply(second, state), *rest])
                return values[1], *(x.clone() for x in results_of(values))

            for call in range(CALLS):
                arguments = make_arguments(4, 5, True)
                state.factor, state.seen = 0, []
                results = run(*arguments)
                state.factor = -call
                loss_of(results).backward()
                yield results, state.seen, [argument.grad for argument in arguments]

        with noting(f"seed {seed}", program):
            assert_falls_back(scenario)


# These read values, or give a shape that depends on them.
MAY_RUN_EAGERLY = {
    *("allclose", "equal", "item", "tolist", "nonzero", "argwhere", "masked_select"),
    *("masked_scatter", "getitem.mask", "setitem.mask", "unique", "unique_consecutive"),
    *("masked_scatter_", "where.positions"),
    *("histc", "histogram", "nonzero_static", "lcm", "lcm_"),
    *("resize_", "resize_as_", "addbmm_.growing"),  # they depend on a storage
    *("istft", "linalg.lstsq by singular values"),  # they read the window, and the rank
    "grouped_mm",  # it reads where the groups end
    "cholesky_solve",  # its record makes a mask with NumPy
    *("bincount", "one_hot", "repeat_interleave", "repeat_interleave.indices"),
}
OPS = all_ops()


def replays_like_eager(case):
    """Checks the answers, and says whether they were replayed."""
    call = case.op.call
    compiled = steppe.compile(lambda *args, **kwargs: call(steppe, *args, **kwargs))
    through_plan = replace(case.op, call=lambda _, *args, **kwargs: compiled(*args, **kwargs))
    for number in range(CALLS):
        steppe.manual_seed(number)
        expected = Expected(replace(case, seed=number), steppe)
        with noting(case, f"call {number}"), warnings.catch_warnings(action="ignore"):
            steppe.manual_seed(number)
            expected.check(Trial(replace(case, op=through_plan, seed=number), steppe).outcome())
    return counts_of(compiled).replays >= 3, compiled.explain()


@pytest.mark.parametrize("op", OPS, ids=[op.name for op in OPS])
def test_every_op(op):
    case = Case(op, op.samples[0], op.dtypes[0])
    replayed, explanation = replays_like_eager(case)
    # The records of views read addresses, to see what is shared. The random programs cover views.
    assert replayed or op.name in MAY_RUN_EAGERLY or "address" in explanation, explanation
    if "gradients" not in op.skip and case.differentiable():
        # Views and in-place ops run eagerly here, so only the answers count.
        replays_like_eager(case.with_gradients())

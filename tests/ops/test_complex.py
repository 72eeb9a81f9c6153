"""Complex tensors, and unsigned ones of more than a byte: each op is right, or refuses."""

import copy
import io
import pickle
import warnings

import numpy as np
import pytest
import torch

import steppe
from ops import DEVICE, DTYPE, Input, all_ops
from steppe.autograd import gradcheck, gradgradcheck
from support.harness import SIMD_TARGETS, leaves, map_leaves, noting, simd
from support.oracle import REFUSALS

COMPLEX = ["complex64", "complex128"]
UNSIGNED = ["uint16", "uint32", "uint64"]


def draw(*shape, seed=0, dtype="complex128"):
    rng = np.random.default_rng([seed, *shape])
    return np.asarray(rng.standard_normal(shape) + 1j * rng.standard_normal(shape), dtype)


def array_of(tensor):
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return (tensor.float() if "16" in str(tensor.dtype) else tensor).numpy()


def assert_same(ours, theirs, tolerance=1e-9):
    assert len(ours) == len(theirs)
    for got, want in zip(ours, theirs):
        if not isinstance(want, torch.Tensor):
            np.testing.assert_equal(got, want)
            continue
        assert str(got.dtype).split(".")[1] == str(want.dtype).split(".")[1]
        assert tuple(got.shape) == tuple(want.shape)
        allowed = tolerance if want.dtype.to_real() == torch.float64 else 2e-5
        np.testing.assert_allclose(array_of(got), array_of(want), allowed, allowed)


def with_gradients(library, outputs, sources):
    ends = [x for x in outputs if isinstance(x, library.Tensor) and x.requires_grad]
    if not ends or not sources:
        return outputs
    seeds = [library.from_numpy(draw(*end.shape, seed=9)) for end in ends]
    seeds = [(x if end.is_complex() else x.real).to(end.dtype) for x, end in zip(seeds, ends)]
    grads = library.autograd.grad(ends, sources, seeds, allow_unused=True)
    return outputs + [library.zeros_like(x) if g is None else g for x, g in zip(sources, grads)]


def run_record(library, op, sample, dtype, differentiates=False):
    sources, count = [], iter(range(1000))

    def fill(leaf):
        if not isinstance(leaf, Input):
            return getattr(library, dtype) if leaf is DTYPE else "cpu" if leaf is DEVICE else leaf
        seed, own = next(count), leaf.dtype or dtype
        is_whole = "float" not in own and own not in COMPLEX
        values = np.asarray(leaf.draw(np.random.default_rng(seed), leaf.shape, is_whole))
        if leaf.dtype is None:
            is_complex = dtype in COMPLEX
            values = values + 1j * draw(*leaf.shape, seed=seed).real if is_complex else abs(values)
        tensor = library.from_numpy(np.array(np.nan_to_num(values, posinf=7, neginf=-7)))
        tensor = tensor.to(getattr(library, own))
        if differentiates and leaf.grad and tensor.is_complex():
            sources.append(tensor.requires_grad_())
        return tensor.clone()

    filled = map_leaves(fill, sample)
    outputs = leaves(op.call(library, *filled.args, **filled.kwargs))
    return with_gradients(library, outputs, sources)


def outcome(*args):
    try:
        with warnings.catch_warnings(action="ignore"):
            return run_record(*args)
    except REFUSALS:
        return None


def drawn_by(call):
    """The result of a call, and whether it drew random numbers."""
    state = steppe.get_rng_state()
    return call(), not steppe.equal(state, steppe.get_rng_state())


def test_every_op_in_the_table_is_right_for_complex_tensors_or_refuses():
    right, wrong = set(), {}
    for op in all_ops():
        for sample in op.samples[:4]:
            case = op, sample, "complex128", "gradients" not in op.skip
            ours, is_random = drawn_by(lambda case=case: outcome(steppe, *case))
            theirs = outcome(torch, *case) if ours is not None and not is_random else None
            if theirs is None:
                continue
            try:
                assert_same(ours, theirs)
                right.add(op.name)
            except AssertionError as error:
                wrong[op.name] = f"{sample}: {error}"
    assert not wrong
    assert len(right) > 250


@pytest.mark.parametrize("dtype", UNSIGNED)
def test_every_op_in_the_table_gives_for_unsigned_tensors_what_int64_does_or_refuses(dtype):
    right, wrong = set(), set()
    for op in all_ops():
        sample = op.samples[0]
        ours, is_random = drawn_by(lambda case=(op, sample, dtype): outcome(steppe, *case))
        signed = outcome(steppe, op, sample, "int64") if ours and not is_random else None
        for got, want in zip(ours or (), signed or ()):
            if isinstance(got, steppe.Tensor) and got.dtype is getattr(steppe, dtype):
                same = np.array_equal(got.numpy(), want.numpy().astype(dtype))
                (right if same else wrong).add(op.name)
    assert not wrong
    assert len(right) > 100


@pytest.mark.parametrize(
    "name",
    "floor sign relu erf max amax argmax sort median softmax cummax isposinf signbit logit".split(),
)
def test_an_op_without_a_meaning_refuses(name):
    arguments = [0] * (name in ("softmax", "cummax"))
    with pytest.raises(RuntimeError, match=rf"{name}.*complex64"):
        getattr(steppe, name)(steppe.ones(3, dtype=steppe.complex64), *arguments)


FUNCTIONS = """abs angle sgn neg square reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p
    sigmoid sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh""".split()
EXACT = {
    "sgn": lambda z: z / abs(z),
    "neg": np.negative,
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "sigmoid": lambda z: 1 / (1 + np.exp(-z)),
    "log1p": lambda z: np.where(abs(z) < 1e-9, z - z * z / 2, np.log(1 + z)),
}


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_are_accurate_over_the_whole_range(name, dtype):
    info = np.finfo(dtype)
    sizes = np.array([info.tiny * 8, 1e-20, 1e-3, 0.3, 1, 3, 30, 1e20, info.max / 8], float)
    if name.startswith("exp") or name in ("sigmoid", "sin", "cos", "sinh", "cosh"):
        sizes = sizes[:6]
    z = (sizes[:, None] * np.exp(1j * np.linspace(-3, 3, 38))).astype(dtype)
    exact = EXACT.get(name) or getattr(np, name, None) or getattr(np, f"arc{name[1:]}")
    with np.errstate(all="ignore"):
        want = exact(z.astype(np.clongdouble))
    in_range = (abs(want) < info.max / 2) & (abs(want) > info.tiny)
    for target in SIMD_TARGETS:
        with simd(target):
            got = getattr(steppe, name)(steppe.from_numpy(z)).numpy()
        assert (abs(got - want) <= 12 * info.eps * abs(want))[in_range].all()


@pytest.mark.parametrize("dtype", COMPLEX)
def test_special_values_are_those_of_c(dtype):
    parts = [0.0, -0.0, 1.0, -2.0, np.inf, -np.inf, np.nan]
    z = np.array([complex(x, y) for x in parts for y in parts], dtype)
    for name in ("abs", "angle", "sqrt", "exp", "log", "sinh", "cosh", "tanh"):
        with np.errstate(all="ignore"), noting(name):
            got, want = getattr(steppe, name)(steppe.from_numpy(z)).numpy(), getattr(np, name)(z)
            np.testing.assert_allclose(got.real, want.real, 1e-6)
            np.testing.assert_allclose(got.imag, want.imag, 1e-6)
    huge = steppe.tensor([np.finfo(dtype).max * (0.75 + 0.75j)], dtype=getattr(steppe, dtype))
    assert (huge / huge).item() == 1
    assert (steppe.zeros(1, dtype=huge.dtype) ** steppe.tensor([0, 2j + 1])).tolist() == [1, 0]


def write_through_parts(t, a, b):
    z = a * b
    before = z.imag
    z.real[1:].mul_(b.imag[1:])
    z.imag = a.real
    return z * before


def write_through_pairs(t, a, b):
    x = t.stack([a.real, b.imag], -1)
    t.view_as_complex(x)[1].mul_(b[0])
    return x


PROGRAMS = {
    "numbers": lambda t, a, b: (2j - a) * 1.5 / (b + (1 + 2j)) + 1j**a + a.real * 1j,
    "mixed": lambda t, a, b: a * b.real + a.imag / b - b.abs() ** a,
    "powers": lambda t, a, b: a**b + a**2 + a**-1 + a**2.5 + a ** (1 - 1j) + a**0,
    "alpha": lambda t, a, b: t.sub(a, b, alpha=2j).addcmul(a, b, value=1j).lerp(b, 0.2j),
    "where": lambda t, a, b: t.where(a.real > 0, a, 1j).masked_fill(b.imag > 0, 2 - 1j),
    "in place": lambda t, a, b: a.clone().mul_(b).sin_().add_(b.real).div_(a[0]).sgn_(),
    "products": lambda t, a, b: t.addmm(a, a @ b.mH, b, beta=1j, alpha=2 - 1j) + a.H[0] @ b,
    "reductions": lambda t, a, b: a.prod(0) + a.cumprod(1).mean(0) + b.std(0) + b.cumsum(0).norm(),
    "indexing": lambda t, a, b: t.cat([a[[2, 0, 0]], b.real.flip(0)]).tril().roll(1, 1),
    "parts": write_through_parts,
    "pairs": write_through_pairs,
    **{name: lambda t, a, b, name=name: getattr(t, name)(a) for name in FUNCTIONS},
}


def run_program(library, program, dtype, seed=0):
    a, b = (library.from_numpy(draw(3, 5, seed=seed + i, dtype=dtype)) for i in (0, 1))
    sources = [a.requires_grad_(), b.requires_grad_()]
    return with_gradients(library, [program(library, a, b)], sources)


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients(name):
    program = PROGRAMS[name]
    for dtype in COMPLEX:
        assert_same(run_program(steppe, program, dtype), run_program(torch, program, dtype))
    inputs = [steppe.from_numpy(draw(3, 5, seed=i)).requires_grad_() for i in (0, 1)]
    for check in (gradcheck, gradgradcheck):
        assert check(lambda a, b: program(steppe, a, b), inputs, fast_mode=True)


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("name", list(PROGRAMS)[:14])
def test_compiled_programs_replay(name, dtype):
    compiled = steppe.compile(lambda a, b: PROGRAMS[name](steppe, a, b), fullgraph=True)
    for seed in range(4):
        ours = run_program(steppe, lambda _, a, b: compiled(a, b), dtype, seed)
        assert_same(ours, run_program(torch, PROGRAMS[name], dtype, seed))


@pytest.mark.parametrize("dtype", COMPLEX)
def test_large_and_strided_operands(dtype):
    a, b = draw(301, 203, dtype=dtype), draw(203, 301, seed=1, dtype=dtype)

    def results(t):
        x, y = t.from_numpy(a), t.from_numpy(b)
        products = [x @ y, x[:1] @ y, y.T @ x[0], x.T @ y[0], x[0] @ x.T, x[:, 0] @ y[0]]
        return [
            x * x,
            x * x[0],
            x[:, :1].real - x,
            x + x[:, :1],
            x * y.T,
            x / y[:, 0],
            x.real - y.T,
            x == y.T,
            *(z / 99 for z in products),
        ]

    assert_same(results(steppe), results(torch))


def test_promotion():
    names = ["bool", "int64", "float32", "float64", *COMPLEX]

    def types(t):
        operands = [t.ones(shape, dtype=getattr(t, x)) for x in names for shape in ((), (1,))]
        pairs = [(a, b) for a in operands for b in (*operands, 2, 2.0, 2j)]
        return [str((a * b).dtype).split(".")[1] for a, b in pairs]

    assert types(steppe) == types(torch)
    with pytest.raises(RuntimeError, match="uint16 and int64"):
        steppe.ones(1, dtype=steppe.uint16) + steppe.ones(1, dtype=steppe.int64)


def test_python_numbers_and_printing():
    data = [[1 + 2j, -0.5j, 300], [np.complex64(4j), True, 1.25]]
    z = steppe.tensor(data)
    assert z.dtype is steppe.cfloat and z.tolist() == data and complex(z[0, 0]) == 1 + 2j
    for values in (data, 1j, [1e-9 + 1j, 2 - 1e9j], draw(40, 40), draw(9, dtype="complex64")):
        assert repr(steppe.tensor(values)) == repr(torch.tensor(values)).replace("torch", "steppe")
    assert steppe.finfo(steppe.cdouble).eps == steppe.finfo(steppe.double).eps
    with pytest.warns(UserWarning, match="imaginary"):
        assert z.float().tolist() == z.real.tolist()
    for refused in (lambda: float(z[0, 0]), lambda: z.real.fill_(1j), lambda: z.real.mul_(1j)):
        with pytest.raises(RuntimeError):
            refused()
    with pytest.raises(RuntimeError, match="real scalar"):
        z.requires_grad_().sum().backward()


def test_normal_draws_have_unit_variance():
    steppe.manual_seed(0)
    parts = steppe.view_as_real(steppe.randn(40000, dtype=steppe.cfloat)).numpy()
    np.testing.assert_allclose(np.cov(parts.T), np.eye(2) / 2, atol=0.02)


@pytest.mark.parametrize("dtype", UNSIGNED)
def test_unsigned_casts(dtype):
    top = np.iinfo(dtype).max
    values = np.array([0, 1, top // 2, top // 2 + 1, top - top // 1024, top], dtype)
    x = steppe.tensor(values.tolist(), dtype=getattr(steppe, dtype))
    assert x.tolist() == values.tolist() and steppe.iinfo(x.dtype).max == top
    for other in ("bool", "int8", "int32", "int64", "float32", "float64", *UNSIGNED, *COMPLEX):
        np.testing.assert_array_equal(x.to(getattr(steppe, other)).numpy(), values.astype(other))
    floats = values[:-1].astype("float64")
    back = steppe.compile(lambda y: y.to(x.dtype).flip(0), fullgraph=True)
    for _ in range(3):
        np.testing.assert_array_equal(
            back(steppe.tensor(floats)).numpy(), floats.astype(dtype)[::-1]
        )


@pytest.mark.parametrize("dtype", COMPLEX + UNSIGNED)
def test_exchange_and_files(dtype):
    values = draw(3, 4, dtype=dtype) if dtype in COMPLEX else np.arange(-12, 0).astype(dtype)
    ours, theirs = steppe.from_numpy(values)[1:], torch.from_numpy(values)[1:]
    assert ours.data_ptr() == theirs.data_ptr() == torch.from_dlpack(ours).data_ptr()
    copies = [steppe.from_dlpack(theirs), pickle.loads(pickle.dumps(ours)), copy.deepcopy(ours)]
    lazy = theirs.conj_physical().conj()
    for writer, reader, tensor in (
        (steppe, torch, ours),
        (torch, steppe, lazy),
        (steppe,) * 2 + (ours,),
    ):
        stream = io.BytesIO()
        writer.save(tensor, stream)
        copies.append(reader.load(io.BytesIO(stream.getvalue())))
    if dtype == "complex128":
        with pytest.raises(ValueError, match="no complex128"):
            steppe.safetensors.save({"x": ours})
    else:
        copies.append(steppe.safetensors.load(steppe.safetensors.save({"x": ours}))["x"])
    for each in copies:
        np.testing.assert_array_equal(each.numpy(), values[1:], strict=True)


@pytest.mark.parametrize(
    "name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta", "LBFGS"]
)
def test_training(name):
    def train(t):
        with warnings.catch_warnings(action="ignore"):
            layer = t.nn.Linear(4, 2).to(t.complex128)
        layer.load_state_dict({"weight": t.tensor(draw(2, 4)), "bias": t.tensor(draw(2))})
        optimizer = getattr(t.optim, name)(layer.parameters(), lr=0.01)

        def closure():
            optimizer.zero_grad()
            loss = layer(t.tensor(draw(6, 4))).abs().square().mean()
            loss.backward()
            return loss

        for _ in range(3):
            optimizer.step(closure)
        return [*layer.parameters(), t.nn.utils.clip_grad_norm_(layer.parameters(), 1)]

    assert_same(train(steppe), train(torch), 1e-7)


@pytest.mark.parametrize("shape", [(), (1,), (3, 4)])
@pytest.mark.parametrize(
    ("name", "options"),
    [("Adagrad", {"initial_accumulator_value": 0.5}), ("ASGD", {"t0": 1}), ("Rprop", {})],
)
def test_an_optimizers_state_is_complex_and_starts_alike_in_both_parts(name, options, shape):
    def train(t):
        z = t.tensor(draw(*shape)).t().requires_grad_()
        optimizer = getattr(t.optim, name)([z], lr=0.05, maximize=True, **options)
        for seed in range(4):
            z.grad = t.tensor(draw(*shape, seed=seed)).t()
            optimizer.step()
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        state = optimizer.state[z]
        return [z, *(state[key] for key in sorted(state) if key not in ("step", "eta", "mu"))]

    assert_same(train(steppe), train(torch), 1e-7)


COMPLEX_ALGEBRA = {
    "inv": lambda t, a, b: t.linalg.inv(a),
    "inv of nothing": lambda t, a, b: t.linalg.inv(a[:, :0, :0]),
    "solve": lambda t, a, b: t.linalg.solve(a, b),
    "solve for vectors": lambda t, a, b: t.linalg.solve(a, b[:, 0]),
    "solve from the right": lambda t, a, b: t.linalg.solve(a, b.T, left=False),
    "matrix_power": lambda t, a, b: t.linalg.matrix_power(a, -3),
    "vecdot": lambda t, a, b: t.linalg.vecdot(a, b[:, 0]),
    "vecdot of vectors": lambda t, a, b: t.linalg.vecdot(a[0, 0], b[:, 0]),
    "row times column": lambda t, a, b: a[:, :1] @ b[:, :1],
    "cov": lambda t, a, b: t.cov(b),
    "weighted cov": lambda t, a, b: t.cov(
        b, fweights=t.arange(1, 6), aweights=t.arange(2, 7).double()
    ),
    "corrcoef": lambda t, a, b: t.corrcoef(b).triu(1),
}


@pytest.mark.parametrize("name", COMPLEX_ALGEBRA)
def test_linear_algebra(name):
    def run(t):
        sources = [t.tensor(draw(*shape), requires_grad=True) for shape in [(2, 3, 3), (3, 5)]]
        return with_gradients(t, [COMPLEX_ALGEBRA[name](t, *sources)], sources)

    assert_same(run(steppe), run(torch))


def test_a_singular_complex_matrix_is_reported():
    a = steppe.tensor([[[1, 1j], [1j, -1]], [[1, 0], [0, 1j]]])
    assert steppe.linalg.inv_ex(a).info.tolist() == [2, 0]
    with pytest.raises(steppe.linalg.LinAlgError, match="singular"):
        steppe.linalg.solve(a, a)


@pytest.mark.parametrize(
    "dtype", "bool uint8 int8 int16 int32 int64 float16 float32 float64 uint32 complex64".split()
)
def test_every_uint16_converts_alike_in_any_layout_and_in_a_plan(dtype):
    values = np.arange(65536, dtype="uint16").reshape(256, 256)
    views = [lambda x: x, lambda x: x.T, lambda x: x[1::2, ::3], lambda x: x[-1, -1:]]
    for view in views:
        with np.errstate(over="ignore"):
            want = view(values).astype(dtype)

        def convert(x, view=view, shape=want.shape):
            return steppe.empty(shape, dtype=getattr(steppe, dtype)).copy_(view(x))

        compiled = steppe.compile(convert)
        for run in convert, compiled, compiled:
            np.testing.assert_array_equal(run(steppe.from_numpy(values)).numpy(), want, strict=True)

"""Tensor subclasses, tensor-like classes and modes, against PyTorch."""

import copy
import io
import pickle
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest
import torch

import steppe
from steppe import nn, overrides
from steppe.nn import functional as F


class Plain(steppe.Tensor):
    pass


class Twice(steppe.Tensor):
    """Doubles each sum, so that a missed override shows in the values."""

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with steppe._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
            return result * 2 if func is steppe.Tensor.sum else result


class Doubling(overrides.TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return result * 2 if func is steppe.Tensor.sum else result


def summary(t, value):
    if isinstance(value, t.Tensor):
        return type(value).__name__, value.as_subclass(t.Tensor).tolist()
    if isinstance(value, list | tuple):
        return [summary(t, item) for item in value]
    return (
        value.tolist() if isinstance(value, np.ndarray) else str(value).replace("torch", "steppe")
    )


def trace(t, code, first_only=True):
    """The calls that overrides see while `code` runs, and its result."""
    calls = []

    def note(owner, func, types, args, kwargs):
        name = (t.overrides.resolve_name(func) or f".{func.__name__}").partition(".")[2]
        kinds = [type(each).__name__ for each in args]
        overriding = [each.__name__ for each in types if each is not t.Tensor]
        calls.append((owner, name, overriding, kinds, sorted(kwargs or ())))

    class Logged(t.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            note(cls.__name__, func, types, args, kwargs)
            return super().__torch_function__(func, types, args, kwargs)

    class Child(Logged):
        pass

    class Unrelated:
        def __torch_function__(self, func, types, args=(), kwargs=None):
            note("Unrelated", func, types, args, kwargs)
            return "taken"

    class Mode(t.overrides.TorchFunctionMode):
        def __init__(self, name="Mode"):
            self.name = name

        def __torch_function__(self, func, types, args=(), kwargs=None):
            note(self.name, func, types, args, kwargs)
            return func(*args, **(kwargs or {}))

    p = t.tensor([[1.0, 2.0], [2.0, 8.0]])
    scope = {"t": t, "F": t.nn.functional, "np": np, "Mode": Mode, "p": p, "u": Unrelated()}
    scope |= {"x": p.clone().as_subclass(Logged), "c": p.clone().as_subclass(Child), "r": None}
    scope["i"] = t.tensor([1]).as_subclass(Logged)
    exec(code, scope)
    return calls[:1] if first_only else list(calls), summary(t, scope["r"])


ARITHMETIC = "+ - * / // % **".split()
CALLS = [
    *(f"r = x {op} x" for op in [*ARITHMETIC, "@", "<", "<=", "==", "!=", ">", ">="]),
    *(f"r = {left} {op} x" for op in ARITHMETIC for left in "2p"),
    *(f"x {op}= 2; r = x" for op in ARITHMETIC),
    *(code for op in "& | ^ << >>".split() for code in (f"r = i {op} 3", f"i {op}= 3; r = i")),
    *(
        f"r = {code}"
        for code in """-x; +x; abs(x); ~i; 1 << i; bool(i); int(i); float(i); [5, 6][i]; len(x)
        x[0]; p[i]; p[:, i]; x.shape; x.dtype; x.T; x.data; x.grad; x.requires_grad; x.size(0)
        x.view(1, 4); x.sum(axis=0); x.max(0); x.add_(1); p.add_(x); x.tolist(); x.numpy()
        x.split(1, dim=0); x.to(t.float64); x.detach(); x.new([1, 2]); t.add(p, other=x)
        t.add(p, p, out=x); t.stack(tensors=(p, x)); t.zeros_like(x); t.where(p > 1, p, x)
        F.linear(p, p, bias=x[0]); F.relu(x, inplace=False); t.linalg.diagonal(x); t.fft.fftshift(x)
        t.as_tensor(x); x.as_subclass(t.Tensor); t.Tensor(x); x == None
        t.cat([p, x]); t.add(x, c); t.add(c, x); t.cat([x, p, c]); t.add(x, u); t.add(u, x)
        t.sin(u); t.cat([p, u]); t.mul(p, other=u); p.mul(u); p + u; u * p; u - p; p @ u; p[u]
        """.strip()
        .replace("\n", ";")
        .split(";")
    ),
    "x[0] = 3; r = x",
    "p[i] = 3; r = p",
    "p[0] = u; r = p",
    "x.requires_grad = True; r = x",
]


@pytest.mark.parametrize("code", CALLS)
def test_an_override_sees_what_it_does_in_pytorch(code):
    assert trace(steppe, code) == trace(torch, code)


@pytest.mark.parametrize(
    "code",
    [
        "r = list(x)",
        "r = reversed(x), 2 in x, np.asarray(x), repr(x)",
        "r = x + np.ones(2, np.float32), x * np.float32(2)",
        "r = t.nn.init.constant_(x, 3)",
        "r = t.nn.Parameter(x); r = r, isinstance(r, t.nn.Parameter), repr(r)",
        "r = t.nn.Sequential(t.nn.ReLU(), t.nn.Flatten(0))(x)",
        "x.requires_grad_(); (x * x).sum().backward(); r = x.grad",
        "x.requires_grad_(); r = t.autograd.grad((x * x).sum(), x)",
        "r = t.distributions.Exponential(x).log_prob(p * 0).round()",
        "r = t.distributions.Normal(p, 1.0).log_prob(x).round()",
    ],
)
def test_results_keep_the_subclass(code):
    assert trace(steppe, code)[1] == trace(torch, code)[1]


@pytest.mark.parametrize(
    "code",
    [
        "with Mode(): r = t.ones(2) + t.tensor([1, 2]); t.is_grad_enabled(); t.get_default_dtype()",
        "with Mode('outer'), Mode('inner'): r = x * p",
        "with Mode(), t._C.DisableTorchFunctionSubclass(): r = x * p",
        "with Mode(), t._C.DisableTorchFunction(): r = x * p",
        "with t._C.DisableTorchFunction(), t._C.DisableTorchFunctionSubclass(): r = x * p",
        "with Mode(): r = t.overrides.has_torch_function([p])",
        "try:\n with Mode(): p.view(3)\nexcept RuntimeError: r = p + p",
        "with Mode():\n try: p.view(3)\n except RuntimeError: r = p + p",
        "r = [t.overrides.has_torch_function([a]) for a in (p, x, u, 1, t.nn.Parameter(p))]",
        "r = [t.overrides.is_tensor_like(a) for a in (p, x, u, 1, t.nn.Parameter(p))]",
    ],
)
def test_modes_and_switches(code):
    assert trace(steppe, code, first_only=False) == trace(torch, code, first_only=False)


def test_func_is_the_public_object():
    class Echo:
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            return func

    @overrides.wrap_torch_function(lambda a, b: (b,))
    def mine(a, b):
        return "plain"

    p, echo = steppe.ones(1), Echo()
    functions = [steppe.add, steppe.Tensor.add, F.linear, nn.init.constant_, mine]
    assert all(function(p, echo) is function for function in functions)
    assert len(set(functions)) == len(functions)
    assert mine(echo, p) == "plain"
    assert overrides.handle_torch_function(len, [p, echo], 1, key=2) is len


def test_a_call_that_every_override_declines_is_an_error():
    class Other(steppe.Tensor):
        pass

    a, b = steppe.ones(1).as_subclass(Plain), steppe.ones(1).as_subclass(Other)
    with pytest.raises(TypeError, match=r"add: no implementation found.*Plain, Other"):
        steppe.add(a, b)
    with pytest.raises(TypeError, match="unsupported operand"):
        a + b
    with pytest.raises(TypeError, match="deleting"):
        del a[0]
    with pytest.raises(TypeError, match="subclass of Tensor"):
        a.as_subclass(int)
    with pytest.raises(RuntimeError, match="no mode"):
        Doubling().__exit__()


@pytest.mark.parametrize("t", [steppe, torch])
def test_the_tensors_of_the_other_library_are_refused(t):
    ours, theirs = t.ones(1), (torch if t is steppe else steppe).ones(1)
    for call in (t.add, t.Tensor.mul, t.nn.functional.linear, lambda a, b: a + b):
        with pytest.raises(TypeError):
            call(ours, theirs)


def test_a_tensor_like_class_works_before_any_subclass_exists():
    program = """
import steppe
class Echo:
    def __torch_function__(self, func, types, args=(), kwargs=None):
        return func.__name__
p, u = steppe.ones(2), Echo()
print(steppe.sin(u), steppe.cat([p, u]), p.view(1, u), steppe.add(p, p, out=u), p - u, u - p, p[u])
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.split() == "sin cat view add sub __rsub__ __getitem__".split()


def test_modes_and_switches_belong_to_one_thread():
    seen = []
    x = steppe.ones(3).as_subclass(Plain)
    thread = threading.Thread(target=lambda: seen.append(x.sum()))
    with Doubling(), steppe._C.DisableTorchFunctionSubclass():
        thread.start()
        thread.join()
        seen.append(x.sum())
    assert summary(steppe, seen) == [("Plain", 3), ("Tensor", 6)]


def test_as_subclass_shares_memory_strides_and_history():
    leaf = steppe.ones(1, 3, 1, 2).to(memory_format=steppe.channels_last).requires_grad_()
    x = leaf.as_subclass(Plain)
    assert (x.data_ptr(), x.stride()) == (leaf.data_ptr(), leaf.stride())
    (x * 3).sum().backward()
    assert leaf.grad.unique().tolist() == [3]
    assert steppe.tensor(2).as_subclass(Plain).item() == 2


def saved(x):
    file = io.BytesIO()
    steppe.save(x, file)
    return steppe.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("cls", [Plain, Twice])
@pytest.mark.parametrize(
    "twin", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), saved]
)
def test_copies_keep_the_class_and_the_attributes(cls, twin):
    x = steppe.Tensor._make_subclass(cls, steppe.arange(3.0), True)
    x.unit = "m"
    y = twin(x)
    assert (type(y), y.unit, y.tolist(), y.requires_grad) == (cls, "m", [0, 1, 2], True)


def test_a_parameter_of_a_subclass_trains():
    layer = nn.Linear(2, 1, bias=False)
    layer.weight = nn.Parameter(steppe.ones(1, 2).as_subclass(Plain))
    layer = saved(copy.deepcopy(layer)).double()
    optimizer = steppe.optim.SGD(layer.parameters(), lr=0.5)
    layer(steppe.ones(2).double()).backward()
    optimizer.step()
    assert isinstance(layer.weight, nn.Parameter)
    assert summary(steppe, layer.weight) == ("Plain", [[0.5, 0.5]])
    assert type(nn.Parameter(steppe.ones(1)) * 2) is steppe.Tensor


def results_of(function, *args):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "compile: the function runs eagerly")
        return {summary(steppe, function(*args)) for _ in range(4)}


def test_compiled_functions_follow_overrides():
    compiled = steppe.compile(lambda x: x.sum() + 1)
    p = steppe.ones(3)
    assert results_of(compiled, p) == {("Tensor", 4)}
    with Doubling():
        assert results_of(compiled, p) == {("Tensor", 7)}
    with steppe._C.DisableTorchFunctionSubclass():
        assert results_of(compiled, p.as_subclass(Twice)) == {("Tensor", 4)}
    assert results_of(compiled, p.as_subclass(Twice)) == {("Tensor", 7)}
    assert results_of(compiled, p.as_subclass(Plain)) == {("Plain", 4)}
    assert results_of(compiled, p) == {("Tensor", 4)}
    with pytest.raises(RuntimeError, match="calls a __torch_function__"):
        steppe.compile(lambda x: x.sum(), fullgraph=True)(p.as_subclass(Twice))


@pytest.mark.parametrize("change", ["parameter", "gradient", "class"])
def test_compiled_functions_notice_a_captured_subclass(change):
    layer = nn.Linear(1, 1)
    layer.weight = nn.Parameter(steppe.ones(1))
    layer.weight.grad = steppe.ones(1)
    compiled = steppe.compile(lambda: layer.weight.sum() + layer.weight.grad.sum())
    assert results_of(compiled) == {("Tensor", 2)}
    if change == "gradient":
        layer.weight.grad = steppe.ones(1).as_subclass(Twice)
    elif change == "class":
        layer.weight.__class__ = Twice
    else:
        layer._parameters["weight"] = steppe.Tensor._make_subclass(Twice, steppe.ones(1), True)
        layer.weight.grad = steppe.ones(1)
    assert results_of(compiled) == {("Tensor", 3)}


def test_a_function_gets_back_the_subclass_that_it_saved():
    class Scale(steppe.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(None, x, weight)
            return x * x.factor

        @staticmethod
        def backward(ctx, gradient):
            _, x, weight = ctx.saved_tensors
            assert (type(x), type(weight), x.requires_grad) == (Plain, nn.Parameter, True)
            return gradient * x.factor * weight.factor, None

    leaf, weight = steppe.ones(2, requires_grad=True), nn.Parameter(steppe.ones(1))
    x = leaf.as_subclass(Plain)
    x.factor, weight.factor = 3, 5
    loss = Scale.apply(x, weight).sum()
    del x
    loss.backward()
    assert leaf.grad.tolist() == [15, 15]


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_repeats_the_overrides(use_reentrant):
    from steppe.utils.checkpoint import checkpoint

    leaf = steppe.ones(2, requires_grad=True)
    loss = checkpoint(
        lambda x: x.sum().square(), leaf.as_subclass(Twice), use_reentrant=use_reentrant
    )
    loss.as_subclass(steppe.Tensor).backward()
    assert leaf.grad.tolist() == [16, 16]

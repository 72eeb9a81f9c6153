"""The table of names that packages only import, and the small modules beside it."""

import importlib
import importlib.util
import json
import pickle
import subprocess
import sys
from typing import Optional

import pytest
import torch

import steppe
from steppe._compat import placeholders
from steppe._compat.placeholders.table import MODULES

ROWS = [(module, name, row) for module, rows in MODULES.items() for name, row in rows.items()]


def found(kind):
    rows = [(module, name) for module, name, row in ROWS if row.kind == kind]
    assert rows
    return [(f"{m}.{name}", getattr(importlib.import_module(m), name)) for m, name in rows]


def output_of(code):
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def test_the_table_is_read_late_and_no_row_has_a_real_twin():
    """A process of its own, since a row that was used stays in its module."""
    is_read, clashes = output_of("""
import importlib, importlib.util, json, sys, steppe
is_read = "steppe._compat.placeholders.table" in sys.modules
from steppe._compat.placeholders import table
rows, table.MODULES = table.MODULES, dict.fromkeys(table.MODULES, {})
modules = {name: importlib.import_module(name) for name in rows}
print(json.dumps([is_read, [f"{m}.{n}" for m in rows for n in rows[m] if hasattr(modules[m], n)]]))
""")
    assert not is_read
    assert clashes == []


def test_what_raises_names_itself():
    for name, item in found("raises"):
        assert placeholders.raises(name)
        with pytest.raises(NotImplementedError if callable(item) else TypeError) as raised:
            item(1, key=2) if callable(item) else steppe.zeros(1, dtype=item)
        assert name.rpartition(".")[2] in str(raised.value)


def test_a_class_serves_everything_but_instances():
    for _, item in found("raises"):
        if isinstance(item, type):
            assert not isinstance(steppe.ones(1), item | int)
            assert item[int] is item
            assert pickle.loads(pickle.dumps(item)) is item
            with pytest.raises(NotImplementedError, match=item.__name__):
                type("Child", (item,), {"__init__": lambda self: None})()


def test_placements_have_instances_but_place_nothing():
    from steppe.distributed.tensor import Replicate, Shard, distribute_tensor

    assert Shard(-1).dim == -1
    assert len({Shard(0), Shard(dim=0), Shard(1), Replicate(), Replicate()}) == 3
    assert pickle.loads(pickle.dumps(Shard(1))) == Shard(1)
    with pytest.raises(NotImplementedError, match="distribute_tensor"):
        distribute_tensor(steppe.ones(2), None, [Shard(0)])


def test_the_other_rows_resolve_and_do_not_raise():
    for name, _ in found("answers") + found("does nothing"):
        assert not placeholders.raises(name)
    for _, item in found("does nothing"):
        item("anything", option=1)
    assert all(item is not None for _, item in found("works"))
    assert placeholders.raises("steppe.fx.proxy.Proxy")
    assert not placeholders.raises("steppe.library.custom_op")
    assert not placeholders.raises("steppe.ones")


@pytest.mark.parametrize("module", ["fx", "ops", "ops.aten", "cuda", "_C", "distributed.tensor"])
def test_no_module_answers_to_any_name(module):
    assert not hasattr(importlib.import_module(f"steppe.{module}"), "unheard_of")
    assert importlib.util.find_spec("steppe.fx.unheard_of") is None


def test_decorators_give_the_function_back():
    def function():
        pass

    jit = steppe.jit
    for decorate in [
        *(jit.script, jit.export, jit.unused, jit.script_if_tracing, jit.ignore),
        *(jit.ignore(), jit.ignore(drop=True), steppe.fx.wrap, steppe._dynamo.allow_in_graph),
        *(steppe.library.register_fake(len), steppe.onnx.symbolic_helper.parse_args("v", "i")),
    ]:
        assert decorate(function) is function
    with pytest.raises(NotImplementedError, match=r"jit\.save"):
        jit.save(jit.script(steppe.nn.ReLU()), "unwritten.pt")


@pytest.mark.parametrize("name", [name for name in MODULES["steppe"] if "float8" in name])
def test_float8_has_its_true_limits(name):
    ours, theirs = getattr(steppe, name), getattr(torch, name)
    for field in ("bits", "min", "max", "eps", "tiny", "smallest_normal", "dtype"):
        assert getattr(steppe.finfo(ours), field) == getattr(torch.finfo(theirs), field), field
    for field in ("itemsize", "is_floating_point", "is_signed", "is_complex"):
        assert getattr(ours, field) == getattr(theirs, field), field
    assert pickle.loads(pickle.dumps(ours)) is ours


def test_jit_isinstance_looks_inside_containers():
    def answers(t):
        x = t.ones(1)
        values = [x, None, [x], [1], (x, 1), (x,), {"a": x}, {"a": 1}]
        kinds = [t.Tensor, list[t.Tensor], tuple[t.Tensor, int], dict[str, t.Tensor]]
        kinds += [Optional[t.Tensor], (int, list[int])]  # noqa: UP045
        return [t.jit.isinstance(value, kind) for value in values for kind in kinds]

    assert answers(steppe) == answers(torch)


def test_no_library_is_loaded(tmp_path):
    with pytest.raises(OSError, match="built for PyTorch"):
        steppe.ops.load_library(tmp_path / "extension.so")


def test_a_custom_op_has_its_own_gradient():
    @steppe.library.custom_op("placeholder_tests::scale", mutates_args=())
    def scale(x: steppe.Tensor, by: float = 2.0, *, shift: float = 0.0) -> steppe.Tensor:
        return steppe.from_numpy(x.detach().numpy() * by + shift)

    x = steppe.arange(3.0, requires_grad=True)
    with pytest.raises(RuntimeError, match="register_autograd"):
        scale(x).sum().backward()

    def setup_context(ctx, inputs, keyword_only_inputs, output):
        ctx.factor = inputs[1] + keyword_only_inputs["shift"]

    steppe.library.register_autograd(
        "placeholder_tests::scale",
        lambda ctx, gradient: (gradient * ctx.factor, None),
        setup_context=setup_context,
    )
    y = scale(x, by=3.0) + steppe.ops.placeholder_tests.scale.default(x, 4.0, shift=1.0)
    y.sum().backward()
    assert y.tolist() == [1, 8, 15]
    assert x.grad.tolist() == [8, 8, 8]
    assert scale(x.detach()).tolist() == [0, 2, 4]


def test_a_library_defines_operators_but_overrides_none():
    library = steppe.library.Library("older_tests", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    with pytest.raises(NotImplementedError, match="no kernel for cpu"):
        steppe.ops.older_tests.twice(steppe.ones(1))
    library.impl("twice", lambda x: 2 * x, "CompositeImplicitAutograd")
    x = steppe.ones(1, requires_grad=True)
    steppe.ops.older_tests.twice(x).backward()
    assert x.grad.item() == 2
    with pytest.raises(NotImplementedError, match="cannot register"):
        steppe.library.Library("aten", "IMPL").impl("mm", steppe.add, "CPU")


@pytest.mark.parametrize("mutates_args", [("xs",), "unknown"])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_backward_refuses_what_a_custom_op_overwrote(mutates_args, shape):
    @steppe.library.custom_op("placeholder_tests::overwrite", mutates_args=mutates_args)
    def overwrite(xs: list[steppe.Tensor]) -> None:
        xs[0].numpy()[...] = 9

    x = steppe.ones(shape)
    loss = (steppe.ones(shape, requires_grad=True) * x).sum()
    overwrite([x])
    assert (x == 9).all()
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.parametrize(
    "register",
    [
        lambda op, fake: op.register_fake(fake),
        lambda op, fake: steppe.library.register_fake("placeholder_tests::twice")(fake),
        lambda op, fake: steppe.library.Library("placeholder_tests", "IMPL").impl(
            "twice", fake, "Meta"
        ),
    ],
)
def test_a_fake_kernel_serves_the_meta_device(register):
    @steppe.library.custom_op("placeholder_tests::twice", mutates_args=())
    def twice(x: steppe.Tensor) -> steppe.Tensor:
        return steppe.from_numpy(x.numpy().repeat(2))

    register(twice, lambda x: x.new_empty(2 * len(x)))
    assert twice(steppe.ones(3, device="meta")).shape == (6,)
    assert twice(steppe.ones(1)).tolist() == [1, 1]


def test_a_scripted_module_has_the_values_of_its_attributes():
    layer = steppe.nn.ReLU()
    layer.inplace = steppe.jit.Attribute(False, bool)
    x = -steppe.ones(1)
    assert steppe.jit.script(steppe.nn.Sequential(layer))(x).item() == 0
    assert x.item() == -1


def test_attributes_reach_a_disabled_module():
    layer = steppe.nn.Linear(1, 1)
    disabled = steppe.compiler.disable(layer)
    disabled.weight = steppe.nn.Parameter(steppe.full((1, 1), 3.0))
    disabled.bias = None
    assert disabled(steppe.ones(1)).item() == 3
    assert not disabled.eval().training
    assert not layer.training
    assert list(disabled.state_dict()) == ["_orig_mod.weight"]

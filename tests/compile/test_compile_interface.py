"""What programs and packages that were written for `torch.compile` ask of it."""

import copy
import inspect
import pickle

import pytest
import torch

import steppe
from steppe import compiler, nn
from support.compiling import CALLS, counts_of


def test_every_argument_of_pytorchs_is_taken():
    ours, theirs = (inspect.signature(t.compile).parameters for t in (steppe, torch))
    assert list(ours) == list(theirs)
    for backend in compiler.list_backends():
        run = steppe.compile(backend=backend, options={"max_autotune": True})(lambda x: x + 1)
        assert [run(steppe.ones(())).item() for _ in range(CALLS)] == [2] * CALLS
        assert counts_of(run).replays


def test_a_backend_that_could_change_the_result_is_refused():
    with pytest.raises(NotImplementedError, match="backend"):
        steppe.compile(abs, backend=lambda graph, inputs: graph)
    with pytest.raises(RuntimeError, match="'inducter'"):
        steppe.compile(abs, backend="inducter")
    with pytest.raises(RuntimeError, match="either mode or options"):
        steppe.compile(abs, mode="default", options={})


def test_a_module_compiles_in_place():
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), steppe.randn(2, 3)
    model.compile()
    model.compile(backend="inductor", fullgraph=True)
    assert list(model.state_dict()) == ["0.weight", "0.bias"]
    for _ in range(CALLS):
        model[0].weight.data.add_(0.1)
        steppe.testing.assert_close(model(x), model.forward(x))
    assert counts_of(model._call_impl).replays
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        twin[0].weight.data.zero_()
        steppe.testing.assert_close(twin(x), model[0].bias.tanh().expand(2, 3))


def test_a_compiled_module_can_be_wrapped_and_given_another_original():
    first, second, x = nn.Linear(2, 2), nn.Linear(2, 2), steppe.ones(2)
    compiled = steppe.compile(first)
    assert isinstance(compiled, steppe._dynamo.OptimizedModule)
    assert not isinstance(first, steppe._dynamo.eval_frame.OptimizedModule)
    inner = compiled.forward
    compiled.forward = lambda x: 2 * inner(x)
    compiled._orig_mod = first
    steppe.testing.assert_close(compiled(x), 2 * first(x))
    compiled._orig_mod = second
    steppe.testing.assert_close(compiled(x), second(x))
    assert list(compiled.state_dict()) == ["_orig_mod.weight", "_orig_mod.bias"]


def test_is_compiling_lets_code_skip_what_would_spoil_a_plan():
    def checked(x):
        if not compiler.is_compiling() and x.isnan().any():
            raise ValueError("NaN")
        steppe._assert_async((x < 5).all(), "too large")
        return x + 1

    run = steppe.compile(checked, fullgraph=True)
    assert [run(steppe.ones(())).item() for _ in range(CALLS)] == [2] * CALLS
    assert counts_of(run).replays
    with pytest.raises(ValueError, match="NaN"):
        checked(steppe.tensor(steppe.nan))
    with pytest.raises(RuntimeError, match="too large"):
        run(steppe.tensor(7.0))


class Noisy(nn.Module):
    def forward(self, x):
        print(compiler.is_compiling())
        return x + 1


@pytest.mark.parametrize(
    "disabled",
    [
        lambda: compiler.disable(Noisy().forward),
        lambda: compiler.disable(recursive=False)(Noisy()),
        lambda: compiler.disable(type("Marked", (Noisy,), {}))(),
    ],
    ids=["function", "module", "class"],
)
def test_what_is_disabled_runs_in_every_call(disabled, capsys):
    inner = disabled()
    run = steppe.compile(lambda x: 2 * inner(x))
    with pytest.warns(RuntimeWarning, match=r"compiler\.disable"):
        assert [run(steppe.ones(())).item() for _ in range(CALLS)] == [4] * CALLS
    assert capsys.readouterr().out == "False\n" * CALLS

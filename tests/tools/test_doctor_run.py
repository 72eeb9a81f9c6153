"""The doctor on programs with a planted cause. A model of a machine stands in for the clock."""

import copy
import inspect
import itertools
import json
import pickle
import re
import subprocess
import sys
import textwrap

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import checkpoint

import steppe
from steppe.doctor._watch import Watch

both = pytest.mark.parametrize("t", [torch, steppe], ids=["PyTorch", "steppe"])
OVERHEAD = 1e-3


def machine(slowdown=lambda call, trial: 1, noise=(1,)):
    """A timer in which a call costs an overhead, and time for each element."""

    def timer(trial):
        with trial.running():
            trial.prepare()()
        seconds = sum(
            (OVERHEAD + 1e-4 * call.tensors()[0].numel()) * slowdown(call, trial)
            for call in trial.calls
        )
        factors = itertools.cycle(noise)
        return lambda: seconds * next(factors)

    return timer


def diagnose(program, *how, **options):
    with Watch("a test", False, machine(*how, **options)) as watch:
        program()
    return watch.report.findings


@pytest.fixture(autouse=True)
def _two_threads():
    before = {t: t.get_num_threads() for t in (torch, steppe)}
    for t in before:
        t.set_num_threads(2)
    yield
    for t, count in before.items():
        assert t.get_num_threads() == 2
        t.set_num_threads(count)


def cnn(t, weight_scale=1.0, pool=(8, 8)):
    conv, x = t.nn.Conv2d(4, 4, 3, padding=1), t.randn(2, 4, 8, 8)
    conv.weight.data[:2] *= weight_scale

    def program():
        for _ in range(3):
            maps = t.nn.functional.relu(conv(x), inplace=True)
            t.nn.functional.avg_pool2d(maps, pool).sum().backward()

    return program


def has_subnormals(call):
    return any(((x != 0) & (x.abs() < 1e-38)).any() for x in call.tensors())


def slow_conv(condition):
    return lambda call, trial: 40 if call.op.name == "conv2d" and condition(call, trial) else 1


@both
def test_a_healthy_program_has_no_finding(t):
    assert diagnose(cnn(t)) == []
    assert diagnose(cnn(t, weight_scale=1e-39)) == []  # where they cost nothing


@both
def test_subnormal_weights(t):
    program = cnn(t, weight_scale=1e-39)
    (finding,) = diagnose(program, slow_conv(lambda call, _: has_subnormals(call)))
    line = inspect.getsourcelines(program)[1] + 2
    assert (finding.cause, finding.where) == ("subnormal", f"{__file__}:{line}")
    assert (
        finding.gain == pytest.approx(40) and "(2, 4, 8, 8), float32 (4, 4, 3, 3)" in finding.shapes
    )
    assert "72 subnormal" in finding.detail and "forward and backward" in finding.detail
    assert "set_flush_denormal" in finding.fix


@both
def test_values_that_become_subnormal_late(t):
    x = t.ones(2, 4, 8, 8)

    def decaying():
        for step in range(20):
            t.nn.functional.conv2d(x, t.full((1, 4, 3, 3), 1.0 if step < 12 else 1e-40))

    (finding,) = diagnose(decaying, slow_conv(lambda call, _: has_subnormals(call)))
    assert finding.cause == "subnormal"


def stack(t, spoiled, count=7):
    model = t.nn.Sequential(*(t.nn.Conv2d(4, 4, 3, padding=1) for _ in range(count)))
    for index in spoiled:
        model[index].weight.data[:2] = 1e-39
    return model


@both
@pytest.mark.parametrize("spoiled", [(0,), (2,), (2, 4)])
def test_the_slow_one_of_like_layers_is_named_before_any_kernel(t, spoiled):
    def slowdown(call, trial):
        return (1.6 if call.library is torch else 1) * (40 if has_subnormals(call) else 1)

    model, x = stack(t, spoiled), t.randn(2, 4, 8, 8)
    with Watch("a test", False, machine(slowdown), clock=lambda: 0) as watch:
        for _ in range(3):
            model(x)
    (finding,) = watch.report.findings
    assert (finding.cause, finding.gain) == ("subnormal", pytest.approx(40))
    assert finding.layers == tuple(f"Sequential.{index}" for index in spoiled)
    assert f"conv2d in {finding.layers[0]}" in finding.detail
    gain = watch.report.figures["gain"]
    assert 0.999 < gain / ((7 + 39 * len(spoiled)) / 7) < 1.601
    assert f"{gain:.1f}x faster in all" in watch.report.notes[1]


@both
def test_a_layer_that_is_slow_for_no_known_cause_is_named(t):
    model = stack(t, ())
    model[4].weight.data[0] = 1e30
    slowdown = slow_conv(lambda call, _: call.args[1].max() > 1e20)
    (finding,) = diagnose(lambda: model(t.randn(2, 4, 8, 8)), slowdown)
    assert (finding.cause, finding.layers, finding.gain) == ("values", ("Sequential.4",), None)
    assert "40.0x as long" in finding.detail


@both
def test_layers_with_other_options_may_cost_more(t):
    model = stack(t, ())
    model[4].padding = model[4].dilation = (2, 2)
    slowdown = slow_conv(lambda call, _: (2, 2) in call.args[3:])
    assert diagnose(lambda: model(t.randn(2, 4, 8, 8)), slowdown) == []


@both
def test_a_rare_slow_call_is_sampled_by_its_time(t):
    x, now = t.ones(2, 4, 8, 8), [0, 1]

    def clock():
        now[0] += now[1]
        return now[0]

    slowdown = slow_conv(lambda call, _: has_subnormals(call))
    with Watch("a test", False, machine(slowdown), clock) as watch:
        for step in range(20):
            now[1] = 40 if step == 10 else 1
            t.nn.functional.conv2d(x, t.full((1, 4, 3, 3), 1e-40 if step == 10 else 1.0))
    assert [finding.cause for finding in watch.report.findings] == ["subnormal"]
    assert watch.report.figures["gain"] == pytest.approx(59 / 20)


def test_a_costly_layer_takes_the_room_of_cheap_samples(monkeypatch):
    monkeypatch.setattr("steppe.doctor._profile._MOST_KEPT_BYTES", 6000)
    ticks = itertools.accumulate(itertools.cycle([0, 1] * 6 + [0, 40]))
    model, slowdown = stack(steppe, [6]), slow_conv(lambda call, _: has_subnormals(call))
    with Watch("a test", False, machine(slowdown), lambda: next(ticks) / 1000) as watch:
        model(steppe.randn(2, 4, 8, 8))
    assert watch.report.findings[0].layers == ("Sequential.6",)


def test_many_layers_on_one_line_give_one_finding():
    model = stack(torch, (), count=60)
    model.append(torch.nn.Conv2d(4, 4, 2)).append(torch.nn.Conv2d(4, 4, 1))

    def slowdown(call, trial):
        if call.library is steppe or call.op.name != "conv2d":
            return 1
        return 3 if call.args[1].shape[-1] == 3 else 30

    (finding,) = diagnose(lambda: model(torch.randn(2, 4, 8, 8).requires_grad_()), slowdown)
    assert finding.cause == "kernel" and len(finding.layers) == 62 and 3 < finding.gain < 30


@both
def test_a_slow_layout(t):
    (finding,) = diagnose(cnn(t), slow_conv(lambda call, _: call.args[0].is_contiguous()))
    assert finding.cause == "layout" and "channels_last" in finding.fix


@both
def test_a_global_pool(t):
    def slowdown(call, trial):
        return 30 if call.op.name == "avg_pool2d" else 1

    (finding,) = diagnose(cnn(t), slowdown)
    assert finding.cause == "global_pool" and "x.mean((-2, -1), keepdim=True)" in finding.fix
    assert diagnose(cnn(t, pool=(7, 7)), slowdown) == []  # one window, but not the whole map


@both
def test_threads(t):
    (finding,) = diagnose(cnn(t), slow_conv(lambda _, trial: trial.threads != 1))
    assert finding.cause == "threads"


@pytest.mark.parametrize(
    ("source", "advice"),
    [("torch.ones", ["steppe run job.py"]), ("torch.absent", ["steppe check job.py"]), ("(", [])],
)
def test_steppe_run_is_advised_only_where_the_check_passes(source, advice, tmp_path):
    (tmp_path / "job.py").write_text(f"import torch\n{source}")
    causes = set()
    for program, is_slow in [
        (cnn(torch), lambda call, _: call.library is torch),
        (cnn(torch, weight_scale=1e-39), lambda call, _: has_subnormals(call)),
        (lambda: [torch.ones(2).exp() for _ in range(600)], lambda *_: False),
    ]:
        timer = machine(slow_conv(is_slow))
        with Watch("a test", False, timer, scripts=[tmp_path / "job.py"]) as watch:
            program()
        (finding,) = watch.report.findings
        assert re.findall(r"steppe (?:run|check) \S+", finding.fix) == advice
        causes.add(finding.cause)
    assert causes == {"kernel", "subnormal", "overhead"}


def test_a_slow_kernel():
    (finding,) = diagnose(cnn(torch), slow_conv(lambda call, _: call.library is torch))
    assert finding.cause == "kernel" and 'backend="steppe"' in finding.fix


def test_a_slow_backward_pass():
    def slowdown(call, trial):
        return 40 if call.op.name == "prelu" and call.wanted and call.library is torch else 1

    x, slope = torch.randn(4, 99), torch.ones(1, requires_grad=True)
    assert diagnose(lambda: torch.nn.functional.prelu(x, slope), slowdown) == []
    (finding,) = diagnose(lambda: torch.nn.functional.prelu(x, slope).sum().backward(), slowdown)
    assert finding.cause == "kernel"


def test_a_gain_within_the_noise_is_not_reported():
    def slowdown(call, trial):
        return 1.5 if call.library is torch else 1

    assert diagnose(cnn(torch), slowdown)
    assert diagnose(cnn(torch), slowdown, noise=(1, 1, 2)) == []


def small_ops(t, device="cpu"):
    x = t.ones(2, 2, device=device)

    def program():
        for _ in range(300):
            (x.transpose(0, 1) * 2).tanh()

    return program


@both
def test_overhead(t):
    def slowdown(call, trial):
        return 1 if call.library is t and not trial.compiled else 0.1

    (finding,) = diagnose(small_ops(t), slowdown)
    assert finding.cause == "overhead" and finding.gain == pytest.approx(10)
    assert "300 views, such as transpose, are not the cause" in finding.detail
    (unmeasured,) = diagnose(small_ops(t))
    assert unmeasured.gain is None


@pytest.mark.skipif(not steppe.cuda.is_available(), reason="needs CUDA")
def test_gpu_launches():
    program = small_ops(steppe, "cuda")
    (finding,) = diagnose(program, lambda call, _: 5 if call.tensors()[0].is_cuda else 1)
    assert finding.cause == "launches" and finding.gain == pytest.approx(5)


@both
def test_results_and_random_state_are_as_without_the_doctor(t):
    def train(watch):
        t.manual_seed(0)
        nn = t.nn
        layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(True), nn.Dropout(), nn.Flatten()
        model = nn.Sequential(*layers, nn.Linear(48, 2))
        optimizer = t.optim.Adam(model.parameters())
        with watch:
            for _ in range(3):
                optimizer.zero_grad()
                (1 - model(t.randn(4, 2, 6, 6))[:, 0] ** 2).mean().backward()
                optimizer.step()
        state = [*model.state_dict().values(), *(p.grad for p in model.parameters()), t.rand(3)]
        return [tensor.tolist() for tensor in state]

    functions = dict(vars(steppe.Tensor)), dict(vars(steppe.nn.functional))
    assert train(Watch("a test", False, machine())) == train(t.enable_grad())
    assert functions == (vars(steppe.Tensor), vars(steppe.nn.functional))


def padded_transformer():
    layer = torch.nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
    encoder, padding = torch.nn.TransformerEncoder(layer, 1).eval(), torch.tensor([[False, True]])
    with torch.no_grad():
        return encoder(torch.randn(1, 2, 4), src_key_padding_mask=padding).tolist()


def selective_checkpoint():
    def contexts():
        return checkpoint.create_selective_checkpoint_contexts(lambda *_, **__: True)

    def layers(x):
        return (x * 2).clone().sin().clone().cos()

    x = torch.randn(3, requires_grad=True)
    checkpoint.checkpoint(layers, x, use_reentrant=False, context_fn=contexts).sum().backward()
    return x.grad.tolist()


def traced_graph():
    return make_fx(lambda x: x.sin())(torch.ones(2)).code


def op_in_a_class():
    class Layer(steppe.nn.Module):
        activation = steppe.tanh

    return Layer().activation(steppe.ones(1)).tolist()


def pickled_ops():
    ops = [steppe.tanh, steppe.nn.functional.gelu, steppe.nn.functional.relu]
    return pickle.dumps(ops), copy.deepcopy(ops) == ops


def inner_watch():
    with Watch("the inner", False, machine()) as watch:
        torch.ones(2).exp(), steppe.ones(2).sin()
    return sorted(call["op"] for call in watch.report.figures["calls"])


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize(
    "program",
    [
        padded_transformer,
        selective_checkpoint,
        traced_graph,
        op_in_a_class,
        pickled_ops,
        inner_watch,
    ],
)
def test_watching_changes_nothing(program):
    torch.manual_seed(0)
    want = program()
    torch.manual_seed(0)
    with Watch("a test", False, machine()):
        assert program() == want
    assert "__call__" not in vars(torch.nn.TransformerEncoder)


def test_ops_can_be_pickled_across_a_watch():
    before = steppe.tanh
    with Watch("a test", False, machine()):
        during, pickled = steppe.tanh, pickle.dumps(before)
    assert pickle.loads(pickled) is pickle.loads(pickle.dumps(during)) is before


def test_a_mode_that_the_program_leaves_on_stays():
    with Watch("a test", False, machine()):
        torch.overrides._push_mode(mode := torch.overrides.BaseTorchFunctionMode())
    assert torch.overrides._pop_mode() is mode and not torch._C._len_torch_function_stack()


def test_calls_under_autocast_are_not_run_again_without_it():
    program = torch.autocast("cpu")(cnn(torch))
    assert diagnose(program, slow_conv(lambda call, _: call.library is torch)) == []


def test_compiled_functions_still_compile():
    model = steppe.nn.Conv1d(2, 2, 1)
    compiled = steppe.compile(lambda x: (model(x) + 1).relu(), fullgraph=True)
    traced = torch.compile(lambda x: (x + 1).relu(), backend="eager", fullgraph=True)
    diagnose(lambda: [(compiled(steppe.ones(2, 3)), traced(torch.ones(2))) for _ in range(4)])
    assert ", 2 replays" in compiled.explain()


def test_unusual_tensors_and_errors_pass_through():
    def program():
        (torch.eye(3).to_sparse() * 2).to_dense()
        torch.vmap(torch.sin)(torch.ones(2, 3))
        torch.ones(3, device="meta").exp()
        with torch.inference_mode():
            torch.ones(2, 3).exp().add_(1)
        torch.ones(2) + torch.ones(3)

    with pytest.raises(RuntimeError, match="must match"):
        diagnose(program)
    assert diagnose(lambda: None) == []


@pytest.mark.parametrize(
    ("library", "ending", "status"),
    [("torch", "sys.exit(7)", 7), ("steppe", "1 / 0", 1), ("steppe", "", 0)],
)
def test_the_command_keeps_the_output_and_the_status(library, ending, status, tmp_path):
    lines = [f"import os, sys, {library} as t", "print(sys.argv[1:], t.ones(3).exp().numel())"]
    (tmp_path / "script.py").write_text("\n".join([*lines, "os.chdir('/')", ending]))

    def run(*options):
        command = [sys.executable, "-m", "steppe", "doctor", "run", *options, "script.py", "--json"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    plain = run("--html", "page.html")
    assert (plain.returncode, plain.stdout) == (status, "['--json'] 3\n")
    assert "Diagnosis of script.py" in plain.stderr
    assert "exp, script.py:2" in (tmp_path / "page.html").read_text()
    if library == "steppe":
        assert [call["op"] for call in json.loads(run("--json").stdout)["calls"]] == ["exp"]


SCRIPTS = {
    "its surroundings": """
        import sys
        print(sys.argv, sys.path, __file__, __package__, __spec__, __builtins__)
    """,
    "its classes after its end": """
        import atexit, pickle
        class Model: ...
        atexit.register(lambda: print(pickle.dumps(Model())))
    """,
    "its own streams": """
        import sys
        sys.stdout.close()
        sys.stdout = sys.stderr = open("log", "w")
    """,
    "its hook for errors": """
        import sys
        sys.excepthook = lambda kind, error, frames: print(kind, frames.tb_lineno)
        1 / 0
    """,
    "a fork": """
        import os, sys
        os.wait() if os.fork() else sys.exit()
    """,
    "its number of threads": """
        import os
        os.environ["OMP_NUM_THREADS"] = "1"
        import torch
        print(torch.get_num_threads())
    """,
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_runs_as_under_python_and_gives_one_report(name, tmp_path):
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPTS[name]))

    def run(*launcher):
        command = [sys.executable, *launcher, "script.py", "--", "-h", "--"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    plain, watched = run(), run("-m", "steppe", "doctor", "run", "--json")
    assert (watched.returncode, watched.stderr) == (plain.returncode, plain.stdout)
    assert json.loads(watched.stdout)["findings"] == []

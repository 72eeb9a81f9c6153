"""`steppe.profiler`, and the kernels that `explain` lists."""

import gzip
import itertools
import json
import os
import re
import subprocess
import sys
import threading

import pytest
import torch

import steppe
from steppe import nn, profiler
from steppe.profiler import ProfilerActivity, profile, record_function


def names(events):
    return [event.name for event in events]


def totals(finished):
    return {each.key: each for each in finished.key_averages()}


def test_ops_hold_their_kernels_and_a_backward_pass_holds_its_nodes():
    x, weight = steppe.ones(4, 8), steppe.ones(3, 8, requires_grad=True)
    with profile(record_shapes=True, with_flops=True) as finished, record_function("step"):
        y = nn.functional.linear(x, weight)
        (y * 2)[1:].sum().backward()
    step = finished.events()[0]
    assert step.is_user_annotation and step.cpu_parent is None
    linear, mul, _, _, backward = step.cpu_children
    assert names(step.cpu_children) == [
        f"aten::{name}" for name in ("linear", "mul", "index", "sum", "backward")
    ]
    assert (linear.input_shapes, mul.input_shapes) == ([[4, 8], [3, 8]], [[4, 3], []])
    assert [(e.name, e.flops) for e in linear.cpu_children] == [("steppe::matmul", 2 * 4 * 8 * 3)]
    assert names(backward.cpu_children)[-2:] == [y.grad_fn.name(), "AccumulateGrad"]
    for event in finished.events()[1:]:
        outer, inner = event.cpu_parent.time_range, event.time_range
        assert outer.start <= inner.start <= inner.end <= outer.end
    assert finished.key_averages().self_cpu_time_total == pytest.approx(step.cpu_time_total)


def test_memory_is_counted_as_in_pytorch():
    def counts(t):
        older = t.ones(5000)
        with t.profiler.profile(profile_memory=True) as finished:
            with t.profiler.record_function("keeps"):
                kept = [t.empty(10_000), t.empty(100)]
                t.empty(20_000)
            with t.profiler.record_function("frees"):
                del kept[0], older
        found = totals(finished)
        return [found[name].cpu_memory_usage for name in ("keeps", "frees", "aten::empty")]

    assert counts(steppe) == counts(torch) == [40_400, -40_000, 120_400]


@pytest.mark.filterwarnings("ignore:Profiler won't be using warmup")
def test_schedules_are_pytorchs():
    keys = "wait", "warmup", "active", "repeat", "skip_first", "skip_first_wait"
    for values in itertools.product((0, 2), (0, 1), (1, 3), (0, 2), (0, 3), (0, 1)):
        ours, theirs = (t.profiler.schedule(**dict(zip(keys, values))) for t in (steppe, torch))
        assert [ours(i).name for i in range(20)] == [theirs(i).name for i in range(20)], values


@pytest.mark.parametrize(("accumulates", "counts"), [(False, [2, 2, 1]), (True, [2, 4, 5])])
def test_each_cycle_is_handed_over(accumulates, counts):
    seen = []

    def ready(finished):
        seen.append(totals(finished)["ProfilerStep*"].count)
        assert totals(finished)["aten::ones"].count == seen[-1]

    steps = profiler.schedule(wait=1, warmup=1, active=2)
    with profile(schedule=steps, on_trace_ready=ready, acc_events=accumulates) as running:
        for _ in range(10):
            steppe.ones(1)
            running.step()
        steppe.ones(1)
    assert seen == counts


def test_the_table_has_pytorchs_columns():
    def table(t):
        with t.profiler.profile(record_shapes=True, profile_memory=True) as finished:
            for size in (1, 2, 2):
                t.ones(size).exp()
        return finished.key_averages(group_by_input_shape=True).table("count", 2).splitlines()

    ours, theirs = table(steppe), table(torch)
    assert len(ours) == len(theirs) and ours[-1].startswith("Self CPU time total: ")
    assert re.split(r"\s{2,}", ours[1].strip()) == re.split(r"\s{2,}", theirs[1].strip())
    assert len({len(line) for line in ours[:-1]}) == 1


@pytest.mark.parametrize("use_gzip", [False, True])
def test_the_trace_is_chromes(tmp_path, use_gzip):
    handler = profiler.tensorboard_trace_handler(tmp_path / "logs", "worker", use_gzip)
    with profile(on_trace_ready=handler, record_shapes=True, profile_memory=True) as running:
        running.add_metadata_json("sizes", "[1, 2]")
        record_function('a "name"')(steppe.exp)(steppe.ones(3))
    (path,) = (tmp_path / "logs").glob("worker.*.pt.trace.json*")
    trace = json.loads(gzip.decompress(path.read_bytes()) if use_gzip else path.read_bytes())
    entries = {entry["name"]: entry for entry in trace["traceEvents"]}
    assert trace["sizes"] == [1, 2] and entries['a "name"']["cat"] == "user_annotation"
    exp = entries["aten::exp"]
    assert (exp["ph"], exp["pid"], exp["args"]) == ("X", os.getpid(), {"Input Dims": [[3]]})
    assert entries["[memory]"]["args"]["Total Allocated"] == 0


def test_spans_may_fail_overlap_and_outlast_a_profile():
    before, first, second = map(record_function, ("before", "first", "second"))
    before.__enter__()
    with profile() as finished:
        with pytest.raises(RuntimeError):
            steppe.ones(2) + steppe.ones(3)
        first.__enter__()
        second.__enter__()
        before.__exit__()
        first.__exit__()
    with steppe.autograd.profiler.profile() as later, record_function("later"):
        second.__exit__()
        steppe.empty(1)
    roots = [event.name for event in finished.events() if event.cpu_parent is None]
    assert roots == ["aten::ones", "aten::ones", "aten::add", "first"]
    assert all(event.cpu_time_total >= 0 for event in finished.events())
    assert names(later.function_events[0].cpu_children) == ["aten::empty"]


def test_each_thread_has_its_own_profile():
    found = []

    def other():
        steppe.ones(1)
        with profile() as finished:
            steppe.empty(1)
        found.extend(finished.events())

    with profile() as finished:
        thread = threading.Thread(target=other)
        thread.start()
        thread.join()
    assert (names(finished.events()), names(found)) == ([], ["aten::empty"])


def test_a_profile_times_a_plans_kernels_and_repeats_nothing():
    count, weight = steppe.zeros(()), steppe.ones(8, 3, 3, 3, requires_grad=True)

    @steppe.compile(fullgraph=True)
    def step(x):
        with steppe.profiler.record_function("inside"):
            count.add_(1)
            return nn.functional.conv2d(x, weight).sum()

    for _ in range(3):
        step(steppe.ones(1, 3, 9, 9)).backward()
    assert "conv_forward" not in step.explain()
    assert "not timed" in step.explain(kernels=True)
    for replays in (3, 2):
        with profile() as finished:
            for _ in range(replays):
                step(steppe.ones(1, 3, 9, 9)).backward()
    text = step.explain(kernels=True)
    assert count.item() == 8 and text.startswith("1 plans, 2 recordings, 6 replays")
    assert text.count("timed in 2 replays") == 2
    assert re.search(r"\d  conv_forward \(1, 3, 9, 9\), \(8, 3, 3, 3\).* -> \(1, 8, 7, 7\)", text)
    for name in ("conv_forward", "conv_backward_weight"):
        kernel = totals(finished)[f"steppe::{name}"]
        assert (kernel.count, kernel.cpu_parent.name) == (2, "steppe::replay")


def test_misuse_is_refused():
    for make in (profile, steppe.autograd.profiler.profile):
        with pytest.raises(NotImplementedError, match="with_stack"):
            make(with_stack=True)
    with pytest.raises(TypeError, match="ProfilerActivity"):
        profile(activities=["cpu"])
    with pytest.warns(UserWarning, match="XPU"), pytest.raises(ValueError, match="CPU"):
        profile(activities=[ProfilerActivity.XPU])
    with pytest.raises(ValueError, match="active=0"):
        profiler.schedule(wait=1, warmup=1, active=0)
    with profile() as running:
        with pytest.raises(RuntimeError, match="already being profiled"):
            profile().start()
        with pytest.raises(RuntimeError, match="after the profile stops"):
            running.events()
    with pytest.raises(RuntimeError, match="not been started"):
        running.stop()
    with pytest.raises(ValueError, match="sort_by"):
        running.key_averages().table(sort_by="time")


def test_it_is_pytorchs_profiler_under_steppe_run(tmp_path):
    (tmp_path / "script.py").write_text(
        "import torch\n"
        "with torch.autograd.profiler.profile() as old: torch.ones(2) + 1\n"
        "from torch.profiler import ProfilerActivity, profile\n"
        "with profile(activities=[ProfilerActivity.CPU]) as new: torch.ones(2) + 1\n"
        "for each in old, new: print(each.key_averages().table(sort_by='self_cpu_time_total'))\n"
    )
    argv = [sys.executable, "-m", "steppe", "run", tmp_path / "script.py"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.stdout.count("steppe::add"), done.stderr) == (2, "")

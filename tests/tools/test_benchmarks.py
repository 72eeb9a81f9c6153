"""The benchmarks' own logic. Nothing here depends on a real time."""

import itertools
import math

import pytest
import torch

import steppe
from benchmarks.peers import libraries, networks, report
from benchmarks.peers.cases import CASES
from benchmarks.sweep import cases, families
from benchmarks.sweep.measure import find_fault
from ops import normal, sample
from support.harness import inputs_of


def run(ours, pytorch, cpu="one"):
    machine = {"cpu": cpu, "threads": 2, "simd": "avx2"}
    return {"machine": machine, "cases": {"log_prob": {"steppe": ours, "PyTorch": pytorch}}}


@pytest.mark.parametrize(
    ("new", "regressed"),
    [
        (run(2e-6, 10e-6), True),
        (run(1.1e-6, 10e-6), False),
        (run(2e-6, 20e-6), False),  # a busy machine
        (run(1e-6, 5e-6), False),  # a faster PyTorch
        (run(1e-6, 5e-6, cpu="faster"), True),
    ],
)
def test_regressions_are_named(new, regressed):
    found = report.regressions(run(1e-6, 10e-6), new)
    assert [line.split(":")[0] for line in found] == ["log_prob, steppe"] * regressed


def test_the_report_shows_losses_and_keeps_cases_whole():
    first, second = CASES[0].name, CASES[1].name
    won, lost = {"steppe": 0.001, "PyTorch": 0.003}, {"steppe.compile": 0.004, "OpenVINO": 0.002}
    old = {"machine": {"versions": {}}, "cases": {first: won, second: won}}
    new = {"machine": {"versions": {}}, "cases": {first: lost}, "megabytes": {first: lost}}
    times, memory = report.tables(report.merged(old, new))
    assert times.splitlines()[2:] == [
        f"| {first} |  | 4 |  | **2** | 0.50x |",
        f"| {second} | **1** |  | 3 |  | 3.00x |",
    ]
    assert len(memory.splitlines()) == 3


@pytest.mark.parametrize(
    ("network", "parameters"), [(networks.resnet18, 11_689_512), (networks.mobilenet_v2, 3_504_872)]
)
def test_networks_have_their_published_sizes(network, parameters):
    assert sum(p.numel() for p in network(steppe).parameters()) == parameters


@pytest.mark.parametrize("name", ["ConvNeXt", "U-Net", "Encoder, 16", "small GPT"])
def test_a_network_is_the_same_in_both_libraries(name):
    (case,) = (case for case in CASES if name in case.name)
    ours, theirs = (
        libraries.first_array(libraries.make_work(peer, case, library.get_num_threads())())
        for peer, library in (("steppe", steppe), ("PyTorch", torch))
    )
    assert abs(ours - theirs).max() < 1e-4 * abs(theirs).max()


def small_cases(count):
    drawn = (cases.draw(1000, number)[0] for number in range(100 * count))
    small = (c for c in drawn if sum(math.prod(s.shape) for s in inputs_of(c.sample)) < 20_000)
    return list(itertools.islice((case for case in small if inputs_of(case.sample)), count))


def test_the_sweep_reaches_every_family_and_repeats_itself():
    drawn = [cases.draw(0, number)[0] for number in range(1000)]
    assert {case.family for case in drawn} == {family.name for family in families.FAMILIES}
    assert str(cases.draw(0, 7)[0]) == str(drawn[7]) != str(cases.draw(1, 7)[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.usefixtures("simd_target")
def test_small_cases_of_the_sweep_agree_with_pytorch():
    checked = 0
    for case in small_cases(500):
        arrays = cases.Arrays(case)
        try:
            theirs = cases.Call(arrays, torch)
        except RuntimeError:
            continue
        assert not find_fault(arrays, cases.Call(arrays, steppe), theirs), str(case)
        checked += 1
    assert checked > 400


def test_the_sweep_notices_a_wrong_result():
    case = cases.Case("elementwise", families.TABLE["neg"], sample(normal(50)), backward=True)
    arrays = cases.Arrays(case)
    ours, theirs = cases.Call(arrays, steppe), cases.Call(arrays, torch)
    assert not find_fault(arrays, ours, theirs)
    ours.gradients[0][7] += 0.001
    assert "result 1 is off" in find_fault(arrays, ours, theirs)

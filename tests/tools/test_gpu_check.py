"""What keeps scripts/gpu-check from wasting a run on a GPU. None of this needs one."""

import os
import subprocess
import sys
import textwrap
import time
from types import SimpleNamespace
from unittest import mock

import pytest

from scripts import gpu_check
from scripts.gpu_check import ROOT, Step, pytest_command


@pytest.fixture(autouse=True)
def _environment():
    with mock.patch.dict(os.environ):
        gpu_check.set_environment()
        yield


@pytest.fixture
def step_of(tmp_path):
    def make(source, *arguments, **options):
        path = tmp_path / "test_made.py"
        path.write_text("import os, time, pytest, steppe\n" + textwrap.dedent(source))
        return Step("made", 1, pytest_command(1, str(path), *arguments), **options)

    return make


@pytest.fixture
def turn(tmp_path):
    """Gives a step a turn, and returns its log."""

    def take(step, seconds=1000):
        step.take_turn(tmp_path / "log", tmp_path / "journal", time.time() + seconds)
        return (tmp_path / "log").read_text()

    return take


def states_of(step):
    return {name.partition("::test_")[2]: state for name, state in step.states.items()}


def test_every_process_collects_the_same_tests(tmp_path):
    """xdist runs nothing otherwise. An address or the order of a set would make them differ."""
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-p", "no:cacheprovider"]
    command += ["tests/cuda", "tests/ops/test_ops.py"]
    logs = tmp_path / "first", tmp_path / "second"
    with (
        gpu_check.started(command, logs[0], PYTHONHASHSEED="1") as one,
        gpu_check.started(command, logs[1], PYTHONHASHSEED="2") as other,
    ):
        assert one.wait() == other.wait() == 0
    first, second = ([x for x in log.read_text().splitlines() if "::" in x] for log in logs)
    assert len(first) > 5000 and first == second
    assert not [name for name in first if " at 0x" in name]


def test_a_crash_a_hang_or_a_lost_context_costs_one_test(step_of, turn):
    source = """
        def lost():
            raise RuntimeError("an illegal memory access")

        def test_crash():
            os._exit(9)

        def test_hang():
            time.sleep(1000)

        def test_bad_address():
            steppe.cuda.synchronize, steppe.cuda.is_available = lost, lambda: True
            lost()

        def test_later():
            assert steppe.cuda.synchronize is not lost
    """
    log = turn(step := step_of(source, "--patience=2"))
    failed = dict.fromkeys(["crash", "hang", "bad_address"], "failed")
    assert states_of(step) == failed | {"later": "passed"} and step.outcome == "FAILED"
    assert "an illegal memory access" in log and "in test_hang" in log


def test_a_step_goes_on_where_time_ran_out(step_of, turn, monkeypatch):
    source = """
        @pytest.mark.parametrize("number", range(20))
        def test_once(number):
            os.mkdir(f"{__file__}.{number}")

        def test_other():
            pass
    """
    monkeypatch.setattr(gpu_check, "TIME_TO_STOP", 1000)
    turn(step := step_of(source, "--interleave"))
    assert step.outcome == "PARTIAL" and "not run" in step.report()
    assert list(states_of(step))[1] == "other"
    turn(step, 2000)
    assert step.outcome == "ok" and "21 passed" in step.report()


def test_a_killed_step_keeps_its_failures(step_of, turn, monkeypatch, tmp_path):
    def until_it_has_failed(process, end):
        while process.poll() is None and "the reason" not in (tmp_path / "log").read_text():
            time.sleep(0.05)

    monkeypatch.setattr(gpu_check, "TIME_TO_STOP", 0)
    monkeypatch.setattr(gpu_check, "wait", until_it_has_failed)
    step = step_of("def test_a(): raise ValueError('the reason')\ndef test_b(): time.sleep(1000)")
    assert "the reason" in turn(step)
    assert states_of(step) == {"a": "failed", "b": "waiting"} and step.outcome == "FAILED"


@pytest.mark.parametrize("source", ["", "def test_a(): pytest.skip()", "import no_such_module"])
def test_a_step_that_checks_nothing_fails(source, step_of, turn):
    turn(step := step_of(source))
    assert step.outcome == "FAILED" and step.is_over


def test_a_sanitizer_that_refuses_the_device_is_named(step_of, turn):
    refusing = ["sh", "-c", "echo '========= Error: Device not supported'; exit 1"]
    for sanitizer, reason in ((refusing, "Device not supported"), (["no-such"], "not installed")):
        turn(step := step_of("def test_a(): pass", sanitizer=sanitizer))
        assert step.outcome == "REFUSED" and reason in step.report() and not step.states


def test_a_sanitizers_finding_fails_tests_that_pass(step_of, turn):
    script = 'test "$2" = -c || { echo "========= Warning: Race reported"; exec "$@"; }'
    turn(step := step_of("def test_a(): pass", sanitizer=["sh", "-c", script, "sh"]))
    assert step.outcome == "FAILED" and "1 passed; compute-sanitizer: Warn" in step.report()


@pytest.mark.parametrize("needs", [(300, 10, 10), (10, 10, 300), (500, 500, 500)])
def test_the_steps_share_all_the_time(needs, monkeypatch, tmp_path):
    clock = SimpleNamespace(now=0, time=lambda: clock.now)

    def take_turn(step, log, journal, end):
        seconds = min(end - clock.now, needs[int(step.name)] - step.seconds)
        step.seconds, clock.now = step.seconds + seconds, clock.now + seconds
        step.is_over = clock.now < end

    monkeypatch.setattr(gpu_check, "time", clock)
    monkeypatch.setattr(Step, "take_turn", take_turn)
    steps = [Step(str(number), 1, []) for number in range(3)]
    gpu_check.run_steps(steps, tmp_path, 330)
    assert [step.seconds for step in steps] == (list(needs) if sum(needs) < 330 else [110] * 3)


def test_a_failing_case_of_the_benchmark_costs_no_other(tmp_path):
    script = """if True:
        import os, sys, time
        from benchmarks import gpu

        def measure(name, one_pass):
            gpu.CASES[name]()
            return ["1", "2", "2x", ""]

        gpu.CASES = {
            "raises": lambda: 1 / 0,
            "dies": lambda: os._exit(9),
            "hangs": lambda: time.sleep(1000),
            "works": lambda: None,
        }
        gpu.open_device, gpu.measure, gpu.PATIENCE = lambda: ("a title", 1), measure, 2
        sys.exit(gpu.main())
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    rows = [line for line in done.stdout.splitlines() if line.startswith("| ")][1:]
    expected = ["ZeroDivisionError", "status 9", "no result", "2x"]
    assert done.returncode == 1 and all(x in row for x, row in zip(expected, rows, strict=True))

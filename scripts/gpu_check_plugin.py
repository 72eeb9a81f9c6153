"""The pytest plugin of gpu_check.py. A run that is cut short or crashes keeps what it has found."""

import faulthandler
import itertools
import json
import os
import random
import sys
import time
from collections import defaultdict
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

import steppe

# One fault can fail thousands of tests.
MOST_TRACEBACKS, LONGEST_TRACEBACK = 300, 6000


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--journal", help="notes the outcomes; tests that have one are left out")
    parser.addoption("--stop-at", type=float, help="the Unix time after which no test starts")
    parser.addoption("--patience", type=float, help="the seconds after which a test has hung")
    parser.addoption("--interleave", action="store_true", help="take the test functions in turns")


def pytest_configure(config: pytest.Config) -> None:
    is_worker = hasattr(config, "workerinput")
    config.pluginmanager.register(Worker(config) if is_worker else Controller(config))


class Controller:
    """Writes each outcome to the journal, and each failure to the output, at once."""

    def __init__(self, config: pytest.Config) -> None:
        self.journal = Path(config.option.journal)
        self.states = dict(map(json.loads, self.journal.read_text().splitlines()))
        # All workers must collect the same tests, even one that starts late.
        self.ended = [name for name, state in self.states.items() if state != "waiting"]
        self.failures = 0

    def note(self, name: str, state: str) -> None:
        self.states[name] = state
        with self.journal.open("a") as file:
            print(json.dumps([name, state]), file=file)

    def note_failure(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if self.states.get(report.nodeid) == "failed":
            return
        self.note(report.nodeid, "failed")
        self.failures += 1
        text = report.longreprtext + report.capstderr if self.failures <= MOST_TRACEBACKS else ""
        print(f"\nFAILED {report.nodeid}\n{text[-LONGEST_TRACEBACK:]}", flush=True)

    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["ended"] = self.ended

    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        for name in ids:
            if name not in self.states:
                self.note(name, "waiting")

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self.note_failure(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.note_failure(report)
        elif report.skipped or report.when == "call":
            self.note(report.nodeid, report.outcome)


class Worker:
    """Ends its process once that is of no more use, and xdist then starts another."""

    def __init__(self, config: Any) -> None:
        self.option, self.ended = config.option, set(config.workerinput["ended"])
        self.stderr = os.dup(sys.stderr.fileno())  # pytest captures the original
        self.has_failed = False

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if self.option.interleave:
            items[:] = interleaved(items)
        items[:] = [item for item in items if item.nodeid not in self.ended]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.has_failed |= report.failed

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        if self.option.patience:
            faulthandler.dump_traceback_later(self.option.patience, exit=True, file=self.stderr)
        self.has_failed = False
        result = yield
        if self.has_failed and is_context_lost():
            os._exit(1)
        faulthandler.cancel_dump_traceback_later()
        if self.option.stop_at and time.time() >= self.option.stop_at:
            item.session.shouldstop = "out of time"
        return result


def interleaved(items: list[pytest.Item]) -> list[pytest.Item]:
    """A case of each function, then another of each, so that half a run meets every kernel."""
    functions = defaultdict(list)
    for item in items:
        functions[item.nodeid.partition("[")[0]].append(item)
    for cases in functions.values():
        random.Random(0).shuffle(cases)
    return [item for turn in itertools.zip_longest(*functions.values()) for item in turn if item]


def is_context_lost() -> bool:
    """After a bad address, every CUDA call of the process fails. A bad index fails only one."""
    for _ in range(2):
        try:
            steppe.cuda.synchronize()
        except Exception:
            continue
        return False
    return steppe.cuda.is_available()

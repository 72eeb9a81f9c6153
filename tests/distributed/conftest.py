"""Runs a script on several ranks."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def run_ranks(tmp_path_factory):
    """`run_ranks(2, script, *arguments)` gives the finished job, with its output as text.

    `script` is a Path or source text. It runs in a fresh folder, the result's `folder`, unless
    `cwd` names one. A job that fails is a failure of the test, unless `check` is False.
    """

    def run(count, script, *arguments, check=True, timeout=240, cwd=None, env=None):
        folder = cwd or tmp_path_factory.mktemp("job")
        if not isinstance(script, Path):
            source, script = script, folder / "script.py"
            script.write_text(textwrap.dedent(source))
        command = [sys.executable, "-m", "steppe", "run", "--nproc-per-node", count, script]
        command = [str(word) for word in [*command, *arguments]]
        with subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        ) as job:
            try:
                output = job.communicate(timeout=timeout)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(job.pid, signal.SIGKILL)
        result = subprocess.CompletedProcess(command, job.returncode, *output)
        result.folder = folder
        assert not check or job.returncode == 0, result.stdout + result.stderr
        return result

    return run

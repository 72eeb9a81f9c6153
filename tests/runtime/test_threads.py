"""Thread counts, Python threads, forks and the floating-point mode."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import steppe
import steppe.nn.functional as F

LARGE = 1 << 19


def run(source, **environment):
    inherited = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=inherited | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(autouse=True)
def _three_threads():
    previous = steppe.get_num_threads()
    steppe.set_num_threads(3)
    yield
    steppe.set_num_threads(previous)
    steppe.set_flush_denormal(None)


def test_the_default_count_follows_affinity_and_the_environment():
    pinned = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import steppe
        print(steppe.get_num_threads())
    """
    assert run(pinned) == "1"
    assert run(pinned, OMP_NUM_THREADS="5") == "5"


@pytest.mark.parametrize("count", [0, -1, 10**6])
def test_an_impossible_count_is_refused(count):
    with pytest.raises(RuntimeError, match="set_num_threads"):
        steppe.set_num_threads(count)
    assert steppe.get_num_threads() == 3


def test_parent_and_child_compute_after_a_fork():
    source = f"""
        import os, signal, steppe
        steppe.set_num_threads(2)
        def works():
            return (steppe.ones({LARGE}) * 2).sum().item() == 2 * {LARGE}
        assert works()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(not works())
        print(os.wait()[1], works())
    """
    assert run(source) == "0 True"


def test_a_daemon_thread_inside_a_kernel_does_not_abort_the_exit():
    source = f"""
        import threading, time, steppe
        def spin(x=steppe.ones({LARGE})):
            while True:
                x.exp()
        threading.Thread(target=spin, daemon=True).start()
        time.sleep(0.05)
        print("done")
    """
    assert run(source) == "done"


@pytest.mark.parametrize("size", [4, LARGE])
def test_threads_have_their_own_grad_mode_and_share_a_leaf(size):
    w = steppe.ones(size, requires_grad=True)
    with steppe.no_grad(), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: (w * 2).sum().backward(), range(40)))
        assert not (w * 2).requires_grad
    assert (w.grad == 80).all()


def subnormals_kept(tensor):
    return np.mean(tensor.detach().numpy().view(np.int32) << 1 != 0)


@pytest.mark.parametrize(("mode", "kept"), [(None, 1), (True, 0), (False, 1)])
@pytest.mark.usefixtures("simd_target")
def test_the_flush_mode_reaches_every_worker_and_nothing_else(mode, kept):
    def tiny(*shape):
        return steppe.from_numpy(np.full(shape, 1e-39, np.float32))

    assert steppe.set_flush_denormal(mode)
    assert subnormals_kept(tiny(LARGE) * 2) == kept
    for op, x, weight in [
        (F.linear, steppe.ones(256, 256), tiny(256, 256)),
        (F.conv2d, steppe.ones(2, 32, 24, 24), tiny(32, 32, 3, 3)),
    ]:
        y = op(x.requires_grad_(), weight)
        y.sum().backward()
        assert (subnormals_kept(y), subnormals_kept(x.grad)) == (kept, kept)
    assert (np.full(8, 1e-30, np.float32) * np.float32(1e-10)).view(np.int32).all()

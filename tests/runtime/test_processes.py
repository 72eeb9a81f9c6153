"""Exits and forks beside busy threads, and memory that goes back to the system."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import io, os, resource, signal, sys, threading, time, warnings, weakref
import numpy as np, steppe
warnings.simplefilter("ignore")
def spin(*works):
    def loop(work):
        while True:
            work()
    for work in works:
        threading.Thread(target=loop, args=(work,), daemon=True).start()
def nap(result=None):
    time.sleep(0.001)
    return result
def megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20
"""


def run(source):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_exit_while_daemon_threads_are_in_callbacks_and_kernels():
    source = """
        class Slow(steppe.autograd.Function):
            forward = staticmethod(lambda ctx, x: nap(x + 1))
            backward = staticmethod(lambda ctx, grad: nap(grad))
        class Index:
            __index__ = lambda self: nap(0)
        class Hook:
            __call__ = __del__ = lambda self, grad=None: nap()
        class Lingering:  # gives the threads time to wake once Python has begun to end
            __del__ = lambda self, sleep=time.sleep: sleep(0.1)
        def hooked():
            x = steppe.ones(4, requires_grad=True)
            x.register_hook(Hook())
            x.sum().backward()
        def borrowed():
            array = np.ones(4)
            weakref.finalize(array, nap)
            steppe.from_numpy(array)
        large, leaf = steppe.ones(1 << 18), steppe.ones(1 << 18, requires_grad=True)
        eager, plan = steppe.compile(lambda x: nap(x + 1)), steppe.compile(lambda x: x.exp() * 2)
        spin(
            hooked,
            borrowed,
            lambda: Slow.apply(steppe.ones(1, requires_grad=True)).backward(),
            lambda: steppe.compile(lambda x: nap(x + 1))(steppe.ones(4)),
            lambda: eager(steppe.ones(4)),
            lambda: plan(large),
            lambda: large[Index()],
            lambda: large.view(512, 512) @ large.view(512, 512),
            *[lambda: (leaf * 2).sum().backward()] * 2,
        )
        sys.lingering = Lingering()
        time.sleep(0.3)
    """
    assert run(source) == ""


def test_a_child_forked_beside_busy_threads_does_their_work():
    source = """
        weight, seed = steppe.ones(1 << 20, requires_grad=True), steppe.ones(1 << 20)
        plan = steppe.compile(lambda x: x.exp().sum())
        works = lambda: weight.backward(seed), lambda: plan(seed), lambda: steppe.empty(1 << 23)
        spin(*works[:2], *works[:2], lambda: nap(works[2]()))
        for _ in range(12):
            time.sleep(0.01)
            if (child := os.fork()) == 0:
                signal.alarm(20)
                weight.grad = None
                for work in works:
                    work()
                os._exit(weight.grad.sum().item() != 1 << 20)
            assert os.waitpid(child, 0)[1] == 0
    """
    assert run(source) == ""


NEEDS_THE_CACHE = pytest.mark.skipif(
    "libasan" in open("/proc/self/maps").read(),  # noqa: SIM115
    reason="the sanitizer's build has no cache",
)


@NEEDS_THE_CACHE
def test_unused_memory_goes_back_while_a_steady_loop_keeps_its_own():
    source = """
        def faults_of_a_step():
            before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
            steppe.ones(10_000_000)
            return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
        faults_of_a_step()
        before = megabytes()
        # The small ones lie in the C library's heap, beneath one that stays.
        tensors = [steppe.ones(size) for size in [20_000_000] + [25_000] * 1500]
        last = steppe.ones(25_000)
        del tensors
        assert megabytes() > before + 200
        faults, deadline = [], time.monotonic() + 60
        while megabytes() > before + 40:
            assert time.monotonic() < deadline
            faults.append(faults_of_a_step())
            time.sleep(0.2)
        assert sum(faults) < 15, faults
    """
    assert run(source) == ""


@NEEDS_THE_CACHE
def test_an_idle_child_gives_memory_back_and_a_fork_meets_no_thread_of_ours():
    source = """
        steppe.set_num_threads(1)
        before = megabytes()
        steppe.ones(30_000_000)
        if os.fork() == 0:
            signal.alarm(60)
            steppe.ones(30_000_000)
            while megabytes() > before + 40:
                time.sleep(0.1)
            os._exit(0)
        time.sleep(0.1)
        print(len(os.listdir("/proc/self/task")), os.wait()[1])
    """
    assert run(source) == "1 0\n"

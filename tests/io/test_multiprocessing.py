"""Tensors between processes, and `spawn`."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, signal, sys, time
import steppe
import steppe.multiprocessing as mp
"""


def run(folder, body, *args, prelude=PRELUDE, launcher=()):
    """In an interpreter of its own, since importing the module changes how tensors are sent."""
    script = folder / "program.py"
    script.write_text(prelude + textwrap.dedent(body) + "\nif __name__ == '__main__': main()\n")
    command = [sys.executable, *launcher, script, *args]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_both_sides_see_writes(tmp_path, method):
    program = """
    class Tagged(steppe.Tensor):
        pass

    def child(argument, queue, pipe, model):
        argument += 1
        row, tagged, storage, empty, meta = queue.get()
        assert (row.stride(), type(tagged), tagged.tag) == ((3,), Tagged, "a")
        assert empty.shape == (0, 2) and meta.is_meta
        row += 2
        tagged += 3
        storage.fill_(4)
        pipe.recv().add_(5)
        optimizer = steppe.optim.SGD(model.parameters(), lr=1)
        model(steppe.ones(2)).sum().backward()
        optimizer.step()

    def main():
        context = mp.get_context(sys.argv[1])
        queue, (ours, theirs) = context.Queue(), context.Pipe()
        argument, table = steppe.zeros(2).share_memory_(), steppe.zeros(2, 3)
        tagged, stored = steppe.zeros(1).as_subclass(Tagged), steppe.zeros(2).long()
        tagged.tag = "a"
        piped = steppe.zeros((), dtype=steppe.bfloat16)
        model = steppe.nn.Linear(2, 1).share_memory()
        before = model.weight.detach().clone()
        process = context.Process(target=child, args=(argument, queue, theirs, model))
        process.daemon = True
        process.start()
        meta = steppe.zeros(1, device="meta")
        queue.put((table[:, 1], tagged, stored.storage(), steppe.zeros(0, 2), meta))
        ours.send(piped)
        process.join(60)
        assert process.exitcode == 0 and table.is_shared()
        assert argument.tolist() == [1, 1] and table.tolist() == [[0, 2, 0]] * 2
        assert (tagged.item(), stored.tolist(), piped.item()) == (3, [4, 4], 5)
        assert steppe.equal(model.weight, before - 1) and model.weight.grad is None
    """
    run(tmp_path, program, method)


@pytest.mark.parametrize("library", ["steppe", "torch"])
def test_the_standard_module_moves_tensors_only_for_torch(tmp_path, library):
    prelude = f"import multiprocessing, {library} as lib\n"
    program = """
    def main():
        ours, theirs = multiprocessing.Pipe()
        tensors = lib.zeros(1), lib.zeros(1).share_memory_()
        ours.send(tensors)
        for each in theirs.recv():
            each += 1
        print(*map(int, tensors))
    """
    launcher = ("-m", "steppe", "run") if library == "torch" else ()
    printed = run(tmp_path, program, prelude=prelude, launcher=launcher)
    assert printed.split() == ["1" if library == "torch" else "0", "1"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_tensor_outlives_its_sender(tmp_path, method):
    program = """
    def child(queue):
        for number in range(3):
            queue.put(steppe.full((100_000,), number))

    def main():
        context = mp.get_context(sys.argv[1])
        queue = context.Queue()
        process = context.Process(target=child, args=(queue,))
        process.start()
        process.join()
        assert [queue.get()[-1].item() for _ in range(3)] == [0, 1, 2]
    """
    run(tmp_path, program, method)


def test_a_tensor_can_be_read_while_a_queue_moves_it(tmp_path):
    program = """
    def main():
        queue, ones = mp.Queue(), steppe.ones(600, 600)
        for _ in range(20):
            sent = ones.clone()
            queue.put(sent)
            assert (sent @ sent).min() == 600 and queue.get().min() == 1
    """
    run(tmp_path, program)


def test_descriptors_are_closed_and_do_not_run_out(tmp_path):
    program = """
    import resource

    def main():
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, hard))
        with mp.get_context("fork").Pool(2) as pool:
            pool.map(steppe.neg, [steppe.ones(1)])
            before = len(os.listdir("/proc/self/fd"))
            results = pool.map(steppe.neg, [steppe.tensor(n) for n in range(200)])
            assert [each.item() for each in results] == [-n for n in range(200)]
            del results
            pool.map(abs, [1, 2])
            assert len(os.listdir("/proc/self/fd")) <= before + 2
    """
    run(tmp_path, program)


def test_a_killed_sender_leaves_an_error_and_no_file(tmp_path):
    program = """
    def child(pipe):
        pipe.send(steppe.ones(1000))
        os.kill(os.getpid(), signal.SIGKILL)

    def main():
        ours, theirs = mp.Pipe()
        process = mp.get_context("fork").Process(target=child, args=(theirs,))
        process.start()
        process.join()
        try:
            ours.recv()
        except RuntimeError as error:
            print(error)
        kept = steppe.ones(1000).share_memory_().untyped_storage()
        assert os.fstat(kept._share_fd_cpu_()[0]).st_nlink == 0
    """
    assert "its sender has ended" in run(tmp_path, program)


def test_loader_workers_share_only_what_is_shared(tmp_path):
    program = """
    class Counted(steppe.utils.data.Dataset):
        def __init__(self):
            self.values, self.reads = steppe.arange(4), steppe.zeros(4).share_memory_()
        def __len__(self):
            return 4
        def __getitem__(self, index):
            self.reads[index] += 1
            return self.values[index]

    def main():
        data, order = Counted(), steppe.tensor([[3, 2], [1, 0]])
        loader = steppe.utils.data.DataLoader(
            data, batch_sampler=order, num_workers=1, multiprocessing_context="spawn"
        )
        assert [batch.tolist() for batch in loader] == order.tolist()
        assert data.reads.tolist() == [1] * 4
        assert not data.values.is_shared() and not order.is_shared()
    """
    run(tmp_path, program)


def test_spawn_reports_the_first_failure_and_ends_the_rest(tmp_path):
    program = """
    import pickle

    def work(index, ranks, fate):
        ranks[index] = index + 1
        if fate and index == 0:
            time.sleep(1000)
        if fate == "raise":
            raise KeyError("long " * 100_000)
        if fate == "exit":
            sys.exit(3)
        if fate == "signal":
            os.kill(os.getpid(), signal.SIGKILL)

    def failure(fate):
        try:
            mp.start_processes(work, (steppe.zeros(2), fate), 2, start_method="fork")
        except (mp.ProcessRaisedException, mp.ProcessExitedException) as error:
            assert error.error_index == 1 and not mp.active_children()
            return pickle.loads(pickle.dumps(error))

    def main():
        ranks = steppe.zeros(2)
        assert mp.spawn(work, (ranks, None), 2) is None and ranks.tolist() == [1, 2]
        error = failure("raise")
        assert isinstance(error, mp.ProcessRaisedException) and "KeyError: 'long" in str(error)
        assert failure("exit").exit_code == 3 and failure("signal").signal_name == "SIGKILL"
        running = mp.start_processes(work, (ranks, "wait"), join=False, start_method="fork")
        assert not running.join(0.01)
        os.kill(running.pids()[0], signal.SIGKILL)
    """
    run(tmp_path, program)

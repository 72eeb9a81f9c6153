"""Times steppe beside eager PyTorch on one GPU.

A time is the median of several rounds, taken in turns. Each round is a run of calls between two
synchronisations, so a small case shows its launch overhead. TF32 is off in both libraries.
"""

import argparse
import json
import math
import multiprocessing
import statistics
import sys
import time
import traceback
from pathlib import Path

import torch

import steppe

ROUNDS, ROUND_SECONDS = 5, 0.02
PATIENCE = 40  # seconds, after which a case has hung
CASES = {}
is_rehearsal = False

# Several times the L2 cache.
IMAGES = (128, 256, 56, 56)
COUNT = 128 * 256 * 56 * 56
MATRIX = (8192, 12544)


def device_of(t):
    return "cpu" if is_rehearsal and t is torch else "cuda"


def scaled(size):
    """A rehearsal keeps the sizes that windows and filters depend on, and shrinks the others."""
    return 4 if is_rehearsal and size > 56 else size


def randn(t, *shape, last=False, grad=False, dtype="float32"):
    x = t.randn(*map(scaled, shape), device=device_of(t)).to(getattr(t, dtype))
    return (x.contiguous(memory_format=t.channels_last) if last else x).requires_grad_(grad)


def forward(name, passes, function, *shapes, **options):
    """`passes` is the least memory traffic, in float32 tensors of COUNT elements, or None."""

    def prepare(t):
        inputs = [tensor_for(t, shape, **options) for shape in shapes]
        return lambda: function(t, *inputs)

    CASES[name] = prepare, passes


def backward(name, passes, function, *shapes, with_forward=False, **options):
    def prepare(t):
        inputs = [tensor_for(t, shape, grad=True, **options) for shape in shapes]
        output = function(t, *inputs)
        seed = t.randn_like(output)
        if with_forward:
            return lambda: t.autograd.grad(function(t, *inputs), inputs, seed)
        return lambda: t.autograd.grad(output, inputs, seed, retain_graph=True)

    CASES[name] = prepare, passes


def both(name, passes, function, *shapes, **options):
    forward(name, passes and passes[0], function, *shapes, **options)
    backward(f"{name} backward", passes and passes[1], function, *shapes, **options)


def tensor_for(t, shape, last=False, **options):
    return randn(t, *shape, last=last and len(shape) == 4, **options)


def functional(name, *args, **kwargs):
    return lambda t, *inputs: getattr(t.nn.functional, name)(*inputs, *args, **kwargs)


def batch_norm(t, x, weight, bias):
    return t.nn.functional.batch_norm(x, None, None, weight, bias, True)


def depthwise(**options):
    return lambda t, x, weight: t.nn.functional.conv2d(x, weight, groups=len(weight), **options)


forward("add", 3, lambda t, a, b: a + b, IMAGES, IMAGES)
forward("add float16", 1.5, lambda t, a, b: a + b, IMAGES, IMAGES, dtype="float16")
forward("add float64", 6, lambda t, a, b: a + b, IMAGES, IMAGES, dtype="float64")
forward("add per channel", 2, lambda t, a, b: a + b, IMAGES, (256, 1, 1))
forward("add misaligned", 3, lambda t, a, b: a[1:] + b[:-1], (COUNT,), (COUNT,))
forward("add transposed", 3, lambda t, a, b: a + b.t(), MATRIX, MATRIX[::-1])
forward("relu", 2, lambda t, x: x.relu(), IMAGES)
forward("relu float16", 1, lambda t, x: x.relu(), IMAGES, dtype="float16")
forward("sigmoid", 2, lambda t, x: x.sigmoid(), IMAGES)
forward("fill", 1, lambda t, x: x.fill_(1), IMAGES)
forward("clone", 2, lambda t, x: x.clone(), IMAGES)
forward("cast to float16", 1.5, lambda t, x: x.half(), IMAGES)
forward("transpose", 2, lambda t, x: x.t().contiguous(), MATRIX)
forward("to channels last", 2, lambda t, x: x.permute(0, 2, 3, 1).contiguous(), IMAGES)
forward("sum", 1, lambda t, x: x.sum(), IMAGES)
forward("sum rows", 1, lambda t, x: x.sum(1), MATRIX)
forward("sum odd rows", 1, lambda t, x: x.sum(1), (8192, 12543))
forward("sum columns", 1, lambda t, x: x.sum(0), MATRIX)
forward("sum per channel", 1, lambda t, x: x.sum((0, 2, 3)), IMAGES)
forward("amax rows", 1, lambda t, x: x.amax(1), MATRIX)
forward("argmax rows", 1, lambda t, x: x.argmax(1), MATRIX)
forward("randn", 1, lambda t: t.randn(scaled(COUNT), device=device_of(t)))
both("softmax 1024", (2, 3), functional("softmax", 1), (COUNT // 1024, 1024))
both("softmax 12544", (2, 3), functional("softmax", 1), MATRIX)
both("prelu shared", (2, 3), functional("prelu"), IMAGES, (1,))
for layout, last in (("", False), (" NHWC", True)):
    both(f"prelu{layout}", (2, 3), functional("prelu"), IMAGES, (256,), last=last)
    prelu = functional("prelu")
    backward(f"prelu{layout} both ways", 5, prelu, IMAGES, (256,), last=last, with_forward=True)
    both(f"batch_norm{layout}", (3, 5), batch_norm, IMAGES, (256,), (256,), last=last)
    both(f"avg_pool2d 56{layout}", (1, 1), functional("avg_pool2d", 56), IMAGES, last=last)
    whole = functional("avg_pool2d", 56)
    backward(f"avg_pool2d 56{layout} both ways", 2, whole, IMAGES, last=last, with_forward=True)
    both(
        f"avg_pool2d 7{layout}", (1, 1), functional("avg_pool2d", 7), (1024, 2048, 7, 7), last=last
    )
    both(f"max_pool2d 2{layout}", (1.25, 1.3125), functional("max_pool2d", 2), IMAGES, last=last)
    both(f"avg_pool2d 2{layout}", (1.25, 1.25), functional("avg_pool2d", 2), IMAGES, last=last)
    pool = functional("max_pool2d", 3, 2, 1)
    both(f"max_pool2d 3/2{layout}", (1.25, 1.3125), pool, IMAGES, last=last)
    both(f"depthwise 3x3{layout}", (2, 4), depthwise(padding=1), IMAGES, (256, 1, 3, 3), last=last)
    strided = depthwise(stride=2, padding=2)
    both(f"depthwise 5x5/2{layout}", (1.25, 2.5), strided, IMAGES, (256, 1, 5, 5), last=last)
    both(f"depthwise 7x7{layout}", None, depthwise(padding=3), IMAGES, (256, 1, 7, 7), last=last)
    dense = functional("conv2d", padding=1)
    both(f"conv2d 3x3{layout}", None, dense, (64, 128, 28, 28), (128, 128, 3, 3), last=last)
both(
    "conv2d 7x7/2",
    None,
    functional("conv2d", stride=2, padding=3),
    (64, 3, 224, 224),
    (64, 3, 7, 7),
)
both(
    "conv2d float16 NHWC",
    None,
    dense,
    (256, 128, 28, 28),
    (128, 128, 3, 3),
    last=True,
    dtype="float16",
)
forward("matmul 4096", None, lambda t, a, b: a @ b, (4096, 4096), (4096, 4096))
forward(
    "matmul bfloat16", None, lambda t, a, b: a @ b, (4096, 4096), (4096, 4096), dtype="bfloat16"
)
forward("matmul batched", None, lambda t, a, b: a @ b, (256, 128, 64), (256, 64, 128))
both("linear", None, functional("linear"), (4096, 1024), (1024, 1024), (1024,))
forward("small add", None, lambda t, a, b: a + b, (16,), (16,))
forward("small sum", None, lambda t, x: x.sum(), (64, 16))
forward("small linear", None, functional("linear"), (32, 64), (64, 64), (64,))
forward("small conv2d", None, dense, (8, 8, 8, 8), (8, 8, 3, 3), (8,))


def adam_step(t):
    parameters = [randn(t, COUNT // 98, grad=True) for _ in range(98)]
    for parameter in parameters:
        parameter.grad = t.randn_like(parameter)
    return t.optim.Adam(parameters).step


def text_cnn_step(t):
    """Kim's sentence classifier: 50 sentences of 40 words, 100 filters each of 3, 4 and 5 words."""
    functions = t.nn.functional
    table = randn(t, 20000, 128, grad=True)
    device, (vocabulary, features), filters = device_of(t), table.shape, scaled(100)
    convs = t.nn.ModuleList(t.nn.Conv1d(features, filters, width) for width in (3, 4, 5)).to(device)
    head = t.nn.Linear(3 * filters, 2).to(device)
    optimizer = t.optim.Adam([table, *convs.parameters(), *head.parameters()])
    words = t.randint(vocabulary, (50, 40), device=device)
    labels = t.randint(2, (50,), device=device)

    def step():
        optimizer.zero_grad()
        x = table[words].transpose(1, 2)
        maps = [conv(x).relu() for conv in convs]
        pooled = t.cat([functions.max_pool1d(m, m.shape[2]).squeeze(2) for m in maps], 1)
        functions.cross_entropy(head(pooled), labels).backward()
        optimizer.step()

    return step


def log_prob(*shape, validate=None):
    """With validation, which is the default, PyTorch waits for the device at each call."""

    def prepare(t):
        x = randn(t, *shape)
        normal = t.distributions.Normal(x.new_zeros(()), x.new_ones(()), validate_args=validate)
        return lambda: normal.log_prob(x)

    return prepare


def compiled(prepare):
    """Beside PyTorch's eager call."""
    return lambda t: steppe.compile(prepare(t), fullgraph=True) if t is steppe else prepare(t)


CASES["Adam step"] = adam_step, 7
CASES["text CNN step"] = text_cnn_step, None
CASES["text CNN step, compiled"] = compiled(text_cnn_step), None
CASES["Normal.log_prob 1000x2"] = log_prob(1000, 2), None
CASES["Normal.log_prob 1000x2, unvalidated"] = log_prob(1000, 2, validate=False), None
CASES["Normal.log_prob 1000x2, compiled"] = compiled(log_prob(1000, 2)), None
CASES["Normal.log_prob large"] = log_prob(*IMAGES), 2

# These run first, in case time runs out.
HEADLINES = ("prelu", "avg_pool2d 56", "transpose", "text CNN", "Normal.log_prob")


def seconds_per_call(t, call, count):
    synchronize = t.cuda.synchronize if device_of(t) == "cuda" else lambda: None
    synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    synchronize()
    return (time.perf_counter() - start) / count


def race(calls):
    """The median seconds of each library's call."""
    counts = []
    for t, call in calls.items():
        seconds_per_call(t, call, 6)
        counts.append(max(3, int(ROUND_SECONDS / seconds_per_call(t, call, 3))))
    rounds, counts = (1, [1] * len(calls)) if is_rehearsal else (ROUNDS, counts)
    times = [list(map(seconds_per_call, calls, calls.values(), counts)) for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times)]


def seconds_per_pass():
    """Half of the driver's own device-to-device copy of COUNT float32 values."""
    source = randn(torch, COUNT)
    target = torch.empty_like(source)
    return race({torch: lambda: target.copy_(source)})[0] / 2


def open_device():
    """The table's title, and the seconds of one pass over memory."""
    if not steppe.cuda.is_available() or not (is_rehearsal or torch.cuda.is_available()):
        sys.exit("Both steppe and PyTorch need a GPU for this.")
    name = steppe.cuda.get_device_name()
    if name == "CPU emulation" and not is_rehearsal:
        sys.exit("The emulated device has no speed to measure. Pass --rehearse.")
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    one_pass = seconds_per_pass()
    bandwidth = f"copy bandwidth {4 * COUNT / one_pass / 1e12:.2f} TB/s"
    note = "a rehearsal with no figures" if is_rehearsal else bandwidth
    return f"{name}, PyTorch {torch.__version__}, {note}", one_pass


def measure(name, one_pass):
    """The cells of a case's row."""
    prepare, passes = CASES[name]
    calls = {t: prepare(t) for t in (steppe, torch)}
    ours, theirs = race(calls)
    share = f"{passes * one_pass / ours:.0%}" if passes else ""
    if hasattr(calls[steppe], "explain") and "no CUDA graph" in calls[steppe].explain():
        share = "no CUDA graph"
    cells = [f"{ours * 1e6:.1f}", f"{theirs * 1e6:.1f}", f"{theirs / ours:.2f}x", share]
    return ["ran", "ran", "", ""] if is_rehearsal else cells


def serve(names, pipe):
    """Ends at the first failure, since a CUDA error can spoil all later calls of a process."""
    title, one_pass = open_device()
    pipe.send(title)
    for name in names:
        try:
            pipe.send(measure(name, one_pass))
        except Exception as error:
            traceback.print_exc()
            pipe.send(repr(error))
            return


def receive(pipe, process):
    if not pipe.poll(PATIENCE):
        return f"no result in {PATIENCE} s"
    try:
        return pipe.recv()
    except EOFError:
        process.join()
        return f"the process ended with status {process.exitcode}"


def results(names):
    """Each name with its cells, or with the reason that it failed."""
    # This process never opens the device, so it can fork, and need not import PyTorch again.
    context, waiting = multiprocessing.get_context("fork"), list(names)
    while waiting:
        pipe, far_end = context.Pipe(duplex=False)
        process = context.Process(target=serve, args=(waiting, far_end), daemon=True)
        process.start()
        far_end.close()
        try:
            title = pipe.recv()
        except EOFError:
            sys.exit("The device could not be opened.")
        if len(waiting) == len(names):
            print(f"{title}\n\n| Case | steppe, µs | PyTorch, µs | Speed-up | Of copy bandwidth |")
            print("|---|--:|--:|--:|--:|", flush=True)
        while waiting:
            result = receive(pipe, process)
            yield waiting.pop(0), result
            if isinstance(result, str):
                break
        process.kill()
        process.join()


def main(arguments=None):
    global is_rehearsal
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="choose the cases whose names contain one")
    parser.add_argument("--rehearse", action="store_true", help="small sizes, PyTorch on the CPU")
    parser.add_argument("--journal", type=Path, help="notes outcomes; cases with one are left out")
    parser.add_argument("--stop-at", type=float, default=math.inf, help="a Unix time to stop at")
    options = parser.parse_args(arguments)
    is_rehearsal, journal = options.rehearse, options.journal

    def note(name, state):
        if journal:
            with journal.open("a") as file:
                print(json.dumps([name, state]), file=file)

    names = [name for name in CASES if any(word in name for word in options.words or [""])]
    if not names:
        parser.error(f"no case's name contains any of {options.words}")
    names.sort(key=lambda name: not name.startswith(HEADLINES))
    if journal and journal.exists():
        states = dict(map(json.loads, journal.read_text().splitlines()))
        names = [name for name in names if states.get(name, "waiting") == "waiting"]
    for name in names:
        note(name, "waiting")

    failures = 0
    for name, result in results(names):
        has_failed = isinstance(result, str)
        cells = [f"failed: {result}", "", "", ""] if has_failed else result
        print("|", " | ".join([name, *cells]), "|", flush=True)
        note(name, "failed" if has_failed else "passed")
        failures += has_failed
        if time.time() >= options.stop_at:
            break
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

"""steppe.cuda, transfers, errors and exchange. Most of it needs a GPU or the emulation."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import steppe
import steppe.nn.functional as F
from steppe import cuda, nn

needs_cuda = pytest.mark.skipif(not cuda.is_available(), reason="needs CUDA")
needs_two = pytest.mark.skipif(cuda.device_count() < 2, reason="needs two CUDA devices")
needs_gpu = pytest.mark.skipif(
    not cuda.is_available() or cuda.get_device_name() == "CPU emulation", reason="needs a GPU"
)


def refusal_with(**environment):
    """What moving a tensor to CUDA says in a process where CUDA cannot be had."""
    script = """if True:
        import steppe
        assert not steppe.cuda.is_available() and steppe.cuda.device_count() == 0
        steppe.cuda.empty_cache()
        steppe.cuda.manual_seed(1)
        steppe.cuda.set_device(-1)
        try:
            steppe.ones(2).cuda()
        except RuntimeError as error:
            print(error)
    """
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=os.environ | environment, text=True)


def test_a_missing_library_is_named(tmp_path):
    assert "STEPPE_CUDA=ON" in refusal_with(STEPPE_CUDA_LIBRARY=str(tmp_path / "none.so"))


def test_a_broken_library_is_named(tmp_path):
    (tmp_path / "broken.so").write_text("no library")
    assert "cannot be loaded" in refusal_with(STEPPE_CUDA_LIBRARY=str(tmp_path / "broken.so"))


@pytest.mark.skipif("STEPPE_BUILT_CUDA_LIBRARY" not in os.environ, reason="needs the real library")
def test_a_missing_driver_or_device_is_named():
    library = os.environ["STEPPE_BUILT_CUDA_LIBRARY"]
    assert "NVIDIA driver" in refusal_with(STEPPE_CUDA_LIBRARY=library, CUDA_VISIBLE_DEVICES="")


def test_import_does_not_load_the_library():
    script = "import steppe; steppe.ones(2).sum(); print(open('/proc/self/maps').read())"
    assert "steppe_cuda" not in subprocess.check_output([sys.executable, "-c", script], text=True)


@needs_cuda
def test_spellings_of_the_device():
    x = steppe.arange(3.0)
    made = [x.cuda(), x.cuda(0), x.to("cuda:0"), steppe.tensor([0.0, 1, 2], device="cuda")]
    for y in [*made, cuda.FloatTensor([0, 1, 2])]:
        assert y.is_cuda and y.device == steppe.device("cuda", 0)
        assert y.dtype == steppe.float32 and y.tolist() == [0, 1, 2]
    assert cuda.LongTensor(2, 3).shape == (2, 3)
    assert "device='cuda:0'" in repr(x.cuda())
    with pytest.raises(RuntimeError, match="index"):
        x.cuda(cuda.device_count())
    with pytest.raises(ValueError, match="CUDA device"):
        cuda.synchronize("cpu")


@needs_cuda
@pytest.mark.parametrize("dtype", [steppe.float32, steppe.float16, steppe.int64, steppe.bool])
def test_transfers_between_any_layouts(dtype):
    views = [
        lambda t: t[:4, :6],
        lambda t: t[::3, 1:13:2],
        lambda t: t.t()[2:6, 3:9],
        lambda t: t.view(-1)[5:29].view(6, 4).t(),
    ]
    values = steppe.randint(0, 5, (12, 14)).float()
    for source in [*views, lambda t: t[3, :6], lambda t: t[2, 2], lambda t: t[:4, :1].expand(4, 6)]:
        for target in views:
            want = steppe.zeros(12, 14, dtype=dtype)
            target(want).copy_(source(values))
            up, down = steppe.zeros_like(want, device="cuda"), steppe.zeros_like(want)
            target(up).copy_(source(values))
            target(down).copy_(source(values.cuda()))
            assert steppe.equal(up.cpu(), want) and steppe.equal(down, want)


@needs_cuda
@pytest.mark.parametrize("step", [1, 2])
def test_an_upload_has_read_its_source_when_it_returns(step):
    source = np.arange(2e5, dtype=np.float32)
    uploaded = steppe.from_numpy(source)[::step].cuda()
    source[:] = -1
    # This may get the memory in which a source with gaps was packed.
    steppe.from_numpy(source)[::step].cuda()
    assert np.array_equal(uploaded.cpu().numpy(), np.arange(0, 2e5, step))


@needs_cuda
def test_mixed_devices_are_refused():
    on_gpu, on_cpu = steppe.ones(2, 2, device="cuda"), steppe.ones(2, 2)
    for call in (steppe.add, steppe.matmul, F.linear, lambda *both: steppe.cat(both)):
        for operands in ((on_gpu, on_cpu), (on_cpu, on_gpu)):
            with pytest.raises(RuntimeError, match=r"(?s)(?=.*cuda:0)(?=.*cpu)"):
                call(*operands)
    with pytest.raises(TypeError):
        on_gpu.numpy()
    assert (on_gpu * steppe.tensor(3.0)).sum().item() == 12


@needs_cuda
@pytest.mark.parametrize(
    "call, kind",
    [
        (lambda x, bad: x.index_select(0, bad), IndexError),
        (lambda x, bad: x.index_add(0, bad, x[:2]), IndexError),
        (lambda x, bad: x.gather(0, bad[None]), RuntimeError),
        (lambda x, bad: x.scatter(0, bad[None], 1.0), RuntimeError),
        (lambda x, bad: F.nll_loss(x[:2], bad), IndexError),
    ],
)
def test_a_bad_index_is_reported_once_at_the_next_synchronisation(call, kind):
    x, bad = steppe.ones(3, 3, device="cuda"), steppe.tensor([1, 77], device="cuda")
    for wait in (cuda.synchronize, x.cpu):
        call(x, bad)
        with pytest.raises(kind, match="77"):
            wait()
        assert x.sum().item() == 9


@needs_cuda
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda good, bad: F.binary_cross_entropy(bad, good), "^binary_cross_entropy: .* 0 to 1"),
        (lambda good, bad: F.binary_cross_entropy(good, bad), "^binary_cross_entropy: .* 0 to 1"),
        (lambda good, bad: F.gaussian_nll_loss(good, good, bad), "^gaussian_nll_loss: .*negative"),
        (
            lambda good, bad: steppe.distributions.Poisson(bad).rate.sum(),
            "^Poisson: .*rate to be at least 0",
        ),
    ],
)
def test_a_bad_probability_or_variance_is_reported_at_the_next_synchronisation(call, message):
    good, bad = (steppe.tensor([0.5, value], device="cuda") for value in (0.0, -0.5))
    assert call(good, good).isfinite()
    call(good, bad)
    with pytest.raises(ValueError, match=message):
        cuda.synchronize()


@pytest.fixture(params=range(min(cuda.device_count(), 2)))
def each_device(request):
    """The emulation's second device has no memory pools."""
    with cuda.device(request.param):
        yield


def test_running_out_of_memory_leaves_the_device_usable(each_device):
    total = cuda.get_device_properties().total_memory
    for size in (total, 2**60):
        with pytest.raises(RuntimeError, match="out of memory"):
            steppe.empty(size, dtype=steppe.uint8, device="cuda")
    assert steppe.ones(5, device="cuda").sum().item() == 5


def test_memory_statistics(each_device):
    cuda.empty_cache()
    cuda.reset_peak_memory_stats()
    before, reserved, size = cuda.memory_allocated(), cuda.memory_reserved(), 2**27
    x = steppe.empty(size, dtype=steppe.uint8, device="cuda")
    view = x[5:].view(-1, 1).t()
    assert cuda.memory_allocated() == before + size <= cuda.memory_reserved()
    del x, view
    assert cuda.memory_allocated() == before
    assert cuda.max_memory_allocated() == before + size
    cuda.empty_cache()
    assert cuda.memory_reserved() <= reserved


def test_a_small_block_is_kept_until_the_cache_is_emptied(each_device):
    address = steppe.empty(12345, device="cuda").data_ptr()
    reserved = cuda.memory_reserved()
    assert reserved > cuda.memory_allocated()
    assert steppe.empty(12345, device="cuda").data_ptr() == address
    assert cuda.memory_reserved() == reserved


def output_with_pool(setting):
    script = """if True:
        import steppe
        try:
            x = steppe.ones(3, device="cuda") + 1
            print(x.sum().item(), steppe.cuda.memory_allocated(), steppe.cuda.memory_reserved())
        except ValueError as error:
            print(error)
    """
    environment = os.environ | {"STEPPE_CUDA_MEMORY_POOL": setting}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)


@needs_cuda
def test_without_the_pool_each_block_has_its_exact_size():
    assert output_with_pool("0").split() == ["6.0", "12", "12"]
    assert output_with_pool("1").split()[:2] == ["6.0", "512"]
    assert "expected 0 or 1, but got 'off'" in output_with_pool("off")


@needs_cuda
def test_events():
    start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    assert start.query()
    with pytest.raises(ValueError, match="recorded"):
        start.elapsed_time(end)
    start.record()
    steppe.ones(1000, device="cuda").exp()
    end.record()
    end.synchronize()
    assert end.query() and start.elapsed_time(end) > 0
    with pytest.raises(ValueError, match="enable_timing"):
        start.elapsed_time(cuda.Event())


@needs_two
def test_two_devices():
    x = steppe.arange(6.0, device="cuda:0").view(2, 3)
    with cuda.device(1):
        y = steppe.ones(3, 2, device="cuda")
    assert (y.device.index, cuda.current_device()) == (1, 0)
    assert (x.t().to(y.device) + y).tolist() == [[1, 4], [2, 5], [3, 6]]
    with pytest.raises(RuntimeError, match="cuda:1"):
        x.t() + y


@needs_cuda
def test_threads_share_a_device():
    def work(seed):
        x = steppe.full((300, 100), float(seed), device="cuda")
        return [(x.t() @ x[:, :2]).sum().item() + x.sum().item() for _ in range(5)]

    with ThreadPoolExecutor(4) as pool:
        for seed, sums in enumerate(pool.map(work, range(4))):
            assert sums == [60000 * seed**2 + 30000 * seed] * 5


@needs_cuda
def test_a_network_trains_as_on_the_cpu():
    def losses(device):
        steppe.manual_seed(3)
        layers = [nn.Conv2d(1, 8, 3, bias=False), nn.BatchNorm2d(8), nn.PReLU(8), nn.MaxPool2d(2)]
        model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
        optimizer = steppe.optim.Adam(model.to(device).parameters(), lr=0.02)
        images, labels = steppe.randn(12, 1, 8, 8).to(device), steppe.arange(12, device=device) % 3
        for _ in range(6):
            optimizer.zero_grad()
            loss = F.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            yield loss.item()

    np.testing.assert_allclose(list(losses("cuda")), list(losses("cpu")), rtol=1e-4)


@needs_gpu
def test_tf32_is_off_until_it_is_allowed():
    x, w = steppe.randn(8, 128, 32, 32), steppe.randn(128, 128, 3, 3)

    def errors():
        for call in (lambda x, w: x.view(-1, 1024).t() @ x.view(-1, 1024), F.conv2d):
            want = call(x.double(), w.double())
            yield ((call(x.cuda(), w.cuda()).cpu() - want).abs().mean() / want.abs().mean()).item()

    assert not cuda.allows_tf32() and max(errors()) < 1e-5
    cuda.allow_tf32(True)
    try:
        assert all(1e-5 < error < 1e-2 for error in errors())
    finally:
        cuda.allow_tf32(False)


@needs_gpu
def test_ops_do_not_wait_for_the_device():
    torch = pytest.importorskip("torch")
    x, slope = steppe.randn(4, 8, 9, 9, device="cuda"), steppe.ones(8, device="cuda")
    labels = steppe.arange(4, device="cuda")

    def step():
        scores = F.avg_pool2d(F.prelu(x.detach().requires_grad_(), slope), 9).flatten(1)
        F.cross_entropy(scores[labels] * 2, labels).backward()

    step()  # loading a kernel waits
    torch.cuda._sleep(2 * 10**9)
    busy = cuda.Event()
    busy.record()
    step()
    assert not busy.query()
    cuda.synchronize()


@needs_gpu
def test_dlpack_shares_memory_and_orders_streams():
    torch = pytest.importorskip("torch")
    side, delay = torch.cuda.Stream(), 2 * 10**8
    ours, theirs = steppe.zeros(1000, device="cuda"), torch.zeros(1000, device="cuda")
    # Loading a kernel waits for the device, and would hide a missing order.
    assert ours.fill_(0).sum().item() == theirs.fill_(0).sum().item() == 0

    torch.cuda._sleep(delay)
    ours.fill_(1)
    with torch.cuda.stream(side):
        shared = torch.from_dlpack(ours)
        assert shared.data_ptr() == ours.data_ptr() and shared.sum().item() == 1000

        torch.cuda._sleep(delay)
        taken = steppe.from_dlpack(theirs.fill_(2))
    assert taken.device == ours.device and taken.data_ptr() == theirs.data_ptr()
    assert taken.sum().item() == 2000


@needs_gpu
def test_pinned_memory_may_change_after_an_upload():
    torch = pytest.importorskip("torch")
    pinned = torch.ones(1000).pin_memory()
    torch.cuda._sleep(2 * 10**8)
    uploaded = steppe.from_numpy(pinned.numpy()).cuda()
    pinned.zero_()
    assert uploaded.sum().item() == 1000

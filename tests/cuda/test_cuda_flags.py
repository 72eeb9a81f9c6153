"""The flags for TF32 and determinism, which need no GPU to be set."""

import subprocess
import sys

import numpy as np
import pytest

import steppe
from steppe import cuda
from steppe.backends import cudnn
from steppe.backends.cuda import matmul


@pytest.fixture(autouse=True)
def _default_flags():
    yield
    cuda.allow_tf32(False)
    cudnn.deterministic = False
    steppe.use_deterministic_algorithms(False)


def test_products_and_convolutions_each_have_a_flag_for_tf32():
    def flags():
        assert matmul.allow_tf32 == (matmul.fp32_precision == "tf32")
        assert cudnn.allow_tf32 == (cudnn.conv.fp32_precision == "tf32")
        return matmul.allow_tf32, cudnn.allow_tf32, cuda.allows_tf32()

    assert flags() == (False, False, False)
    cudnn.allow_tf32 = True
    assert flags() == (False, True, True)
    matmul.fp32_precision, cudnn.conv.fp32_precision = "tf32", "ieee"
    with cudnn.flags(enabled=True, deterministic=True):
        assert flags() == (True, True, True) and cudnn.deterministic
    assert flags() == (True, False, True) and not cudnn.deterministic
    for allowed in (True, False):
        cuda.allow_tf32(allowed)
        assert flags() == (allowed,) * 3


SWITCHES = {
    "allow_tf32": lambda on: setattr(matmul, "allow_tf32", on),
    "matmul": lambda on: setattr(matmul, "fp32_precision", "tf32" if on else "ieee"),
    "backends": lambda on: setattr(steppe.backends, "fp32_precision", "tf32" if on else "ieee"),
    "cuda": cuda.allow_tf32,
    "precision": lambda on: steppe.set_float32_matmul_precision("high" if on else "highest"),
}


@pytest.mark.parametrize("first", SWITCHES)
def test_each_switch_for_tf32_products_undoes_the_others(first):
    for second in SWITCHES.values():
        SWITCHES[first](True)
        assert matmul.allow_tf32 and steppe.get_float32_matmul_precision() == "high"
        second(False)
        assert not matmul.allow_tf32 and steppe.get_float32_matmul_precision() == "highest"


def test_fp32_precision_reaches_the_flags_below_it():
    cudnn.fp32_precision = "tf32"
    assert cudnn.allow_tf32 and not matmul.allow_tf32
    steppe.backends.fp32_precision = "tf32"
    assert matmul.allow_tf32 and steppe.backends.fp32_precision == "tf32"
    steppe.backends.fp32_precision = "ieee"
    assert not cuda.allows_tf32()


def test_a_bad_flag_or_precision_is_refused():
    for holder in (matmul, cudnn.conv):
        with pytest.raises(RuntimeError, match="tf33"):
            holder.fp32_precision = "tf33"
        with pytest.raises(AttributeError, match="precisoin"):
            holder.precisoin = "tf32"


def test_setting_a_flag_does_not_load_the_library():
    script = """if True:
        import steppe
        steppe.use_deterministic_algorithms(True)
        steppe.backends.cudnn.deterministic = steppe.backends.cuda.matmul.allow_tf32 = True
        print(open("/proc/self/maps").read())
    """
    assert "steppe_cuda" not in subprocess.check_output([sys.executable, "-c", script], text=True)


@pytest.mark.parametrize("name", ["deterministic", "allow_tf32"])
def test_a_compiled_function_sees_a_flag_change(name):
    run, x = steppe.compile(lambda x: x + getattr(cudnn, name)), steppe.zeros(2)
    for value in (False, False, False, False, True, True, True, False):
        setattr(cudnn, name, value)
        assert run(x).tolist() == [value] * 2


@pytest.mark.skipif(not cuda.is_available(), reason="needs CUDA")
def test_a_deterministic_scan_adds_in_order():
    steppe.use_deterministic_algorithms(True)
    x = steppe.randn(2, 5000, dtype=steppe.float64)
    assert np.array_equal(x.cuda().cumsum(1).cpu().numpy(), np.cumsum(x.numpy(), 1))

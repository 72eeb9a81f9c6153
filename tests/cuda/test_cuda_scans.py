"""Running products whose parts leave float64's range, though the whole does not."""

import numpy as np
import pytest

import steppe

pytestmark = pytest.mark.skipif(not steppe.cuda.is_available(), reason="needs CUDA")

LINES = {
    "a zero, then an overflow": [2, 0, *[1e30] * 3000],
    "a late zero": [*[1.5] * 40, 0, *[-1e30] * 3000],
    "a rise from far below": [*[1e-30] * 9, *[1e30] * 18, *[1e-30] * 9] * 50,
    "a fall from far above": [*[1e30] * 9, *[1e-30] * 18, *[1e30] * 9] * 50,
    "an infinity, then an underflow": [np.inf, *[1e-30] * 3000],
    "a true overflow": [1e30] * 3000,
    "a true underflow": [-1e-30] * 3000,
    "zero times infinity": [0, *[1e30] * 100, np.inf, 1, 1],
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", LINES)
def test_cumprod_is_the_product_taken_in_order(name, dtype):
    line = np.array(LINES[name], dtype)
    with np.errstate(all="ignore"):
        want = np.cumprod(line, dtype=np.float64).astype(dtype)
    for device in ("cpu", "cuda"):
        got = steppe.tensor(line, device=device).cumprod(0).cpu().numpy()
        np.testing.assert_allclose(got, want, rtol=1e-6 if dtype == np.float32 else 1e-12)


@pytest.mark.parametrize("name", ["a zero, then an overflow", "a late zero"])
def test_the_gradient_of_an_early_product_ignores_later_factors(name):
    def gradient(device):
        x = steppe.tensor(LINES[name], dtype=steppe.float64, device=device, requires_grad=True)
        return steppe.autograd.grad(x.cumprod(0)[:5].sum(), x)[0].cpu()

    assert gradient("cpu").isfinite().all()
    steppe.testing.assert_close(gradient("cuda"), gradient("cpu"))

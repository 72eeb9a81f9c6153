"""The modules of activations, losses, norms and resizing, and what the table of ops cannot say."""

import numpy as np
import pytest

import steppe
import steppe.nn.functional as F

RNG = np.random.default_rng(0)
X, Y, Z = RNG.standard_normal((3, 4, 8, 6, 6))
CHANCES = RNG.uniform(0.1, 0.9, X.shape)
SIGNS = np.sign(Y)
ROWS = X[:, :, 0, 0], Y[:, :, 0, 0]

PLAIN = "ReLU6 SELU SiLU Mish Hardsigmoid Hardswish LogSigmoid Softsign Tanhshrink GELU GLU"
TUNED = "LeakyReLU ELU CELU Softplus Hardshrink Softshrink"
MODULES = [
    *((name, (), [X]) for name in PLAIN.split()),
    *((name, (0.3,), [X]) for name in TUNED.split()),
    ("LeakyReLU", (0.2, True), [X]),
    ("GELU", ("tanh",), [X]),
    ("Hardtanh", (-0.5, 0.7), [X]),
    ("Threshold", (0.1, 2.0), [X]),
    ("Softmin", (1,), [X]),
    ("CosineSimilarity", (2, 0.1), [X, Y]),
    ("PairwiseDistance", (1.0, 0.1, True), [X, Y]),
    ("L1Loss", (None, None, "sum"), [X, Y]),
    ("SmoothL1Loss", (None, None, "none", 0.5), [X, Y]),
    ("HuberLoss", ("sum", 0.5), [X, Y]),
    ("BCELoss", (), [CHANCES, CHANCES[::-1]]),
    ("BCEWithLogitsLoss", (), [X, CHANCES]),
    ("KLDivLoss", (None, None, "batchmean", True), [X, Y]),
    ("GaussianNLLLoss", (), [X, Y, CHANCES]),
    ("PoissonNLLLoss", (False, True), [CHANCES, 5 * CHANCES]),
    ("SoftMarginLoss", (), [X, SIGNS]),
    ("HingeEmbeddingLoss", (), [X, SIGNS]),
    ("MarginRankingLoss", (0.5,), [X, Z, SIGNS]),
    ("CosineEmbeddingLoss", (-0.2,), [*ROWS, SIGNS[:, 0, 0, 0]]),
    ("TripletMarginLoss", (0.5, 1.0, 0.01, True), [X, Y, Z]),
    ("LayerNorm", ((6, 6), 0.1), [X]),
    ("LayerNorm", (6, 0.1, True, False), [X]),
    ("RMSNorm", (6,), [X]),
    ("GroupNorm", (2, 8), [X]),
    ("InstanceNorm1d", (6,), [X[0, 0]]),
    ("InstanceNorm2d", (8, 0.1, 0.3, True, True), [X]),
    ("InstanceNorm3d", (4,), [X]),
    ("Upsample", (None, (2, 1.5), "bilinear"), [X]),
    ("UpsamplingNearest2d", (9,), [X]),
    ("UpsamplingBilinear2d", (None, 2), [X]),
    ("PixelShuffle", (2,), [X]),
    ("PixelUnshuffle", (3,), [X]),
]


@pytest.mark.parametrize(("name", "settings", "inputs"), MODULES, ids=[m[0] for m in MODULES])
def test_module_agrees_with_pytorch(name, settings, inputs):
    def outcome(t):
        module = getattr(t.nn, name)(*settings).double()
        found = {
            f"training={training}": module.train(training)(*(t.tensor(x.copy()) for x in inputs))
            for training in (True, False)
        }
        return {key: x.detach().numpy() for key, x in {**found, **module.state_dict()}.items()}

    got, want = outcome(steppe), outcome(pytest.importorskip("torch"))
    assert got.keys() == want.keys()
    for key in want:
        np.testing.assert_allclose(got[key], want[key], rtol=1e-12, atol=1e-12, err_msg=key)


@pytest.mark.parametrize("bad", [-0.01, 1.01, np.nan])
@pytest.mark.parametrize("count", [3, 100_003])
@pytest.mark.parametrize("side", ["input", "target"])
def test_binary_cross_entropy_refuses_what_is_no_probability(side, count, bad):
    operands = {name: steppe.full((count,), 0.5) for name in ("input", "target")}
    operands[side][-1] = bad
    with pytest.raises(RuntimeError, match=f"elements of {side} should be between 0 and 1"):
        F.binary_cross_entropy(**operands)


def norm_and_gradients(arrays, groups, dtype):
    grad, *leaves = (steppe.tensor(array, dtype=dtype) for array in arrays)
    x, weight, bias = (leaf.requires_grad_() for leaf in leaves)
    y = F.group_norm(x, groups, weight, bias)
    # float64 takes the backward pass that is written in ordinary ops.
    grads = steppe.autograd.grad(y, leaves, grad, create_graph=dtype == steppe.float64)
    return [tensor.detach().numpy() for tensor in (y, *grads)]


@pytest.mark.usefixtures("simd_target")
@pytest.mark.parametrize(
    ("shape", "groups"), [((9001, 24), 1), ((301, 12, 49), 3), ((3, 6, 20_001), 2)]
)
def test_large_norms_are_accurate_on_any_number_of_threads(shape, groups):
    rng = np.random.default_rng(1)
    arrays = [rng.standard_normal(s, np.float32) for s in (shape, shape, shape[1], shape[1])]
    before, results = steppe.get_num_threads(), []
    try:
        for threads in (1, 3):
            steppe.set_num_threads(threads)
            results.append(norm_and_gradients(arrays, groups, steppe.float32))
    finally:
        steppe.set_num_threads(before)
    for one, three, exact in zip(*results, norm_and_gradients(arrays, groups, steppe.float64)):
        np.testing.assert_array_equal(one, three)
        np.testing.assert_allclose(one, exact, rtol=0, atol=2e-6 * np.abs(exact).max())


def test_layer_norm_keeps_its_digits_under_a_large_mean():
    x = (1e5 + np.random.default_rng(2).standard_normal((4, 300))).astype(np.float32)
    centred = x - x.mean(1, np.float64, keepdims=True)
    got = F.layer_norm(steppe.tensor(x), (300,), eps=0.0).numpy()
    np.testing.assert_allclose(got, centred / centred.std(1, keepdims=True), atol=2e-6)


def test_attention_drops_weights():
    steppe.manual_seed(0)
    x = steppe.zeros(100, 4)
    weights = F.scaled_dot_product_attention(x, x, steppe.eye(100), dropout_p=0.5).numpy()
    np.testing.assert_allclose(np.unique(weights), [0, 0.02])
    assert 0.45 < (weights == 0).mean() < 0.55

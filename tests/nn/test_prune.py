import copy
import importlib

import numpy as np
import pytest
import torch

import steppe
from steppe import nn
from steppe.nn.utils import prune

VALUES = np.random.default_rng(0).normal(size=(3, 6, 4, 3)).astype(np.float32)


def custom(prune, layer, x):
    class EveryOther(prune.BasePruningMethod):
        PRUNING_TYPE = "unstructured"

        def compute_mask(self, t, default_mask):
            mask = default_mask.clone()
            mask.view(-1)[::2] = 0
            return mask

    EveryOther.apply(layer, "weight")


STEPS = {
    "identity": lambda p, m, x: p.identity(m, "weight"),
    "fraction": lambda p, m, x: p.l1_unstructured(m, "weight", 0.3),
    "scores": lambda p, m, x: p.l1_unstructured(m, "weight", 5, importance_scores=x),
    "rows": lambda p, m, x: p.ln_structured(m, "weight", 2, 2, 0),
    "columns": lambda p, m, x: p.ln_structured(m, "weight", 0.3, float("inf"), -2, x),
    "mask": lambda p, m, x: p.custom_from_mask(m, "weight", x > -1),
    "global": lambda p, m, x: p.global_unstructured(
        [(m, "weight"), (m, "bias")], p.L1Unstructured, amount=0.4
    ),
    "custom": custom,
}


def pruned(library, steps):
    prune = importlib.import_module(f"{library.__name__}.nn.utils.prune")
    weight, scores, input = library.tensor(VALUES)
    layer = library.nn.Conv1d(4, 6, 3)
    layer.load_state_dict({"weight": weight, "bias": scores[:, 0, 0]})
    for step in steps:
        STEPS[step](prune, layer, scores)
    layer(input).square().sum().backward()
    found = {"grad": layer.weight_orig.grad.clone(), **copy.deepcopy(layer.state_dict())}
    assert prune.is_pruned(layer)
    return found | {"removed": prune.remove(layer, "weight").weight.detach()}


@pytest.mark.parametrize("second", STEPS)
@pytest.mark.parametrize("first", STEPS)
def test_pruning_twice_agrees_with_pytorch(first, second):
    ours, theirs = (pruned(library, [first, second]) for library in (steppe, torch))
    assert list(ours) == list(theirs)
    for name in ours:
        np.testing.assert_allclose(ours[name].numpy(), theirs[name].numpy(), atol=1e-4, rtol=1e-4)


def test_random_pruning_takes_its_share_of_what_is_left():
    layer = nn.Linear(10, 8)
    prune.random_structured(layer, "weight", 0.25, 0)
    assert sorted(layer.weight_mask.sum(1).tolist()) == [0] * 2 + [10] * 6
    prune.random_unstructured(layer, "weight", 0.5)
    assert layer.weight.count_nonzero() == 30
    assert not prune.is_pruned(prune.remove(layer, "weight"))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda m: prune.l1_unstructured(m, "weight", 1.5), "fraction"),
        (lambda m: prune.l1_unstructured(m, "weight", "all"), "int or a float"),
        (lambda m: prune.l1_unstructured(m, "weight", 7), "only 6"),
        (lambda m: prune.ln_structured(m, "bias", 1, 2, 0), "2 or more dimensions"),
        (lambda m: prune.custom_from_mask(m, "weight", steppe.ones(3)), "a mask of shape"),
        (lambda m: prune.remove(m, "weight"), "not pruned"),
    ],
)
def test_a_refusal_leaves_the_module_as_it_was(call, message):
    layer = nn.Linear(3, 2)
    with pytest.raises((TypeError, ValueError), match=message):
        call(layer)
    assert list(layer.state_dict()) == ["weight", "bias"] and not prune.is_pruned(layer)

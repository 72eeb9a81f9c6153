import pytest
import torch.utils.flop_counter

import steppe
import steppe.utils.flop_counter
from steppe import nn
from steppe.utils.flop_counter import FlopCounterMode


def counted(library):
    nn = library.nn
    head = nn.Sequential(nn.Flatten(), nn.Linear(96, 5), nn.ReLU(), nn.Linear(5, 2))
    model = nn.Sequential(nn.Conv2d(4, 6, 3), head)
    with library.utils.flop_counter.FlopCounterMode(display=False) as counter:
        loss = model(library.ones(3, 4, 6, 6)).sum()
        forward = {name: sum(ops.values()) for name, ops in counter.get_flop_counts().items()}
        loss.backward()
    return forward, counter.get_total_flops()


def test_counts_are_pytorchs():
    assert counted(steppe) == counted(torch)


def test_the_table_stops_at_its_depth_and_an_error_ends_the_count(capsys):
    model = nn.Sequential(nn.Sequential(nn.Linear(3, 4), nn.Linear(5, 1)))
    with pytest.raises(RuntimeError), FlopCounterMode() as counter:
        model(steppe.ones(2, 3))
    model[0][0](steppe.ones(2, 3))
    assert counter.get_total_flops() == 48
    table = capsys.readouterr().out
    assert "Sequential.0 " in table and "Sequential.0.0" not in table
    assert not steppe.autograd._profiler_enabled()


def flops_of(function, *inputs):
    with FlopCounterMode(display=False) as counter:
        output = function(*inputs)
        forward = counter.get_total_flops()
        output.sum().backward()
    return forward, counter.get_total_flops() - forward


def test_attention_counts_its_products_and_the_scores_that_it_computes_again():
    q, k, v = (steppe.ones(2, 3, *size, requires_grad=True) for size in ((5, 8), (7, 8), (7, 4)))
    forward, backward = flops_of(lambda: (q @ k.mT).softmax(-1) @ v)
    fused = flops_of(nn.functional.scaled_dot_product_attention, q, k, v)
    assert fused == (forward, backward + flops_of(steppe.matmul, q, k.mT)[0])


@pytest.mark.parametrize("layer", [nn.RNN(3, 4), nn.GRU(3, 4), nn.LSTM(3, 4, proj_size=2)])
def test_a_recurrent_layer_uses_each_weight_once_a_step(layer):
    forward = 2 * 5 * 6 * sum(p.numel() for p in layer.parameters() if p.dim() == 2)
    x = steppe.ones(5, 6, 3, requires_grad=True)
    assert flops_of(lambda: layer(x)[0]) == (forward, 2 * forward)


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_it_counts_inside_a_profile_and_leaves_it_whole(device):
    x = steppe.ones(3, 3, requires_grad=True, device=device)
    with steppe.profiler.profile(with_flops=True) as profile:
        x @ x
        assert flops_of(steppe.mm, x, x) == (54, 108)
    assert profile.events().total_average().flops == 216

"""A layer calls the methods that a subclass overrides, wherever PyTorch's does."""

import inspect

import pytest
import torch

import steppe

LAYERS = [
    name
    for name, layer in vars(steppe.nn).items()
    if hasattr(layer, "reset_parameters") and hasattr(torch.nn, name) and "Lazy" not in name
]
# Any other layer takes 2 for each argument that it needs.
ARGUMENTS = {"AdaptiveLogSoftmaxWithLoss": (8, 4, [2]), "RNNBase": ("GRU", 2, 2)}


@pytest.mark.parametrize("name", LAYERS)
def test_reset_parameters_runs_last(name):
    def state_after_reset(lib):
        seen = []

        class Layer(getattr(lib.nn, name)):
            def reset_parameters(self):
                seen.append(lib is torch or self.extra_repr())  # the settings must be there
                for parameter in self.parameters():
                    lib.nn.init.constant_(parameter, 7)

        options = inspect.signature(getattr(torch.nn, name)).parameters.values()
        twos = [2 for option in options if option.default is option.empty]
        layer = Layer(*ARGUMENTS.get(name, twos))
        if name == "AdaptiveLogSoftmaxWithLoss":  # its children draw the parameters
            return len(seen)
        return len(seen), [parameter.tolist() for parameter in layer.parameters()]

    assert state_after_reset(steppe) == state_after_reset(torch)


def test_sequential_follows_its_own_iterator():
    class Reversed(steppe.nn.Sequential):
        def __iter__(self):
            return reversed(self._modules.values())

    model = Reversed(steppe.nn.Threshold(0, -5), steppe.nn.ReLU())
    assert model(steppe.tensor(-1.0)).item() == -5


@pytest.mark.parametrize("lib", [steppe, torch])
def test_transposed_convolution_asks_for_its_output_padding(lib):
    class Padded(lib.nn.ConvTranspose1d):
        def _output_padding(self, *args):
            return [1 + amount for amount in super()._output_padding(*args)]

    layer = Padded(1, 1, 3, stride=3, dilation=2)
    assert layer(lib.zeros(1, 2)).shape == (1, 9)
    assert layer(lib.zeros(1, 2), output_size=[9]).shape == (1, 10)

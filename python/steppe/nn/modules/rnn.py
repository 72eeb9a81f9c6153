"""Recurrent layers, and their single steps."""

import math
import warnings
from typing import Any

import steppe
from steppe import Tensor
from steppe.nn import init
from steppe.nn.modules.module import Module
from steppe.nn.parameter import Parameter
from steppe.nn.utils.rnn import PackedSequence

_Device = steppe.device | str | None
_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}


def _draw_parameters(module: Module, hidden_size: int) -> None:
    bound = 1 / math.sqrt(hidden_size) if hidden_size else 0.0
    for parameter in module.parameters():
        init.uniform_(parameter, -bound, bound)


def _changed_settings(module: Module, **defaults: object) -> str:
    values = {name: getattr(module, name, default) for name, default in defaults.items()}
    return "".join(f", {name}={value}" for name, value in values.items() if value != defaults[name])


class RNNBase(Module):
    """What RNN, GRU and LSTM share. Weights are looked up by name in each call, so any of them may
    be replaced or reparametrised."""

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: _Device = None,
        dtype: steppe.dtype | None = None,
    ) -> None:
        super().__init__()
        self.mode = mode
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.num_layers = num_layers
        self.bias = bias
        self.batch_first = batch_first
        self.dropout = dropout
        self.bidirectional = bidirectional
        self.proj_size = proj_size
        self._check_settings()
        self.dropout = float(dropout)

        directions = ["", "_reverse"] if bidirectional else [""]
        width, state_size = _GATES[mode] * hidden_size, proj_size or hidden_size
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            features = state_size * len(directions) if layer else input_size
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (width, features),
                "weight_hh": (width, state_size),
            }
            if bias:
                shapes |= {"bias_ih": (width,), "bias_hh": (width,)}
            if proj_size:
                shapes["weight_hr"] = (proj_size, hidden_size)
            for direction in directions:
                names = [f"{kind}_l{layer}{direction}" for kind in shapes]
                for name, shape in zip(names, shapes.values(), strict=True):
                    setattr(self, name, Parameter(steppe.empty(shape, device=device, dtype=dtype)))
                self._all_weights.append(names)
        self._flat_weights_names = [name for names in self._all_weights for name in names]
        self.reset_parameters()

    def _check_settings(self) -> None:
        who = type(self).__name__
        if self.mode not in _GATES:
            raise ValueError(f"{who}: expected a mode from {list(_GATES)}, but got {self.mode!r}")
        for name in ("bias", "batch_first"):
            if not isinstance(value := getattr(self, name), bool):
                raise TypeError(f"{who}: expected a bool for {name}, but got {value!r}")
        for name in ("input_size", "hidden_size", "num_layers"):
            if not hasattr(value := getattr(self, name), "__index__"):
                raise TypeError(f"{who}: expected an int for {name}, but got {value!r}")
            if value < 1:
                raise ValueError(f"{who}: expected {name} above 0, but got {value}")
        if isinstance(self.dropout, bool | str) or not 0 <= self.dropout <= 1:
            raise ValueError(f"{who}: expected dropout from 0 to 1, but got {self.dropout!r}")
        if self.dropout > 0 and self.num_layers == 1:
            message = f"{who}: dropout acts between layers, so it has no effect with num_layers=1"
            warnings.warn(message, stacklevel=4)
        if self.proj_size and self.mode != "LSTM":
            raise ValueError(f"{who}: only an LSTM takes proj_size")
        if not 0 <= self.proj_size < self.hidden_size:
            raise ValueError(
                f"{who}: expected proj_size from 0 to below hidden_size, but got {self.proj_size}"
            )

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The weights of each direction of each layer."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    @property
    def _flat_weights(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._flat_weights_names]

    @_flat_weights.setter
    def _flat_weights(self, weights: list[Tensor]) -> None:
        # Code for PyTorch assigns this list to bring it up to date with the attributes.
        for name, weight in zip(self._flat_weights_names, weights, strict=True):
            if weight is not getattr(self, name, None):
                setattr(self, name, weight)

    def flatten_parameters(self) -> None:
        """Does nothing, since the weights need not lie together in memory."""

    _init_flat_weights = _update_flat_weights = flatten_parameters

    def reset_parameters(self) -> None:
        """Draws all uniformly from within 1 / sqrt(hidden_size) of zero."""
        _draw_parameters(self, self.hidden_size)

    def check_input(self, input: Tensor, batch_sizes: Tensor | None) -> None:
        """Raises unless the input is batched or packed, and has `input_size` features."""
        rank = 3 if batch_sizes is None else 2
        if input.dim() != rank or input.size(-1) != self.input_size:
            raise RuntimeError(
                f"{type(self).__name__}: expected a {rank}-d input with {self.input_size} "
                f"features, but got shape {tuple(input.shape)}"
            )

    def get_expected_hidden_size(
        self, input: Tensor, batch_sizes: Tensor | None
    ) -> tuple[int, int, int]:
        """The shape of the hidden state for a batched or packed input."""
        time = 1 if self.batch_first else 0
        batch = input.size(1 - time) if batch_sizes is None else int(batch_sizes[0])
        return len(self._all_weights), batch, self.proj_size or self.hidden_size

    def check_hidden_size(
        self,
        hx: Tensor,
        expected_hidden_size: tuple[int, int, int],
        msg: str = "expected a hidden state of shape {}, but got {}",
    ) -> None:
        """Raises unless the state has that shape."""
        if hx.shape != expected_hidden_size:
            raise RuntimeError(msg.format(expected_hidden_size, tuple(hx.shape)))

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        """Checks a batched or packed input, and its state."""
        self.check_input(input, batch_sizes)
        self.check_hidden_size(hidden, self.get_expected_hidden_size(input, batch_sizes))

    def permute_hidden(self, hx: Any, permutation: Tensor | None) -> Any:
        """Reorders the batch of a state."""
        return hx if permutation is None else self._map_state(hx, "index_select", 1, permutation)

    def _map_state(self, hx: Any, method: str, *arguments: Any) -> Any:
        if self.mode == "LSTM":
            return tuple(getattr(part, method)(*arguments) for part in hx)
        return getattr(hx, method)(*arguments)

    def _run(self, input: Tensor, batch_sizes: Tensor | None, hx: Any) -> tuple[Tensor, Any]:
        self.check_input(input, batch_sizes)
        is_lstm = self.mode == "LSTM"
        if hx is None:
            count, batch, size = self.get_expected_hidden_size(input, batch_sizes)
            hx = input.new_zeros((count, batch, size))
            if is_lstm:
                hx = hx, input.new_zeros((count, batch, self.hidden_size))
        else:
            self.check_forward_args(input, hx, batch_sizes)
        weights = self._flat_weights
        layers = _LAYERS[self.mode]
        settings = self.bias, self.num_layers, self.dropout, self.training, bool(self.bidirectional)
        if batch_sizes is None:
            result = layers(input, hx, weights, *settings, self.batch_first)
        else:
            result = layers(input, batch_sizes, hx, weights, *settings)
        return result[0], result[1:] if is_lstm else result[1]

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Any, Any]:
        """Gives the last layer's output at each step, and every layer's last state."""
        if hx is not None and isinstance(hx, Tensor) == (self.mode == "LSTM"):
            form = "a pair of tensors" if self.mode == "LSTM" else "one tensor"
            raise RuntimeError(f"{type(self).__name__}: expected {form} as the state")
        if isinstance(input, PackedSequence):
            data, batch_sizes, order, inverse = input
            if hx is not None:
                self.check_forward_args(data, hx, batch_sizes)
                hx = self.permute_hidden(hx, order)
            output, hx = self._run(data, batch_sizes, hx)
            packed = PackedSequence(output, batch_sizes, order, inverse)
            return packed, self.permute_hidden(hx, inverse)
        if input.dim() == 3:
            return self._run(input, None, hx)
        if input.dim() != 2:
            raise ValueError(
                f"{type(self).__name__}: expected a 2-d or 3-d input, but got shape "
                f"{tuple(input.shape)}"
            )
        batch = 0 if self.batch_first else 1
        if hx is not None:
            hx = self._map_state(hx, "unsqueeze", 1)
        output, hx = self._run(input.unsqueeze(batch), None, hx)
        return output.squeeze(batch), self._map_state(hx, "squeeze", 1)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}" + _changed_settings(
            self,
            proj_size=0,
            num_layers=1,
            bias=True,
            batch_first=False,
            dropout=0,
            bidirectional=False,
        )


_LAYERS: dict[str, Any] = {
    "RNN_TANH": steppe.rnn_tanh,
    "RNN_RELU": steppe.rnn_relu,
    "GRU": steppe.gru,
    "LSTM": steppe.lstm,
}


class RNN(RNNBase):
    """Elman's network, with tanh or ReLU. The other arguments are those of RNNBase."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(
                f"RNN: expected a nonlinearity of 'tanh' or 'relu', but got {nonlinearity!r}"
            )
        mode = f"RNN_{nonlinearity.upper()}"
        super().__init__(mode, input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class GRU(RNNBase):
    """Gated recurrent units. The weights hold the reset gate, the update gate and the candidate."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class LSTM(RNNBase):
    """Long short-term memory, whose state is a pair: the hidden state and the cell state. The
    weights hold the input gate, the forget gate, the candidate and the output gate."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)

    def get_expected_cell_size(
        self, input: Tensor, batch_sizes: Tensor | None
    ) -> tuple[int, int, int]:
        """The shape of the cell state for a batched or packed input."""
        count, batch, _ = self.get_expected_hidden_size(input, batch_sizes)
        return count, batch, self.hidden_size

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        super().check_forward_args(input, hidden[0], batch_sizes)
        message = "expected a cell state of shape {}, but got {}"
        self.check_hidden_size(hidden[1], self.get_expected_cell_size(input, batch_sizes), message)


class RNNCellBase(Module):
    """What the cells share. `num_chunks` is the number of gates."""

    weight_ih: Parameter
    weight_hh: Parameter
    bias_ih: Parameter | None
    bias_hh: Parameter | None

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: _Device = None,
        dtype: steppe.dtype | None = None,
    ) -> None:
        super().__init__()
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.bias = bias

        def parameter(*columns: int) -> Parameter:
            shape = (num_chunks * hidden_size, *columns)
            return Parameter(steppe.empty(shape, device=device, dtype=dtype))

        self.weight_ih = parameter(input_size)
        self.weight_hh = parameter(hidden_size)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, parameter() if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws all uniformly from within 1 / sqrt(hidden_size) of zero."""
        _draw_parameters(self, self.hidden_size)

    def _batched(self, input: Tensor, *states: Tensor | None) -> list[Tensor]:
        """The input and the states as matrices. A state that is None becomes zeros."""
        for given in (input, *states):
            if given is not None and given.dim() not in (1, 2):
                raise ValueError(
                    f"{type(self).__name__}: expected a 1-d or 2-d input and state, but got shape "
                    f"{tuple(given.shape)}"
                )
        shape = (*input.shape[:-1], self.hidden_size)
        result = [input] + [input.new_zeros(shape) if each is None else each for each in states]
        return result if input.dim() == 2 else [each.unsqueeze(0) for each in result]

    def _step(self, cell: Any, input: Tensor, hx: Tensor | None) -> Tensor:
        rows, hx = self._batched(input, hx)
        result: Tensor = cell(rows, hx, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        return result if rows is input else result.squeeze(0)

    def extra_repr(self) -> str:
        settings = _changed_settings(self, bias=True, nonlinearity="tanh")
        return f"{self.input_size}, {self.hidden_size}{settings}"


class RNNCell(RNNCellBase):
    """One step of an RNN."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: _Device = None,
        dtype: steppe.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        if self.nonlinearity == "tanh":
            return self._step(steppe.rnn_tanh_cell, input, hx)
        if self.nonlinearity == "relu":
            return self._step(steppe.rnn_relu_cell, input, hx)
        raise RuntimeError(
            f"RNNCell: expected a nonlinearity of 'tanh' or 'relu', but got {self.nonlinearity!r}"
        )


class GRUCell(RNNCellBase):
    """One step of a GRU."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: _Device = None,
        dtype: steppe.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(steppe.gru_cell, input, hx)


class LSTMCell(RNNCellBase):
    """One step of an LSTM."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: _Device = None,
        dtype: steppe.dtype | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, Tensor]:
        rows, *state = self._batched(input, *((None, None) if hx is None else hx))
        hidden, cell = steppe.lstm_cell(
            rows, state, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        )
        return (hidden, cell) if rows is input else (hidden.squeeze(0), cell.squeeze(0))

"""Recurrent layers, and their cells. The state of an LSTM is the pair (hidden, cell); any other is one tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import Tensor
from treadle._C import private
from treadle.nn import init
from treadle.nn.modules.module import Module
from treadle.nn.modules.utils import _listed, _new_parameter, _settings

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}


def _plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"`nonlinearity` must be 'tanh' or 'relu', not {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


def _state_parts(state: Any) -> list[Tensor]:
    if state is None:
        return []
    return [state] if isinstance(state, Tensor) else list(state)


def _state_from(parts: Sequence[Tensor]) -> Any:
    return parts[0] if len(parts) == 1 else tuple(parts)


class _Recurrent(Module):
    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if hidden_size <= 0:
            raise ValueError(f"{type(self).__name__}: `hidden_size` must be positive, not {hidden_size}")
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.bias = bias

    def _add_cell(self, suffix: str, gates: int, input_size: int, proj_size: int, device: Any, dtype: Any) -> None:
        rows = gates * self.hidden_size
        shapes: dict[str, tuple[int, ...]] = {
            "weight_ih": (rows, input_size),
            "weight_hh": (rows, proj_size or self.hidden_size),
        }
        if self.bias:
            shapes.update(bias_ih=(rows,), bias_hh=(rows,))
        if proj_size:
            shapes.update(weight_hr=(proj_size, self.hidden_size))
        for name, shape in shapes.items():
            self.register_parameter(name + suffix, _new_parameter(shape, device, dtype))

    def reset_parameters(self) -> None:
        bound = self.hidden_size**-0.5
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _cell_names(self, suffix: str = "", projects: bool = False) -> list[str]:
        names = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * bool(self.bias), *["weight_hr"] * projects]
        return [name + suffix for name in names]


class RNNBase(_Recurrent):
    """Runs over [time, batch, features]. Returns the last layer's outputs, and the final state of every layer."""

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
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        name = type(self).__name__
        if num_layers <= 0:
            raise ValueError(f"{name}: `num_layers` must be positive, not {num_layers}")
        if isinstance(dropout, bool) or not 0 <= dropout <= 1:
            raise ValueError(f"{name}: `dropout` must be a probability, not {dropout}")
        if proj_size and mode != "LSTM":
            raise ValueError(f"{name}: only an LSTM takes `proj_size`")
        if not 0 <= proj_size < hidden_size:
            raise ValueError(f"{name}: `proj_size` must be from 0 to {hidden_size - 1}, not {proj_size}")
        self.mode = mode
        self.num_layers = num_layers
        self.batch_first = batch_first
        self.dropout = float(dropout)
        self.bidirectional = bidirectional
        self.proj_size = proj_size
        directions = ("", "_reverse") if bidirectional else ("",)
        for layer in range(num_layers):
            features = input_size if layer == 0 else (proj_size or hidden_size) * len(directions)
            for direction in directions:
                self._add_cell(f"_l{layer}{direction}", _GATES[mode], features, proj_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """`input` is a tensor or a `PackedSequence`, and the outputs are of the same kind."""
        dropout = self.dropout if self.training else 0.0
        if hasattr(input, "batch_sizes"):
            return self._run_packed(input, _state_parts(hx), dropout)
        layout = self.num_layers, bool(self.bidirectional), bool(self.batch_first)
        output, *state = private.recurrent(self.mode, input, _state_parts(hx), self._weights(), *layout, dropout)
        return output, _state_from(state)

    def _run_packed(self, packed: Any, state: list[Tensor], dropout: float) -> tuple[Any, Any]:
        if (order := packed.sorted_indices) is not None:
            # A state for too many sequences would pass unseen through the selection.
            if any(part.dim() != 3 or part.size(1) != order.size(0) for part in state):
                shapes = [list(part.shape) for part in state]
                raise RuntimeError(f"{type(self).__name__}: the state {shapes} is not for {len(order)} sequences")
            state = [part.index_select(1, order) for part in state]
        layout = self.num_layers, bool(self.bidirectional)
        data, *state = private.recurrent_packed(
            self.mode, packed.data, packed.batch_sizes, state, self._weights(), *layout, dropout
        )
        if (order := packed.unsorted_indices) is not None:
            state = [part.index_select(1, order) for part in state]
        return packed._replace(data=data), _state_from(state)

    def _names_by_cell(self) -> list[list[str]]:
        directions = ("", "_reverse") if self.bidirectional else ("",)
        suffixes = (f"_l{layer}{direction}" for layer in range(self.num_layers) for direction in directions)
        return [self._cell_names(suffix, bool(self.proj_size)) for suffix in suffixes]

    def _weights(self) -> list[Tensor]:
        return [weight for cell in self.all_weights for weight in cell]

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._names_by_cell()]

    def flatten_parameters(self) -> None:
        """A hint on speed, which is ignored."""

    def extra_repr(self) -> str:
        changed = _settings(
            self, proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
        )
        return _listed(self.input_size, self.hidden_size, changed)


class RNN(RNNBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(_plain_mode(nonlinearity), input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class RNNCellBase(_Recurrent):
    """Takes one step on [batch, features], and returns the new state."""

    @property
    def _mode(self) -> str:
        return _plain_mode(self.nonlinearity)

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool, num_chunks: int, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_cell("", num_chunks, input_size, 0, device, dtype)
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        weights = [getattr(self, name) for name in self._cell_names()]
        return _state_from(private.recurrent_cell(self._mode, input, _state_parts(hx), weights))

    def extra_repr(self) -> str:
        return _listed(self.input_size, self.hidden_size, _settings(self, bias=True))


class RNNCell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, _GATES[_plain_mode(nonlinearity)], device, dtype)
        self.nonlinearity = nonlinearity

    def extra_repr(self) -> str:
        return _listed(super().extra_repr(), _settings(self, nonlinearity="tanh"))


class LSTMCell(RNNCellBase):
    _mode = "LSTM"

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, _GATES[self._mode], device, dtype)


class GRUCell(RNNCellBase):
    _mode = "GRU"

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__(input_size, hidden_size, bias, _GATES[self._mode], device, dtype)

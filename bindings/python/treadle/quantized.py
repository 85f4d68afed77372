"""Layers with weights of 8 or 4 bits, and `quantize`, which gives a model those."""

from __future__ import annotations

from collections import Counter
from typing import TypeVar

from treadle import Tensor, nn
from treadle.nn import functional as F

__all__ = ["QuantizedEmbedding", "QuantizedLinear", "quantize"]

_GROUP = 32
_Model = TypeVar("_Model", bound=nn.Module)


class _Quantized(nn.Module):
    bits: int
    weight_codes: nn.Parameter
    _like_weight: Tensor  # Empty. As a buffer, it follows the model to another dtype.

    @property
    def weight(self) -> Tensor:
        """The weights that the codes stand for. Writing to this copy does not change the layer."""
        return F.dequantize_weight(self.weight_codes, self.bits, self._like_weight.dtype)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bits={self.bits}"


class QuantizedLinear(_Quantized, nn.Linear):
    """What `quantize` makes of a `Linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.quantized_linear(input, self.weight_codes, self.bits, self.bias)


class QuantizedEmbedding(_Quantized, nn.Embedding):
    """What `quantize` makes of an `Embedding`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dequantize_weight(F.embedding(input, self.weight_codes), self.bits, self._like_weight.dtype)


def _is_convertible(layer: nn.Module) -> bool:
    # A subclass, a parametrization or a renormalised embedding may do anything with its weight.
    is_plain = type(layer) is nn.Linear or (type(layer) is nn.Embedding and layer.max_norm is None)
    if not is_plain or not isinstance(layer.weight, nn.Parameter):
        return False
    return layer.weight.is_floating_point() and layer.weight.shape[1] % _GROUP == 0


def _convert(layers: list[nn.Module], bits: int) -> None:
    """Gives layers that share a weight one set of codes."""
    codes = nn.Parameter(F.quantize_weight(layers[0].weight, bits), requires_grad=False)
    for layer in layers:
        layer.register_buffer("_like_weight", layer.weight.new_empty(0), persistent=False)
        del layer.weight
        layer.weight_codes = codes
        layer.bits = bits
        layer.__class__ = QuantizedLinear if isinstance(layer, nn.Linear) else QuantizedEmbedding


def quantize(model: _Model, bits: int = 8) -> _Model:
    """Rounds the weights of the model's `Linear` and `Embedding` layers to 8 or 4 bits, in place, and returns it.

    Embeddings keep 8 bits, and so does a head: a linear layer with one output for each row of the largest embedding.
    Left as they are: subclasses, rows that are no multiple of 32, and a weight that any other kind of layer shares.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"quantize: `model` must be a Module, not {type(model).__name__}")
    if bits not in (8, 4):
        raise ValueError(f"quantize: `bits` must be 8 or 4, not {bits!r}")
    modules = list(model.modules())
    owners = Counter(id(parameter) for module in modules for parameter in module.parameters(recurse=False))
    vocabulary = max((module.num_embeddings for module in modules if isinstance(module, nn.Embedding)), default=None)
    sharers: dict[int, list[nn.Module]] = {}
    for layer in filter(_is_convertible, modules):
        sharers.setdefault(id(layer.weight), []).append(layer)
    for weight, layers in sharers.items():
        if len(layers) == owners[weight]:
            is_lookup = any(isinstance(layer, nn.Embedding) or layer.out_features == vocabulary for layer in layers)
            _convert(layers, 8 if is_lookup else bits)
    return model

"""Weights of 8 and 4 bits."""

import copy
import pickle

import numpy as np
import pytest

import treadle
import treadle.nn.functional as F
from treadle import nn
from treadle.quantized import QuantizedEmbedding, QuantizedLinear
from treadle.testing import assert_close

BOTH_WIDTHS = pytest.mark.parametrize("bits", [8, 4])


def normal(*shape):
    return treadle.tensor(np.random.default_rng(shape).standard_normal(shape, np.float32))


def decoded(codes, bits):
    """The format as the manual gives it."""
    groups = codes.numpy().reshape(-1, 4 * bits + 2)
    scales = (groups[:, -2:].copy().view("<u2").astype(np.uint32) << 16).view(np.float32)
    numbers = groups[:, :-2]
    if bits == 4:
        numbers = np.concatenate([numbers << 4 >> 4, numbers >> 4], 1)
    return (numbers * scales).reshape(*codes.shape[:-1], -1)


class Tiny(nn.Module):
    def __init__(self, tied=True):
        super().__init__()
        treadle.manual_seed(0)
        self.words, self.places = nn.Embedding(100, 64), nn.Embedding(20, 64)
        self.body = nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 64))
        self.head = nn.Linear(64, 100, bias=False)
        if tied:
            self.head.weight = self.words.weight

    def forward(self, tokens):
        x = self.body(self.words(tokens) + self.places.weight[:5])
        return self.head(x) + F.linear(x, self.words.weight)


TOKENS = treadle.tensor([[3, 99, 0, 7, 7], [1, 2, 3, 4, 5]])


@BOTH_WIDTHS
@pytest.mark.parametrize("size", [1e-30, 1e-3, 1, 1e15])
def test_each_weight_is_rounded_to_a_near_code(bits, size, device):
    weight = normal(9, 96) * size
    weight[2] = 0
    codes = F.quantize_weight(weight.to(device), bits)
    assert (codes.dtype, codes.shape) == (treadle.int8, (9, 3 * (4 * bits + 2)))
    restored = decoded(codes.cpu(), bits)
    peaks = weight.abs().view(9, 3, 32).amax(-1, keepdim=True).numpy()
    assert (abs(restored - weight.numpy()).reshape(9, 3, 32) <= peaks / (250 if bits == 8 else 5.9)).all()
    assert_close(F.dequantize_weight(codes, bits).cpu(), treadle.tensor(restored), atol=0, rtol=1e-6)


@BOTH_WIDTHS
def test_the_decomposition_restores_the_same_bits(bits):
    codes = F.quantize_weight(normal(9, 96) * 10 ** treadle.linspace(-37, 15, 9)[:, None], bits)
    expected = decoded(codes, bits)
    np.testing.assert_array_equal(F.dequantize_weight(codes, bits).numpy(), expected)
    np.testing.assert_array_equal(F.dequantize_weight(codes, bits, treadle.float64).numpy(), expected)


@BOTH_WIDTHS
def test_a_weight_that_is_not_finite_is_not_hidden(bits):
    weight = normal(3, 32)
    weight[0, 4], weight[1, 9] = np.nan, np.inf
    result = F.quantized_linear(normal(1, 32), F.quantize_weight(weight, bits), bits)
    assert result.isfinite().tolist() == [[False, False, True]]


@BOTH_WIDTHS
@pytest.mark.parametrize("dtype", [treadle.float32, treadle.bfloat16, treadle.float64])
@pytest.mark.parametrize(("m", "n", "k"), [(1, 203, 32), (3, 5, 96), (4, 64, 160), (19, 150, 2112), (300, 70, 64)])
def test_the_product_is_that_with_the_restored_weights(m, n, k, dtype, bits, device):
    x, codes = normal(m, k).to(dtype), F.quantize_weight(normal(n, k) / k**0.5, bits)
    expected = x.double() @ treadle.tensor(decoded(codes, bits)).double().T
    assert_close(F.quantized_linear(x.to(device), codes.to(device), bits).cpu(), expected.to(dtype))


@BOTH_WIDTHS
def test_the_input_and_the_bias_have_gradients(bits):
    x, bias, g = normal(2, 3, 64).requires_grad_(), normal(10).requires_grad_(), normal(2, 3, 10)
    codes = F.quantize_weight(normal(10, 64), bits)
    F.quantized_linear(x, codes, bits, bias).backward(g)
    assert_close(x.grad, g @ treadle.tensor(decoded(codes, bits)))
    assert_close(bias.grad, g.sum((0, 1)))


def test_linear_reads_the_codes_of_restored_weights_until_those_change():
    codes, x = F.quantize_weight(normal(48, 64)), normal(1, 64)
    treadle.synchronize()
    before = treadle.stats()["kernels"]
    result = F.linear(x, F.dequantize_weight(codes))
    treadle.synchronize()
    assert treadle.stats()["kernels"] == before + 1
    assert treadle.equal(result, F.quantized_linear(x, codes))
    weight = F.dequantize_weight(codes)
    codes.zero_()
    assert treadle.equal(F.linear(x, weight), result)
    assert_close(F.linear(x[:, :32], weight.view(96, 32)), x[:, :32] @ weight.view(96, 32).T)
    weight.numpy()[:] = 0
    assert not F.linear(x, weight).any()


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(("bits", "error"), [(8, 0.02), (4, 0.2)])
def test_a_model_is_converted_in_place(bits, error, tied):
    model = Tiny(tied)
    expected = model(TOKENS)
    assert treadle.quantize(model, bits) is model
    assert isinstance(model.words, QuantizedEmbedding) and isinstance(model.head, QuantizedLinear)
    assert [layer.bits for layer in (model.words, model.head, model.body[0])] == [8, 8, bits]
    assert (model.head.weight_codes is model.words.weight_codes) == tied
    assert 0 < (model(TOKENS) - expected).norm() / expected.norm() < error
    assert model.to(treadle.bfloat16)(TOKENS).dtype == model.head.weight.dtype == treadle.bfloat16


def test_what_cannot_be_converted_is_left():
    class Own(nn.Linear):
        pass

    model = nn.ModuleList([nn.Linear(33, 4), Own(32, 4), nn.Linear(32, 4), nn.Embedding(4, 32, max_norm=1)])
    model[2].weight = model[1].weight
    assert not any(isinstance(layer, QuantizedLinear | QuantizedEmbedding) for layer in treadle.quantize(model))


@BOTH_WIDTHS
def test_a_quantised_model_is_saved_copied_and_traced(bits, tmp_path):
    model = treadle.quantize(Tiny(), bits).eval()
    expected = model(TOKENS)
    treadle.save(model.state_dict(), tmp_path / "weights")
    blank = Tiny()
    nn.init.zeros_(blank.words.weight)
    treadle.quantize(blank, bits).load_state_dict(treadle.load(tmp_path / "weights"))
    treadle.jit.trace(model, (TOKENS,)).save(tmp_path / "program")
    assert (tmp_path / "program").stat().st_size < 2 * sum(weight.numel() for weight in Tiny().parameters())
    for twin in (
        blank,
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        treadle.jit.load(tmp_path / "program"),
    ):
        assert treadle.equal(twin(TOKENS), expected)


def test_mistakes_are_named():
    codes = F.quantize_weight(normal(4, 64))
    with pytest.raises(ValueError, match="8 or 4"):
        treadle.quantize(nn.Linear(32, 2), bits=3)
    with pytest.raises(TypeError, match="must be a Module"):
        treadle.quantize(codes)
    with pytest.raises(RuntimeError, match="multiple of 32"):
        F.quantize_weight(normal(4, 33))
    with pytest.raises(RuntimeError, match="multiple of 18"):
        F.dequantize_weight(codes, 4)
    with pytest.raises(RuntimeError, match="rows have 64 weights"):
        F.quantized_linear(normal(2, 32), codes)

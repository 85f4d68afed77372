"""Packed sequences, normalised weights, and parameters as one vector."""

import numpy as np
import pytest

pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")

LENGTHS = [2, 5, 1, 5]


def test_packing_and_padding(lib):
    rnn = lib.nn.utils.rnn
    packed = rnn.pack_padded_sequence(lib.tensor([[1, 0, 0], [2, 3, 4], [5, 6, 0]]), [1, 3, 2], True, False)
    assert [part.tolist() for part in packed] == [[2, 5, 1, 3, 6, 4], [3, 2, 1], [1, 2, 0], [2, 0, 1]]
    padded, lengths = rnn.pad_packed_sequence(packed.to(lib.float64), True, -1, total_length=4)
    assert (padded.tolist(), lengths.tolist()) == ([[1, -1, -1, -1], [2, 3, 4, -1], [5, 6, -1, -1]], [1, 3, 2])
    assert rnn.pack_sequence([lib.tensor([1, 2]), lib.tensor([3])]).data.tolist() == [1, 3, 2]
    for bad in ([1, 2], [2, 0]):
        with pytest.raises(RuntimeError):
            rnn.pack_padded_sequence(lib.ones(2, 2), bad)


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_a_packed_batch_gives_what_each_sequence_gives_alone(lib, kind):
    rnn = lib.nn.utils.rnn
    layer = getattr(lib.nn, kind)(3, 4, 2, bidirectional=True, batch_first=True).double()
    x = lib.randn(4, 5, 3, dtype=lib.float64, requires_grad=True)
    state = lib.randn(2 if kind == "LSTM" else 1, 4, 4, 4, dtype=lib.float64)

    def run(inputs, state):
        output, final = layer(inputs, tuple(state) if kind == "LSTM" else state[0])
        return output, lib.stack(final) if kind == "LSTM" else final[None]

    def with_gradients(*results):
        return results, lib.autograd.grad(sum(y.sin().sum() for y in results), [x, *layer.parameters()])

    packed, final = run(rnn.pack_padded_sequence(x, LENGTHS, True, False), state)
    outputs, finals = zip(*(run(x[i, :length], state[:, :, i]) for i, length in enumerate(LENGTHS)))
    lib.testing.assert_close(
        with_gradients(rnn.pad_packed_sequence(packed)[0], final),
        with_gradients(rnn.pad_sequence(outputs), lib.stack(finals, 2)),
    )
    with pytest.raises(RuntimeError):
        run(rnn.pack_padded_sequence(x[1:3], [5, 1], True), state)


@pytest.mark.parametrize(("dim", "lengths"), [(0, [[5], [12]]), (1, [[3, 160**0.5]]), (None, 13)])
def test_weight_norm(lib, dim, lengths):
    layer = lib.nn.Linear(2, 2, bias=False)
    layer.load_state_dict({"weight": lib.tensor([[3.0, 4], [0, 12]])})
    lib.nn.utils.weight_norm(layer, dim=dim)
    assert list(layer.state_dict()) == ["weight_g", "weight_v"]
    assert layer.weight_g.shape == np.shape(lengths)
    np.testing.assert_allclose(layer.weight_g.tolist(), lengths, rtol=1e-6)

    layer.weight_g.data *= 2
    layer.weight_v.data *= 5
    output = layer(lib.ones(2))
    output.sum().backward()
    assert output.tolist() == pytest.approx([14, 24])
    assert (layer.weight_v.grad * layer.weight_v).sum().item() == pytest.approx(0, abs=1e-5)

    lib.nn.utils.remove_weight_norm(layer)
    assert (list(layer.state_dict()), layer(lib.ones(2)).tolist()) == (["weight"], output.tolist())


def test_spectral_norm(lib):
    layer = lib.nn.Linear(3, 2, bias=False)
    layer.load_state_dict({"weight": lib.tensor([[0.0, 4, 0], [1, 0, 0]])})
    lib.nn.utils.spectral_norm(layer, n_power_iterations=10)
    assert list(layer.state_dict()) == ["weight_orig", "weight_u", "weight_v"]
    (layer(lib.ones(3)) + layer(lib.ones(3))).sum().backward()
    np.testing.assert_allclose(layer.weight_orig.grad.tolist(), [[0.5, -0.125, 0.5], [0.5] * 3], atol=1e-6)

    layer.weight_u.fill_(7)
    layer.eval()(lib.ones(3))
    assert layer.weight_u.tolist() == [7, 7]
    layer.train()(lib.ones(3))
    lib.nn.utils.remove_spectral_norm(layer)
    assert (list(layer.state_dict()), layer(lib.ones(3)).tolist()) == (["weight"], pytest.approx([1, 0.25]))


def test_parameters_as_one_vector(lib):
    layer = lib.nn.Linear(2, 1)
    lib.nn.utils.vector_to_parameters(lib.tensor([1.0, 2, 3]), layer.parameters())
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[1, 2]], [3])
    assert lib.nn.utils.parameters_to_vector(layer.parameters()).tolist() == [1, 2, 3]

"""What the layers do, without PyTorch to compare with."""

import copy
import math
import pickle

import numpy as np
import pytest

import treadle
from layer_records import each_layer
from op_harness import assert_same, flatten, read
from treadle import nn
from treadle.testing import assert_close


@each_layer
def test_gradients_match_finite_differences(record, device):
    module, sample = record.build(nn).double().to(device), record.sample()
    tensors = sample.tensors(treadle, device)
    leaves = [tensors[i].requires_grad_() for i in sample.differentiable] + list(module.parameters())
    directions = [treadle.randn_like(leaf) for leaf in leaves]

    def loss_after(step):
        with treadle.no_grad():
            for leaf, direction in zip(leaves, directions):
                leaf.add_(direction, alpha=step)
        return sum(y.sin().sum() for y in flatten(record.run(treadle, module, tensors)) if y.requires_grad)

    loss_after(0).backward()
    slope = sum((leaf.grad * direction).sum().item() for leaf, direction in zip(leaves, directions))
    assert (loss_after(1e-7).item() - loss_after(-2e-7).item()) / 2e-7 == pytest.approx(slope, rel=1e-5, abs=1e-5)


@each_layer
def test_copies_compute_the_same(record):
    module = record.build(nn).double()
    copies = [copy.deepcopy(module), record.build(nn).double()]
    copies[1].load_state_dict(module.state_dict())
    if "<locals>" not in type(module).__qualname__:
        copies.append(pickle.loads(pickle.dumps(module)))
    tensors = record.sample().tensors(treadle, "cpu")
    expected, *others = ([read(y) for y in flatten(record.run(treadle, m, tensors))] for m in [module, *copies])
    for other in others:
        assert_same(other, expected, tolerance=0)


def test_batch_norm_tracks_unbiased_statistics(device):
    layer, x = nn.BatchNorm1d(1, momentum=0.5).to(device), treadle.tensor([[1.0], [3.0]], device=device)
    layer(x)
    assert [tensor.item() for tensor in layer.buffers()] == [1.0, 1.5, 1]
    assert layer.eval()(x)[1].item() == pytest.approx(2 / math.sqrt(1.5 + 1e-5))
    assert layer.num_batches_tracked.item() == 1


def test_batch_norm_without_momentum_averages_all_batches():
    layer = nn.BatchNorm1d(1, momentum=None)
    for mean in (1.0, 2.0, 6.0):
        layer(treadle.full((2, 1), mean))
    assert layer.running_mean.item() == pytest.approx(3)


def test_refused_batch_changes_no_statistic():
    layer = nn.BatchNorm1d(2)
    with pytest.raises(ValueError, match="more than 1 value"):
        layer(treadle.ones(1, 2))
    assert [tensor.tolist() for tensor in layer.buffers()] == [[0, 0], [1, 1], 0]


def test_embedding_padding_row_stays_zero(device):
    layer = nn.Embedding(4, 2, padding_idx=-1, device=device)
    layer(treadle.tensor([3, 0, 0], device=device)).sum().backward()
    assert layer.weight[3].tolist() == [0, 0]
    assert layer.weight.grad[:, 0].tolist() == [2, 0, 0, 0]
    assert not nn.Embedding.from_pretrained(treadle.ones(2, 3)).weight.requires_grad


def logistic(x):
    return 1 / (1 + np.exp(-x))


def test_lstm_and_gru_follow_their_equations():
    x = np.random.default_rng(0).normal(size=(4, 3))
    lstm, gru = nn.LSTM(3, 2).double(), nn.GRU(3, 2).double()

    w_input, w_hidden, b_input, b_hidden = (p.detach().numpy() for p in lstm.parameters())
    hidden = cell = np.zeros(2)
    for step in x:
        i, f, g, o = np.split(w_input @ step + b_input + w_hidden @ hidden + b_hidden, 4)
        cell = logistic(f) * cell + logistic(i) * np.tanh(g)
        hidden = logistic(o) * np.tanh(cell)
    output, state = lstm(treadle.tensor(x))
    np.testing.assert_allclose([output[-1].tolist(), state[1][0].tolist()], [hidden, cell])

    w_input, w_hidden, b_input, b_hidden = (p.detach().numpy() for p in gru.parameters())
    hidden = np.zeros(2)
    for step in x:
        a, b = np.split(w_input @ step + b_input, 3), np.split(w_hidden @ hidden + b_hidden, 3)
        keep = logistic(a[1] + b[1])
        hidden = (1 - keep) * np.tanh(a[2] + logistic(a[0] + b[0]) * b[2]) + keep * hidden
    np.testing.assert_allclose(gru(treadle.tensor(x))[1][0].tolist(), hidden)


def lstm_results(layer, x, state):
    """The outputs, the gradients of everything, and those of a penalty on the gradients."""
    dtype = layer.weight_hh_l0.dtype
    inputs = [part.to(dtype).requires_grad_() for part in (x.clone(), *state.clone())]
    leaves = [*inputs, *layer.parameters()]
    # The second call starts from a state that depends on the weights.
    output, (hidden, memory) = layer(inputs[0], layer(inputs[0], inputs[1:])[1])
    loss = output.mul_(2).sin().sum() + hidden.square().sum() + memory.cos().sum()
    first = treadle.autograd.grad(loss, leaves, retain_graph=True)
    penalty = sum(gradient.square().mean() for gradient in treadle.autograd.grad(loss, leaves, create_graph=True))
    return [value.float() for value in (output, hidden, memory, *first, *treadle.autograd.grad(penalty, leaves))]


@pytest.mark.parametrize(("batch", "size"), [((), 1), ((3,), 21), ((19,), 64), ((1,), 130), ((9,), 161)])
def test_an_lstm_in_one_kernel_agrees_with_its_steps_in_float64(batch, size):
    layer = nn.LSTM(3, size, num_layers=2, bidirectional=True)
    x, state = treadle.randn(4, *batch, 3), treadle.randn(2, 4, *batch, size)
    for found, expected in zip(lstm_results(layer, x, state), lstm_results(layer.double(), x, state), strict=True):
        assert_close(found, expected, rtol=0, atol=2e-5 * expected.abs().max().item())


def test_an_lstms_kernels_do_not_grow_with_its_sequence():
    def kernels(steps):
        layer, x = nn.LSTM(3, 8), treadle.randn(steps, 2, 3)
        treadle.synchronize()
        before = treadle.stats()["kernels"]
        layer(x)[0].sum().backward()
        treadle.synchronize()
        return treadle.stats()["kernels"] - before

    assert kernels(5) == kernels(50)


def test_recurrent_dropout_acts_between_layers_in_training():
    layer, x, y = nn.GRU(3, 4, 2, dropout=1.0), treadle.randn(5, 3), treadle.randn(5, 3)
    assert treadle.equal(layer(x)[0], layer(y)[0])
    assert not treadle.equal(layer.eval()(x)[0], layer(y)[0])


def test_attention_is_the_same_with_and_without_weights(device):
    layer, x = nn.MultiheadAttention(8, 2, device=device), treadle.randn(5, 3, 8, device=device)
    mask = nn.Transformer.generate_square_subsequent_mask(5, device=device)
    output, weights = layer(x, x, x, attn_mask=mask)
    assert_close(weights.sum(-1), treadle.ones(3, 5, device=device))
    assert not weights.triu(1).any()
    assert_close(layer(x, x.clone(), x, attn_mask=mask < 0, need_weights=False)[0], output)
    assert_close(layer(x, x, x, attn_mask=mask, need_weights=False, is_causal=True)[0], output)


def ones(*shape):
    return treadle.ones(shape)


@pytest.mark.parametrize(
    ("kind", "message", "action"),
    [
        (ValueError, "3 groups", lambda: nn.Conv2d(4, 6, 1, groups=3)),
        (ValueError, "stride", lambda: nn.Conv2d(1, 1, 3, 2, "same")),
        (ValueError, "padding_mode", lambda: nn.Conv1d(1, 1, 3, padding_mode="mirror")),
        (ValueError, "from 5 to 6", lambda: nn.ConvTranspose2d(1, 1, 3, 2)(ones(1, 2, 2), (7, 5))),
        (ValueError, "expected 4D", lambda: nn.BatchNorm2d(3)(ones(2, 3))),
        (ValueError, "probability", lambda: nn.Dropout(1.1)),
        (ValueError, "proj_size", lambda: nn.GRU(2, 3, proj_size=1)),
        (ValueError, "float64", lambda: nn.LSTM(2, 3)(ones(4, 2).double())),
        (RuntimeError, "2 features, not 5", lambda: nn.LSTM(2, 3)(ones(4, 1, 5))),
        (RuntimeError, "no time steps", lambda: nn.GRU(2, 3)(ones(0, 1, 2))),
        (RuntimeError, r"hidden state must be \[1, 2, 3\]", lambda: nn.GRU(2, 3)(ones(4, 2, 2), ones(1, 1, 3))),
        (RuntimeError, "2 tensors", lambda: nn.LSTMCell(2, 3)(ones(4, 2), ones(4, 3))),
        (AssertionError, "divisible", lambda: nn.MultiheadAttention(5, 2)),
        (RuntimeError, "attn_mask", lambda: nn.MultiheadAttention(2, 1)(*[ones(3, 2)] * 3, attn_mask=ones(2, 3))),
        (RuntimeError, "is_causal", lambda: nn.MultiheadAttention(2, 1)(*[ones(3, 2)] * 3, is_causal=True)),
        (ValueError, "`cutoffs`", lambda: nn.AdaptiveLogSoftmaxWithLoss(4, 5, [3, 2])),
    ],
)
def test_bad_use_is_refused(kind, message, action):
    with pytest.raises(kind, match=message):
        action()

"""Each layer beside PyTorch's, with the same state."""

import numpy as np
import pytest

import treadle
from layer_records import each_layer
from op_harness import assert_same, flatten, read

pytestmark = pytest.mark.peer


def observe(torch, record, module, device):
    """The outputs, the gradients and the state, after two calls in training and one outside it."""
    sample, seen = record.sample(), []
    for training in (True, True, False):
        tensors = sample.tensors(torch, device)
        inputs = [tensors[i].requires_grad_() for i in sample.differentiable]
        outputs = flatten(record.run(torch, module.train(training), tensors))
        sum((y * y + y).sum() for y in outputs if y.requires_grad).backward()
        seen += map(read, [*outputs, *(leaf.grad for leaf in [*inputs, *module.parameters()])])
    return seen + [read(tensor) for tensor in module.state_dict().values()]


@each_layer
def test_same_state_gives_same_results(record, device, torch):
    torch.manual_seed(0)
    ours, theirs = record.build(treadle.nn).double().to(device), record.build(torch.nn).double()
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.2)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict({name: treadle.tensor(tensor.numpy()) for name, tensor in theirs.state_dict().items()})
    assert_same(observe(treadle, record, ours, device), observe(torch, record, theirs, "cpu"), tolerance=10)


@each_layer
def test_same_repr(record, torch):
    expected = repr(record.build(torch.nn)).replace("NonDynamicallyQuantizableLinear", "Linear")
    assert repr(record.build(treadle.nn)) == expected


@pytest.mark.parametrize(
    "build",
    [
        lambda nn: nn.Linear(30, 900),
        lambda nn: nn.Conv2d(8, 900, 3, groups=2),
        lambda nn: nn.ConvTranspose2d(4, 900, 2),
        lambda nn: nn.Embedding(90, 40, padding_idx=-1),
        lambda nn: nn.LSTM(10, 200, proj_size=20),
        lambda nn: nn.MultiheadAttention(64, 2, kdim=32),
        lambda nn: nn.BatchNorm2d(3),
    ],
)
def test_same_initial_distribution(build, torch):
    torch.manual_seed(0)
    for ours, theirs in zip(build(treadle.nn).state_dict().values(), build(torch.nn).state_dict().values()):
        levels = [0.05, 0.5, 0.95]
        expected = np.quantile(theirs.numpy(), levels)
        np.testing.assert_allclose(np.quantile(ours.numpy(), levels), expected, atol=0.07 * np.ptp(expected))

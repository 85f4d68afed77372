"""Tensors that processes share."""

import os

import pytest

import treadle
import treadle.multiprocessing as mp

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def train(rank, model, rows):
    optimizer = treadle.optim.SGD([model.weight, model.bias][rank : rank + 1], lr=1)
    for _ in range(3):
        optimizer.zero_grad()
        model(treadle.ones(2)).backward()
        optimizer.step()
    rows[rows == rank] += 10


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_train_a_shared_model(method):
    model, grid = treadle.nn.Linear(2, 1), treadle.tensor([[5, 0], [5, 1]])
    before = [parameter.detach().clone() for parameter in model.parameters()]
    assert model.share_memory().bias.is_shared()
    column = grid[:, 1].share_memory_()
    mp.start_processes(train, (model, column), nprocs=2, start_method=method)
    treadle.testing.assert_close(list(model.parameters()), [x - 3 for x in before])
    assert grid.tolist() == [[5, 10], [5, 11]]


def test_a_tensor_that_is_sent_becomes_shared():
    x = treadle.zeros(2, 2, dtype=treadle.bool)
    kept = x.clone()
    receiver, sender = mp.Pipe(duplex=False)
    sender.send([x.t(), treadle.zeros(0)])
    received, empty = receiver.recv()
    received[0, 1] = True
    assert (x.tolist(), x.is_shared(), empty.shape) == ([[False, False], [True, False]], True, (0,))
    assert not kept.any()
    with pytest.raises(RuntimeError, match="no leaf"):
        sender.send(treadle.ones(1, requires_grad=True) * 2)


def test_shared_memory_is_given_back():
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(20):
        treadle.ones(3).share_memory_().add_(1)
    assert len(os.listdir("/proc/self/fd")) <= before


def fail(rank, status):
    if rank == 1:
        os._exit(status) if status else {}["missing"]


def test_a_failed_child_is_reported():
    with pytest.raises(mp.ProcessRaisedException, match=r"(?s)process 1 .*KeyError: 'missing'"):
        mp.start_processes(fail, (0,), nprocs=2, start_method="fork")
    with pytest.raises(mp.ProcessExitedException, match="process 1 terminated with exit code 3"):
        mp.start_processes(fail, (3,), nprocs=2, start_method="fork")

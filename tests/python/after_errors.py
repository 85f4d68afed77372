"""What tensors hold after an error, on any device. The tests of each back end call these."""

import contextlib
import random

import numpy as np
import pytest

import treadle
from treadle.nn import functional as F
from treadle.xla.core.xla_model import mark_step

WIDTH = 8
#: A large tensor is this many equal rows of int64, which is 2 MiB. NumPy follows one row.
ROWS = 1 << 15
LARGE_BYTES = ROWS * WIDTH * 8


def _write_column(x, y):
    x[:, 2] = y[:1, 5]


def _add_to_columns(x, y):
    x[:, 1:4] += y[:1, :3] * 1


def _accumulate(x, y):
    x += y[-1:] * 3


def _overwrite(x, y):
    x[...] = y[:1]


#: Each makes at most one write, as its last call, and works alike on tensors and arrays.
WRITES = [_write_column, _add_to_columns, _accumulate, _overwrite]
RESULTS = [
    lambda x, y: x + y,
    lambda x, y: (x * 5 - y) * (x - 1),
    lambda x, y: x.cumsum(1) + y,
    lambda x, y: x[-1:] - y[:1],
    lambda x, y: x.clone() if treadle.is_tensor(x) else x.copy(),
]


def run_short_of_memory(seed, device, leave_room):
    """A random program, for which `leave_room(n)` lets about n large tensors exist, or any number for None.

    A call that raises must have no effect, and one that returns must have it. Gives how many calls and reads raised.
    """
    rng = random.Random(seed)
    refused = {"calls": 0, "reads": 0}

    def fresh():
        row = np.arange(WIDTH)[None] * rng.randrange(1, 9)
        return treadle.tensor(row, device=device).expand(rng.choice([1, ROWS, ROWS]), WIDTH) + 1, row + 1

    def call():
        (x, x_row), (y, y_row) = rng.choices(pairs, k=2)
        if rng.random() < 0.5:
            write = rng.choice(WRITES)
            write(x, y)
            write(x_row, y_row)
        else:
            op = rng.choice(RESULTS)
            pairs.append((op(x, y), op(x_row, y_row)) if rng.random() < 0.8 else fresh())

    leave_room(None)
    pairs = [fresh() for _ in range(3)]
    for _ in range(80):
        choice = rng.random()
        if choice < 0.2:
            leave_room(rng.randrange(10))
        elif choice < 0.35 and len(pairs) > 3:
            del pairs[rng.randrange(len(pairs))]
        elif choice < 0.5:
            x, row = rng.choice(pairs)
            try:
                assert x[-1].tolist() == row[0].tolist(), f"seed {seed}"
            except treadle.OutOfMemoryError:
                refused["reads"] += 1
            del x
        else:
            try:
                call()
            except treadle.OutOfMemoryError:
                refused["calls"] += 1
    leave_room(None)
    for x, row in pairs:
        assert (x.cpu().numpy() == row).all(), f"seed {seed}"
    return refused


def check_random_programs(seeds, device, leave_room):
    counts = [run_short_of_memory(seed, device, leave_room) for seed in seeds]
    assert all(sum(count[kind] for count in counts) > 0 for kind in ("calls", "reads")), counts


def check_search_for_the_largest_batch(device):
    """The steps are small enough to be deferred whole. Memory must be limited to some tens of MiB."""
    layers = [treadle.nn.Linear(4, 64), treadle.nn.ReLU(), treadle.nn.Linear(64, 64), treadle.nn.BatchNorm1d(64)]
    model = treadle.nn.Sequential(*layers).to(device)
    optimizer = treadle.optim.SGD(model.parameters(), lr=0.01)

    def step(size):
        optimizer.zero_grad()
        model(treadle.ones(size, 4, device=device)).square().mean().backward()
        optimizer.step()

    size = 4096
    with pytest.raises(treadle.OutOfMemoryError):
        while True:
            step(size)
            size *= 2
    assert size > 4096
    step(4096)
    assert all(value.cpu().isfinite().all() for value in model.state_dict().values())


def _assert_spoiled(tensor):
    for _ in range(2):
        with pytest.raises(IndexError, match=r"depends on an op that failed: \w+: .* out of bounds"):
            tensor.cpu()
    with pytest.raises(IndexError, match="depends on an op that failed"):
        (tensor * 2).cpu()


def check_writes_by_a_bad_index(device):
    good, bad = (treadle.tensor(index, device=device) for index in ([1, 2], [1, 9]))
    values = treadle.ones(2, device=device)
    for write in (
        lambda x, index: x.index_put_((index,), values),
        lambda x, index: x.scatter_add_(0, index, values),
    ):
        before, target, after = (treadle.zeros(4, device=device) for _ in range(3))
        earlier = target + 1
        for x, index in ((before, good), (target, bad), (after, good)):
            write(x, index)
        later = target + 1
        with pytest.raises((IndexError, RuntimeError), match="index 9"):
            treadle.synchronize(device)
        assert before.tolist() == after.tolist() == [0, 1, 1, 0] and earlier.tolist() == [1] * 4
        for tensor in (target, target[:1], later):
            with pytest.raises((IndexError, RuntimeError), match="depends on an op that failed"):
                tensor.tolist()
        assert target.zero_().tolist() == [0] * 4


def check_a_fault_spoils_only_its_dependants(device):
    table = treadle.arange(4.0, device=device)
    good, bad = (treadle.tensor([index], device=device) for index in (3, 4))
    # More checks than the verdict has bits.
    total = treadle.zeros(1, device=device)
    for _ in range(50):
        total += table[good]
        mark_step()
    first, between, second = table[bad], table[good], table[bad + 1]
    mark_step()
    with pytest.raises(IndexError, match="index 4"):
        total.tolist()
    assert total.tolist() == [150] and between.tolist() == [3]
    _assert_spoiled(first)
    _assert_spoiled(second)

    weight = treadle.ones(1, 4, device=device, requires_grad=True)
    F.cross_entropy(weight, bad).backward()
    treadle.optim.SGD([weight], lr=1).step()
    with pytest.raises(IndexError, match="cross_entropy"):
        treadle.synchronize(device)
    _assert_spoiled(weight.detach())


def check_a_fault_in_a_loop(device):
    table = treadle.arange(1, 5, device=device)
    start = treadle.zeros(1, dtype=treadle.int64, device=device)
    results = []
    with contextlib.suppress(IndexError):
        results = treadle.repeat(8, lambda index, previous: (table[index], index + 0), [start, start])
        treadle.synchronize(device)
    for result in results:
        _assert_spoiled(result)
    assert table[start].tolist() == [1]


LATE_FAULTS = [check_writes_by_a_bad_index, check_a_fault_spoils_only_its_dependants, check_a_fault_in_a_loop]

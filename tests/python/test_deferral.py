"""Faults that lazy and fusing libraries are known for: in order of writes, aliasing, shared memory and randomness."""

import numpy as np
import pytest

import treadle

#: Below and above the sizes at which work is tiled and shared among threads.
SIZES = pytest.mark.parametrize("n", [3, 70001])
F = treadle.nn.functional


@pytest.fixture(autouse=True)
def on_device(device):
    treadle.set_default_device(device)
    yield
    treadle.set_default_device("cpu")


WRITES = {
    "mul_": lambda x: x.mul_(10),
    "iadd": lambda x: x.__iadd__(x),
    "slice": lambda x: x.__setitem__(slice(1, None), 0),
    "mask": lambda x: x.__setitem__(x > 1, -1),
    "index": lambda x: x.__setitem__(treadle.tensor([0, 2]), 7),
    "view": lambda x: x.view(1, -1).t().neg_(),
    "data": lambda x: x.data.add_(1),
    "copy_": lambda x: x.copy_(x.flip(0)),
    "zero_": lambda x: x.zero_(),
    "out": lambda x: treadle.add(x, 1, out=x),
    "uniform_": lambda x: x.uniform_(),
    "index_add_": lambda x: x.index_add_(0, treadle.tensor([1, 1]), treadle.ones(2)),
}


@SIZES
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_result_predates_later_writes(write, n):
    x, a = treadle.arange(n, dtype=treadle.float64).float() % 7 + 1, np.arange(n) % 7 + 1
    results = [x * x + 1, x.sum(), x.cumsum(0), x[1:] - x[:-1], treadle.cat([x, x]), x[None] @ x[:, None], x.long()]
    write(x)
    between = x + 0
    after = x.tolist()
    x.fill_(-5)
    expected = [a * a + 1, a.sum(), a.cumsum(), np.diff(a), np.tile(a, 2), [[a @ a]], a]
    assert after != a.tolist()
    assert between.tolist() == after
    for result, values in zip(results, expected):
        np.testing.assert_array_equal(result.tolist(), values)


@pytest.mark.parametrize("dtype", [treadle.float32, treadle.int64, treadle.float16])
def test_identities_and_repeats_own_their_memory(dtype):
    x, yes = treadle.tensor([2, 4], dtype=dtype), treadle.tensor(True)
    same = [x + 0, 0 + x, x - 0, x * 1, x // 1, x**1, x.clone(), x.abs(), x.floor(), x.round(), x.clamp(0, 9), -(-x)]  # noqa: B002
    same += [treadle.cat([x]), x[None].sum(0), x[None].amax(0), x.repeat(1), x.roll(0), F.pad(x, (0, 0)), x[[0, 1]]]
    same += [treadle.where(yes, x, x), x.masked_fill(~yes, 0), x.nan_to_num(), x.to(dtype, copy=True), x + 0, x * 1]
    for i, y in enumerate(same):
        y.add_(10 * i)
    assert x.tolist() == [2, 4]
    assert [y.tolist() for y in same] == [[2 + 10 * i, 4 + 10 * i] for i in range(len(same))]


ALIASES = {
    "dropout": lambda x: F.dropout(x, p=0.3, training=False),
    "identity": lambda x: treadle.nn.Identity()(x),
    "to": lambda x: x.to(x.device, x.dtype).float(),
    "contiguous": lambda x: x.contiguous(),
    "reshape": lambda x: x.reshape(2, 1).flatten(),
    "as_tensor": treadle.as_tensor,
    "detach": lambda x: x.detach(),
    "split": lambda x: x.split(2)[0],
    "iter": lambda x: next(iter(x[None])),
    "real": lambda x: x.real,
    "parameter": lambda x: treadle.nn.Parameter(x, requires_grad=False),
}


@pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)
def test_aliases_share_writes(alias):
    x = treadle.tensor([0.0, 4.0]) + 1
    alias(x).sub_(2)
    assert x.tolist() == [-1, 3]


def test_rebinding_data_leaves_old_views():
    p = treadle.ones(4)
    view = p.view(2, 2)
    p.data.mul_(3)
    p.data = p.data * 7
    assert (view.tolist(), p.tolist()) == ([[3, 3], [3, 3]], [21] * 4)


def test_a_pending_update_is_applied_once():
    g = treadle.tensor([2.0, 4.0]) * 2
    m, v = treadle.ones(2), treadle.ones(2)
    m.mul_(0.5).add_(g)
    v.mul_(0.5).add_(g * g)
    assert [x.tolist() for x in (v, m, v, v - m)] == [[16.5, 64.5], [4.5, 8.5], [16.5, 64.5], [12, 56]]


@pytest.mark.parametrize("n", [3, 131, 400])
@pytest.mark.parametrize(
    "mix", [lambda x: x.T * 2 + x, lambda x: x - x[0], lambda x: x - x[:, -1:], lambda x: x * 2 - x.sum(0) + x[-1, -1]]
)
def test_a_temporary_is_complete_before_it_is_stored(mix, n):
    x = treadle.arange(n * n).reshape(n, n)
    x.tolist()
    x.copy_(mix(x))
    assert x.tolist() == mix(np.arange(n * n).reshape(n, n)).tolist()


@SIZES
def test_a_clone_protects_an_overlapping_shift(n):
    right, left, reverse = treadle.arange(n), treadle.arange(n), treadle.arange(n)
    right[1:] = right[:-1].clone()
    left[:-1] += left[1:].clone()
    reverse[:] = reverse.flip(0)
    assert right.tolist() == [0, *range(n - 1)]
    assert left.tolist() == [*range(1, 2 * n - 1, 2), n - 1]
    assert reverse.tolist() == list(range(n))[::-1]


@pytest.mark.parametrize("write", ["mul_", "iadd", "copy_", "out", "uniform_"])
def test_a_write_to_an_expanded_tensor_is_refused(write):
    x = treadle.tensor([3.0])
    with pytest.raises(RuntimeError):
        WRITES[write](x.expand(4))
    assert x.tolist() == [3]


@SIZES
@pytest.mark.parametrize(
    "share", [treadle.from_numpy, lambda a: treadle.from_dlpack(a), lambda a: treadle.as_tensor(a, device="cpu")]
)
def test_ops_read_a_shared_array_at_the_call(share, n, device):
    array = np.zeros(n, np.float32)
    x, results = share(array), []
    for step in (1, 2, 3):
        array[:] = step
        results += [x * 2 + 1, x[1:].clone(), x.to(device, copy=True), x.amax(0, True)]
    array[:] = -9
    assert [y[-1].item() for y in [*results, x]] == [3, 1, 1, 1, 5, 2, 2, 2, 7, 3, 3, 3, -9]


@pytest.mark.parametrize("export", [lambda x: x.numpy(), np.asarray, np.from_dlpack, lambda x: x.detach()[:].numpy()])
def test_an_exported_array_stays_live(export):
    x = treadle.arange(3.0, device="cpu") + 1
    before_export = x * 2
    array = export(x)
    x.mul_(2)
    assert array.tolist() == [2, 4, 6]
    earlier = x + 0.5
    array[0] = 50
    later = x + 0.5
    assert [y.tolist() for y in (later, earlier, before_export)] == [[50.5, 4.5, 6.5], [2.5, 4.5, 6.5], [2, 4, 6]]


def test_tensor_copies_an_array():
    array = np.ones(3)
    x = treadle.tensor(array)
    array[:] = 2
    assert x.tolist() == [1, 1, 1]


DRAWS = {
    "rand": lambda: treadle.rand(64),
    "randn_like": lambda: treadle.randn_like(treadle.ones(64)),
    "randint": lambda: treadle.randint(1000, (64,)),
    "randperm": lambda: treadle.randperm(64),
    "bernoulli": lambda: treadle.bernoulli(treadle.full((64,), 0.5)),
    "multinomial": lambda: treadle.multinomial(treadle.ones(64), 32),
    "normal_": lambda: treadle.empty(64).normal_(),
    "dropout": lambda: F.dropout(treadle.ones(64), 0.5),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_the_stream_follows_calls_and_not_reads(draw):
    treadle.manual_seed(5)
    first, second = draw().tolist(), draw().tolist()
    assert first != second
    assert (draw() != draw()).any()

    treadle.manual_seed(5)
    draw()
    assert draw().tolist() == second

    treadle.manual_seed(5)
    a, b = draw(), draw()
    treadle.manual_seed(6)
    other = draw()
    treadle.manual_seed(5)
    assert [x.tolist() for x in (draw(), b, a)] == [first, second, first]
    assert other.tolist() != first


@pytest.mark.parametrize("step", [lambda y: y + 1, lambda y: y.view(2).add_(1).clone()], ids=["add", "in place"])
def test_a_deep_chain_is_dropped_or_differentiated_without_recursion(step):
    x = treadle.zeros(2, requires_grad=True)
    for _ in range(2):
        y = x.clone()
        for _ in range(100_000):
            y = step(y)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([100_000] * 2, [1, 1])

"""Sorting, searching and scanning at the sizes where their kernels change method."""

import numpy as np
import pytest

import treadle

RNG = np.random.default_rng(0)
ROWS = {
    "normal": RNG.standard_normal((2, 20_000)).astype(np.float32),
    "many short": RNG.standard_normal((500, 40)),
    "few values": RNG.integers(-3, 3, (2, 9000)),
    "all of int64": RNG.integers(-(2**63) + 1, 2**63 - 1, (1, 9000)),
    "every magnitude": 2.0 ** RNG.integers(-1000, 1000, (1, 9000)) * RNG.choice([-1, 1], 9000),
    "clusters": (2 ** RNG.integers(0, 62, (1, 9000))) + RNG.integers(0, 3, 9000),
    "ascending": np.arange(9000, dtype=np.int32)[None],
    "constant": np.ones((1, 9000), np.float32),
}


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("name", ROWS)
def test_long_rows_sort_stably_and_topk_is_their_start(name, descending, device):
    rows = ROWS[name]
    expected = np.argsort(-rows if descending else rows, kind="stable")
    x = treadle.tensor(rows, device=device)
    np.testing.assert_array_equal(x.argsort(descending=descending).cpu().numpy(), expected)
    for k in (1, 7, rows.shape[1] // 80, rows.shape[1] // 2):
        np.testing.assert_array_equal(x.topk(k, largest=descending).indices.cpu().numpy(), expected[:, :k])


def test_nan_is_the_largest_in_a_long_row(device):
    x = treadle.arange(5000.0, device=device)
    x[[17, 4000]] = float("nan")
    assert x.topk(3).indices.tolist() == [17, 4000, 4999]
    assert x.topk(2, largest=False).indices.tolist() == [0, 1]
    assert treadle.searchsorted(x.sort().values, x[16:18], right=True).tolist() == [17, 5000]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("arrange", [np.sort, np.asarray])
def test_searchsorted_in_a_long_sequence(arrange, side, device):
    rng = np.random.default_rng(1)
    sequence, values = np.sort(rng.integers(0, 900, 3001)), arrange(rng.integers(-5, 905, 5000))
    found = treadle.searchsorted(*(treadle.tensor(a, device=device) for a in (sequence, values)), side=side)
    np.testing.assert_array_equal(found.cpu().numpy(), np.searchsorted(sequence, values, side))


def test_searchsorted_does_not_narrow_the_value():
    assert treadle.searchsorted(treadle.tensor([1, 100, 200], dtype=treadle.uint8), 300).item() == 3


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_cumsum_of_wide_arrays(dim, device):
    x = np.random.default_rng(2).integers(-9, 9, (3, 70, 300))
    np.testing.assert_array_equal(treadle.tensor(x, device=device).cumsum(dim).cpu().numpy(), x.cumsum(dim))


def test_cumsum_of_a_long_row_does_not_drift():
    assert treadle.full((1_000_000,), 0.1).cumsum(0)[-1].item() == pytest.approx(100_000, rel=1e-7)


def test_results_own_their_memory():
    x = treadle.tensor([[3.0, 1.0, 2.0]])
    for result in (x.sort()[0], x.topk(1)[0], x.median(1)[0], x.cumsum(0), x.flip(0), x.roll(0, 0), x.repeat(1, 1)):
        assert result.is_contiguous()
        result.zero_()
    assert x.tolist() == [[3, 1, 2]]

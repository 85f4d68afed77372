"""What XLA would do otherwise than the CPU if it were left to, and views at offsets that it does not know."""

import math
import os
import random

import numpy as np
import pytest

import treadle
from random_programs import Program
from treadle.nn import functional as F


def assert_same_bits(compute):
    """`compute(device)` gives tensors."""
    outcomes = []
    for device in ("xla", "cpu"):
        treadle.manual_seed(2**63 + 12345)
        outcomes.append([tensor.cpu().tolist() for tensor in compute(device)])
    for position, (got, want) in enumerate(zip(*outcomes, strict=True)):
        np.testing.assert_array_equal(got, want, err_msg=f"result {position}")


def test_uniform_draws_and_dropout_masks_are_the_cpus():
    assert_same_bits(
        lambda device: [
            treadle.rand(1001, device=device),
            treadle.rand(7, 9, dtype=treadle.float64, device=device),
            treadle.empty(1001, device=device).uniform_(-0.3, 1.7),
            treadle.randint(10**12, (100,), device=device),
            F.dropout(treadle.ones(1001, device=device), 0.3),
        ]
    )


def test_arithmetic_is_not_rewritten():
    def compute(device):
        x = treadle.arange(1, 200, dtype=treadle.float64).to(device)
        y = (treadle.arange(1, 200) / 7).to(device)
        return [x * 49 / 49, y * 1.1 + 0.3, y.bfloat16().float(), y.half().float(), (y * 100).exp().log().isinf()]

    assert_same_bits(compute)


def test_logarithms_of_whole_powers_are_whole():
    powers = treadle.arange(-30, 31).float()
    assert treadle.equal(treadle.exp2(powers.to("xla")).log2().cpu(), powers)
    assert treadle.tensor([1.0, 10.0, 1e3, 1e6], device="xla").log10().tolist() == [0, 1, 3, 6]


def test_integers_wrap_and_take_large_exponents():
    def compute(device):
        x = treadle.tensor([-(2**63), -3, -1, 0, 1, 3, 2**63 - 1], device=device)
        return [
            x.div(-1, rounding_mode="trunc"),
            x.fmod(-1),
            x ** treadle.full_like(x, 67),
            x + 2**40,
            x.to(treadle.int8),
        ]

    assert_same_bits(compute)


def test_nan_and_ties_fall_as_on_the_cpu():
    def compute(device):
        x = treadle.tensor([[1, math.nan, -0.0, 0], [1, math.nan, -math.inf, 0], [2, 2, -math.inf, -math.inf]] * 2)
        x = x.to(device)
        return [
            *x.flatten().sort(stable=True),
            *x.flatten().sort(stable=True, descending=True),
            *F.max_pool2d(x[None], (3, 2), 1, return_indices=True),
            treadle.searchsorted(x.flatten().sort().values, x, right=True),
            x.amax(0),
            x.amin(1),
        ]

    assert_same_bits(compute)


def test_the_last_write_to_a_place_wins():
    def compute(device):
        rows = treadle.zeros(4, 3, device=device)
        rows[treadle.tensor([2, 0, 2, 3, 0, 2], device=device)] = treadle.arange(18.0, device=device).reshape(6, 3)
        return [rows]

    assert_same_bits(compute)


def test_strided_views_are_read_and_written():
    def compute(device):
        rng, results = random.Random(0), []
        for _ in range(30):
            base = treadle.arange(720.0).to(device)
            skipped = rng.choice([0, 0, 7, 47])  # so that the view's rows lie across those of its base
            view = base[skipped : skipped + 360].view(rng.choice([(360,), (4, 90), (6, 6, 10), (3, 4, 5, 6)]))
            starts = [rng.choice([0, rng.randrange(size)]) for size in view.shape]
            view = view[tuple(slice(start, None, rng.choice([1, 1, 2, 3, 40])) for start in starts)]
            view = view.permute(rng.sample(range(view.dim()), view.dim()))
            results += [view.flip(0), view.unfold(0, min(2, len(view)), 1) + 0, view.expand(2, *view.shape) + 0, base]
            view.neg_()
        return results

    assert_same_bits(compute)


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANDOM_PROGRAMS", "15"))))
def test_a_random_program_agrees_with_numpy(seed):
    program = Program(seed, "exact", shares_memory=False)
    for position, (got, want) in enumerate(zip(program.run(treadle, "xla")[0], program.expected, strict=True)):
        same = got.dtype == want.dtype and np.array_equal(got, want, equal_nan=True)
        assert same, f"read {position}: {got!r}, expected {want!r}\n{program}"


@pytest.mark.parametrize("dtype", [treadle.float32, treadle.float64])
@pytest.mark.parametrize("name", ["asin", "acos", "atan", "sinh", "cosh", "erf"])
def test_functions_that_stablehlo_lacks_are_accurate_everywhere(name, dtype):
    limits = treadle.finfo(dtype)
    overflow = math.log(limits.max)
    ranges = np.linspace(0, 7, 3001), np.geomspace(1e-30, 1e30, 601), np.linspace(7, overflow + 0.69, 500)
    sizes = np.concatenate([*ranges, 1 - np.geomspace(limits.eps, 0.1, 50), [1, overflow + 1, math.inf, math.nan]])
    x = treadle.tensor(np.concatenate([sizes, -sizes]), dtype=dtype)
    got = getattr(x.to("xla"), name)().cpu().numpy()
    reference = (
        np.vectorize(math.erf) if name == "erf" else getattr(np, name if name.endswith("h") else f"arc{name[1:]}")
    )
    with np.errstate(all="ignore"):
        expected = reference(x.double().numpy()).astype(got.dtype)
    np.testing.assert_allclose(got, expected, rtol=4 * limits.eps, atol=0)
    assert np.array_equal(np.signbit(got[expected == 0]), np.signbit(expected[expected == 0]))

"""What the tests of the CPU's kernels share."""

import numpy as np

import treadle


def integers(*shape, dtype=treadle.float32):
    return treadle.tensor(np.random.default_rng(shape).integers(-2, 3, shape), dtype=dtype)


def normal(*shape):
    return treadle.tensor(np.random.default_rng(shape).standard_normal(shape, np.float32))


def computed(x):
    treadle.synchronize()
    return x


def counting(name, compute):
    treadle.synchronize()
    before = treadle.stats()[name]
    result = computed(compute())
    return treadle.stats()[name] - before, result


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(
        actual.detach().float().numpy().view(np.int32), expected.float().numpy().view(np.int32)
    )

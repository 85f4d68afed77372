"""Images that nothing holds lie channels-last between convolutions on the CPU, and no bit shows it."""

import itertools

import numpy as np
import pytest

import treadle
import treadle.nn.functional as F
from kernel_checks import assert_same_bits, computed, counting, integers, normal


def deferred(x):
    return x


def check(network, count=None):
    """`network(settle)` calls `settle` on each image that it makes. Returns the result."""
    computed(network(deferred))
    found, result = counting("channels_last", lambda: network(deferred))
    assert count is None or found == count
    none, planar = counting("channels_last", lambda: network(computed))
    assert none == 0
    assert_same_bits(result, planar)
    return result


#: A filter's shape, and the other arguments, for images of 32 channels.
MIDDLES = {
    "pointwise": ((72, 32, 1, 1), {}),
    "strided pointwise": ((130, 32, 1, 1), {"stride": 2}),
    "padded pointwise": ((40, 32, 1, 1), {"padding": (1, 0)}),
    "winograd": ((48, 32, 3, 3), {"padding": 1}),
    "strided": ((17, 32, 3, 3), {"padding": 1, "stride": 2}),
    "dilated": ((24, 32, 3, 2), {"padding": (2, 0), "dilation": 2, "stride": (1, 3)}),
    "depthwise": ((32, 1, 3, 3), {"padding": 1, "groups": 32}),
    "strided depthwise": ((32, 1, 3, 3), {"stride": 2, "groups": 32}),
    "wide depthwise": ((32, 1, 5, 5), {"padding": 4, "groups": 32}),
    "wide strided depthwise": ((32, 1, 5, 5), {"padding": 2, "stride": 2, "groups": 32}),
    "widest depthwise": ((32, 1, 7, 7), {"padding": 3, "groups": 32}),
}


@pytest.mark.parametrize(("before", "after"), list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize(("shape", "options"), MIDDLES.values(), ids=MIDDLES)
def test_a_convolution_takes_either_layout_on_either_side(shape, options, before, after, threads):
    def network(draw, dtype=treadle.float32):
        x, first, middle, last = (
            computed(draw(*size).to(dtype)) for size in ((2, 5, 29, 31), (32, 5, 3, 3), shape, (70, shape[0], 2, 3))
        )

        def run(settle):
            y = (settle if before else computed)(F.conv2d(x, first))
            y = F.conv2d(y, middle, **options)
            return F.conv2d((settle if after else computed)(y), last)

        return run

    check(network(normal), before + after)
    assert treadle.equal(network(integers)(deferred).double(), network(integers, treadle.float64)(deferred))


def between(operation, count):
    x, first, last = normal(2, 3, 30, 37), normal(40, 3, 3, 3), normal(24, 40, 3, 3)
    return check(lambda settle: F.conv2d(settle(operation(settle(F.conv2d(x, first)))), last), count)


def by_channel(seed=0):
    return treadle.tensor(np.random.default_rng(seed).uniform(0.5, 2, 40).astype(np.float32))


def of_shape(*shape):
    return treadle.tensor(np.random.default_rng(shape).standard_normal(shape).astype(np.float32))


#: What stands between two convolutions, and how many kernels then leave the channels last.
BETWEEN = {
    "norm": (lambda y: F.relu6(F.batch_norm(y, *map(by_channel, range(4)))), 1),
    "silu": (lambda y: F.silu(y + by_channel().view(-1, 1, 1)), 1),
    "scalars": (lambda y: (y - 1) * 3 + 2, 1),
    "itself": (lambda y: y + y, 1),
    "by sample": (lambda y: y * of_shape(2, 40, 1, 1), 1),
    "by pixel": (lambda y: y * of_shape(28, 35), 1),
    "signed zeros": (lambda y: (y * by_channel().view(-1, 1, 1) * 0).relu(), 1),
    "bound of NaN": (lambda y: y.clamp(min=np.nan), None),
    "comparison": (lambda y: treadle.where(y > 0, y, y * 0.1), 1),
    "max pool": (lambda y: F.max_pool2d(y, 3, 2, 1, ceil_mode=True), 2),
    "dilated max pool": (lambda y: F.max_pool2d(y, 2, 1, dilation=3), 2),
    "average pool": (lambda y: F.avg_pool2d(y, 2), 2),
    "padded average pool": (lambda y: F.avg_pool2d(y, 3, 1, 1), 2),
    "positions": (lambda y: sum(F.max_pool2d(y, 2, return_indices=True)), 0),
    "planar residual": (lambda y: y + of_shape(2, 40, 28, 35), 0),
    "by column": (lambda y: y * of_shape(35), 0),
    "counter": (lambda y: y + treadle.arange(y.numel()).view_as(y), 0),
    "noise": (lambda y: y + treadle.rand(y.shape, generator=treadle.Generator().manual_seed(1)), 0),
    "mean": (lambda y: y * y.mean((2, 3), keepdim=True), 0),
    "slice": (lambda y: y[:, :, 1:], 0),
    "transpose": (lambda y: y.mT, 0),
    "other images": (lambda y: y.view(1, 40, 56, 35), 0),
    "pool of other images": (lambda y: F.max_pool2d(y.view(2, 20, 56, 35), 2).view(1, 40, 28, 17), 0),
    "write": (lambda y: y.index_fill(1, treadle.tensor([3]), 0), 0),
}


@pytest.mark.parametrize(("operation", "count"), BETWEEN.values(), ids=BETWEEN)
def test_only_what_sees_no_order_gets_the_channels_last(operation, count, threads):
    between(operation, count)


@pytest.mark.parametrize("spoiled", [None, "input", "filter"])
def test_residual_blocks(spoiled, threads):
    x, scale = normal(1, 16, 27, 30), normal(48, 1, 1)
    first, second, depthwise = normal(48, 16, 1, 1), normal(48, 48, 3, 3), normal(48, 1, 3, 3)
    if spoiled:
        (x if spoiled == "input" else depthwise)[0, 0, 0, 2] = np.inf

    def network(settle):
        y = settle(F.conv2d(x, first).relu())
        y = settle((F.conv2d(y, second, padding=1) * scale + y).relu())
        y = settle(F.conv2d(y, depthwise, padding=1, groups=48) + y)
        return F.conv2d(y, second, stride=2).nan_to_num(7)

    check(network, 3)


@pytest.mark.parametrize("shortcut_first", [False, True])
@pytest.mark.parametrize("terms", ["norm", "bias", "scalar"])
def test_a_shortcut_with_a_norm_of_its_own(terms, shortcut_first, threads):
    x, first, second, last = (
        normal(2, 9, 30, 37),
        normal(40, 9, 3, 3),
        normal(40, 9, 3, 4)[..., 1:],
        normal(24, 40, 3, 3),
    )
    numbers = [by_channel(seed) for seed in range(4)]
    adjust = {
        "norm": lambda y: F.batch_norm(y, *numbers),
        "bias": lambda y: y + numbers[0].view(-1, 1, 1),
        "scalar": lambda y: y * 3,
    }[terms]

    def network(settle):
        shortcut, body = (settle(F.conv2d(x, weight)) for weight in (first, second))
        pair = adjust(shortcut), F.batch_norm(body, *reversed(numbers))
        return F.conv2d(settle((pair[0] + pair[1] if shortcut_first else pair[1] + pair[0]).relu()), last)

    check(network, 2)


def test_an_image_that_is_held_stays_planar():
    x, first, last = normal(2, 3, 30, 37), normal(40, 3, 3, 3), normal(24, 40, 3, 3)
    count, (y, _) = counting("channels_last", lambda: (y := F.conv2d(x, first), F.conv2d(y, last)))
    assert count == 0
    assert_same_bits(y, F.conv2d(x, first))


def test_filters_are_packed_once_for_all_sizes_and_never_served_stale():
    first, last = normal(40, 3, 3, 3), normal(24, 40, 3, 3)

    def network(x, settle=deferred):
        return F.conv2d(settle(F.conv2d(x, first)), last)

    assert counting("packings", lambda: network(normal(2, 3, 30, 37)))[0] == 2
    x = normal(1, 3, 41, 33)
    assert counting("packings", lambda: network(x))[0] == 0
    first[3].neg_()
    last.numpy()[5] += 1
    check(lambda settle: network(x, settle), 1)


def test_one_filter_serves_winograd_and_the_plain_sum():
    x, weight = normal(1, 32, 40, 40), normal(32, 32, 3, 3)
    check(lambda settle: F.conv2d(settle(F.conv2d(settle(F.conv2d(x, weight)), weight, stride=2)), weight), 2)

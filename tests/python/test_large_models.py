"""What makes large models fast on the CPU: each saving is counted, and none changes a bit."""

import ctypes

import numpy as np
import pytest

import treadle
import treadle.nn.functional as F
from kernel_checks import assert_same_bits, computed, counting, integers, normal


@pytest.mark.parametrize("dtype", [treadle.float32, treadle.float16, treadle.bfloat16])
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (1, 203, 77),
        (2, 17, 64),
        (3, 801, 96),
        (4, 64, 130),
        (5, 100, 65),
        (5, 101, 64),
        (7, 17, 96),
        (10, 203, 1024),
        (13, 50, 128),
        (23, 130, 512),
        (18, 150, 200),
        (40, 801, 2100),
        (210, 790, 97),
    ],
)
def test_linear_layers_read_their_weights_in_place(m, n, k, dtype, threads):
    x, weight = integers(m, k + 3, dtype=dtype)[:, 1:-2], integers(n, k + 5, dtype=dtype)[:, 2:-3]
    assert_same_bits(F.linear(x, weight) + 0, (x.double() @ weight.double().T).to(dtype) + 0)


def test_a_row_times_narrow_weights_takes_no_memory_for_them():
    x, weight = integers(1, 1024, dtype=treadle.bfloat16), integers(2048, 1024, dtype=treadle.bfloat16)
    treadle.synchronize()
    treadle._C.reset_peak_memory("cpu")
    before = treadle._C.memory_use("cpu").allocated
    computed(F.linear(x, weight))
    assert treadle._C.memory_use("cpu").peak - before < weight.numel()


CALLS = {
    "linear": (F.linear, (50, 70), (301, 70)),
    "tall product": (treadle.mm, (301, 1300), (1300, 49)),
    "batch of products": (treadle.bmm, (3, 21, 30), (3, 30, 150)),
    "pointwise": (F.conv2d, (1, 100, 7, 7), (92, 100, 1, 1)),
    "strided": (lambda x, w: F.conv2d(x, w, stride=2), (1, 3, 61, 45), (12, 3, 5, 5)),
    "grouped": (lambda x, w: F.conv2d(x, w, groups=2), (2, 6, 20, 21), (10, 3, 3, 3)),
    "winograd": (lambda x, w: F.conv2d(x, w, padding=1), (2, 16, 13, 15), (48, 16, 3, 3)),
    "depthwise": (lambda x, w: F.conv2d(x, w, padding=1, groups=27), (2, 27, 15, 19), (27, 1, 3, 3)),
    "dilated depthwise": (lambda x, w: F.conv2d(x, w, dilation=2, groups=27), (2, 27, 15, 19), (27, 1, 3, 3)),
}
EPILOGUES = {
    "scaled rows": lambda y, row, other: F.relu6((y - row) * row + 1),
    "norm": lambda y, row, other: (y * (row * row + 1).rsqrt() + other).relu(),
    "residual": lambda y, row, other: (other - y).relu(),
    "gelu": lambda y, row, other: F.gelu(y + row),
    "gate": lambda y, row, other: F.silu(other) * y,
}


@pytest.mark.parametrize("epilogue", EPILOGUES.values(), ids=EPILOGUES)
@pytest.mark.parametrize(("call", "first", "second"), CALLS.values(), ids=CALLS)
def test_an_epilogue_changes_no_bit(call, first, second, epilogue, threads):
    a, b = normal(*first), normal(*second)
    y = computed(call(a, b))
    row = normal(y.shape[1], 1, 1) if y.dim() == 4 else normal(y.shape[-1])
    other = computed(y.flip(1))
    count, result = counting("epilogues", lambda: epilogue(call(a, b), row, other))
    assert count == 1
    assert_same_bits(result, epilogue(y, row, other))


def test_an_epilogue_leaves_the_values_that_are_held():
    a, b, bias = normal(50, 70), normal(301, 70), normal(301)
    product = F.linear(a, b)
    shifted = product + bias
    result = shifted.tanh()
    treadle.synchronize()
    assert_same_bits(product, F.linear(a, b))
    assert_same_bits(shifted, product + bias)
    assert_same_bits(result, shifted.tanh())


def test_an_epilogue_survives_the_plain_sum_taking_over_from_winograd():
    x, weight = normal(2, 16, 13, 15), normal(48, 16, 3, 3)
    x[1, 3, 12, 5] = np.inf
    y = computed(F.conv2d(x, weight, padding=1))
    assert_same_bits(F.conv2d(x, weight, padding=1) + computed(y.flip(0)) * 2, y + y.flip(0) * 2)


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)])
@pytest.mark.parametrize("padding", [0, 1, 4])
def test_depthwise_windows(taps, stride, padding):
    for size in ((17, 17), (18, 38), (30, 67)):
        x, weight = integers(2, 9, *size), integers(9, 1, taps, taps)
        expected = F.conv2d(x.double(), weight.double(), None, stride, padding, groups=9)
        assert treadle.equal(F.conv2d(x, weight, None, stride, padding, groups=9).double(), expected)


def write_through_numpy(weight):
    weight.numpy()[:] += 1


WRITES = {
    "whole": lambda weight: weight.add_(1),
    "slice": lambda weight: weight[3].neg_(),
    "data": lambda weight: weight.data.mul_(2),
    "numpy": write_through_numpy,
    "bytes": lambda weight: weight.view(treadle.int32)[5].zero_(),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_filters_are_transformed_once_and_never_served_stale(write):
    weight = normal(32, 16, 3, 3)
    assert counting("packings", lambda: F.conv2d(normal(1, 16, 20, 20), weight))[0] == 1
    x = normal(3, 16, 15, 17)
    assert counting("packings", lambda: F.conv2d(x, weight))[0] == 0
    write(weight)
    treadle.synchronize()
    assert_same_bits(F.conv2d(x, weight), F.conv2d(x, treadle.tensor(weight.tolist())))


def test_a_write_through_an_address_that_was_taken_earlier_is_seen():
    weight, x = normal(32, 16, 3, 3), normal(3, 16, 15, 17)
    address = weight.data_ptr()
    F.conv2d(x, weight).tolist()
    ctypes.c_float.from_address(address).value = 5
    assert weight[0, 0, 0, 0] == 5
    assert_same_bits(F.conv2d(x, weight), F.conv2d(x, treadle.tensor(weight.tolist())))


@pytest.mark.parametrize("dtype", [treadle.float32, treadle.bfloat16])
@pytest.mark.parametrize("mask", [None, "causal", (2, 1, 1, 70), (6, -1, 70), (-1, 1)])
@pytest.mark.parametrize(("queries", "depth"), [(1, 64), (2, 96), (2, 20), (7, 32), (55, 24)])
def test_attention_of_few_and_many_queries(queries, depth, mask, dtype, threads):
    sizes = ((2, queries, 6, depth), (2, 70, 2, depth), (2, 70, 2, depth + 32))
    operands = [normal(*size).to(dtype).transpose(1, 2) for size in sizes]
    numbers = normal(*(queries if size < 0 else size for size in mask)) if isinstance(mask, tuple) else None
    for given in (None,) if numbers is None else (numbers, numbers > -0.5):
        outcomes = []
        for precision in (dtype, treadle.float64):
            leaves = [x.to(precision).requires_grad_() for x in map(treadle.detach, operands)]
            y = F.scaled_dot_product_attention(*leaves, given, is_causal=mask == "causal", enable_gqa=True)
            outcomes.append([x.to(dtype) for x in (y, *treadle.autograd.grad(y, leaves, integers(*y.shape).to(y)))])
        treadle.testing.assert_close(*outcomes, atol=2e-5, rtol=1e-5 if dtype == treadle.float32 else 0.02)


class Decoder:
    """Layers of attention over caches that grow by concatenation."""

    def __init__(self, dtype=treadle.float32, layers=24, length=61):
        self.weight = (normal(64, 64) / 8).to(dtype)
        self.caches = [[normal(1, 2, length, 16).to(dtype).clone() for _ in "kv"] for _ in range(layers)]
        self.x = normal(1, 1, 64).to(dtype)

    def step(self, settle=lambda x: x):
        for cache in self.caches:
            heads = F.linear(F.rms_norm(self.x, (64,)), self.weight).view(1, 1, 4, 16).transpose(1, 2)
            cache[:] = [settle(treadle.cat(pair, 2)) for pair in zip(cache, (heads[:, :2], heads[:, 2:]))]
            mixed = F.scaled_dot_product_attention(heads, *cache, enable_gqa=True)
            self.x = self.x + F.linear(mixed.transpose(1, 2).reshape(1, 1, 64), self.weight).tanh()
        return self.x


@pytest.mark.parametrize("dtype", [treadle.float32, treadle.bfloat16])
def test_a_cache_appends_in_place_and_changes_no_bit(dtype):
    fast, plain = Decoder(dtype), Decoder(dtype)
    appends = []
    for _ in range(6):
        count, result = counting("appends", fast.step)
        appends.append(count)
        assert_same_bits(result, plain.step(settle=computed))
    # The first step makes room, and so does the one that outgrows it.
    assert appends == [0, 48, 48, 0, 48, 48]
    assert_same_bits(fast.caches[5][1], plain.caches[5][1])


def test_a_cache_that_is_held_read_or_written_stays_right():
    fast, plain = Decoder(length=3), Decoder(length=3)
    snapshots = []
    for decoder, settle in ((fast, lambda x: x), (plain, computed)):
        for turn in range(8):
            computed(decoder.step(settle))
            keys = decoder.caches[turn][0]
            if turn % 4 == 1:
                snapshots.append(keys)
            elif turn % 4 == 2:
                keys.numpy()[0, 1, 2] = 3
            elif turn % 4 == 3:
                computed(keys.mul_(2))
            del keys
    assert_same_bits(fast.x, plain.x)
    for ours, theirs in zip(snapshots[:2], snapshots[2:]):
        assert_same_bits(ours, theirs)


def test_a_new_token_binds_only_the_steps_that_see_its_length():
    decoder = Decoder(length=200)
    for _ in range(2):
        computed(decoder.step())
    for _ in range(3):
        assert counting("bindings", decoder.step)[0] == 3 * len(decoder.caches)


@pytest.mark.parametrize(
    ("shape", "keys", "mask_shape"),
    [((3, 4, 1500), 1400, (3, 1, 1, 1400)), ((1, 2, 4200), 4100, (4200, 4100)), ((2, 2, 1024), 1024, None)],
    ids=["by heads", "by rows", "one block"],
)
def test_attention_with_dropout_goes_in_blocks_and_draws_as_one(shape, keys, mask_shape):
    def whole(query, key, value, bias):
        key, value = (x.repeat_interleave(2, 1) for x in (key, value))
        scores = query @ key.mT / 2 + bias
        hidden = treadle.ones(scores.shape[2:], dtype=treadle.bool).triu(1)
        return F.dropout(scores.masked_fill(hidden, -treadle.inf).softmax(-1), 0.25) @ value

    def in_blocks(*operands):
        return F.scaled_dot_product_attention(*operands, dropout_p=0.25, is_causal=True, enable_gqa=True)

    shapes = (*shape, 4), *[(shape[0], shape[1] // 2, keys, 4)] * 2, mask_shape or (1,)
    leaves, weights, found = [treadle.randn(shape).requires_grad_() for shape in shapes], treadle.randn(shapes[0]), []
    for attend in (whole, in_blocks):
        treadle.manual_seed(1)
        saved = []
        with treadle.autograd.graph.saved_tensors_hooks(
            lambda x, saved=saved: saved.append(x.numel()) or x, lambda x: x
        ):
            result = attend(*leaves)
        gradients = treadle.autograd.grad(result, leaves, weights, create_graph=mask_shape is None)
        if mask_shape is None:
            gradients = *gradients[:3], *treadle.autograd.grad(gradients[0].square().sum(), leaves[:3])
        found.append((result, *gradients, treadle.rand(3)))
    assert sum(saved) <= 2 * sum(x.numel() for x in leaves)
    treadle.testing.assert_close(*found, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("dtype", [treadle.bool, treadle.bfloat16, treadle.float32, treadle.int64, treadle.complex128])
@pytest.mark.parametrize("dim", [0, 1])
def test_a_gather_fuses_with_its_positions_and_its_readers(dim, dtype, threads):
    table, index = (normal(300, 70) * 9).to(dtype), computed(treadle.randint(70, (300, 70)))
    computed(table)
    with treadle.profiler.profile() as watched:
        result = computed(table.gather(dim, index).to(treadle.complex128))
    expected = np.take_along_axis(table.to(treadle.complex128).numpy(), index.numpy(), dim)
    np.testing.assert_array_equal(result.numpy(), expected)
    assert [event.detail for event in watched.events() if "[300, 70]" in event.detail] == ["complex128[300, 70]"]


def test_a_gather_never_writes_over_its_table():
    order = treadle.randperm(50_000)
    x = computed(treadle.arange(50_000))
    x = (x + 1)[order] + x
    np.testing.assert_array_equal(x.numpy(), order.numpy() + 1 + np.arange(50_000))
    before = x.numpy().copy()
    x = x[order] + x
    np.testing.assert_array_equal(x.numpy(), before[order.numpy()] + before)

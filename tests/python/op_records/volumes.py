"""Convolutions and poolings of volumes, and the other ops on sliding windows. The references go window by window."""

import itertools
import math

import numpy as np

from op_records import COMPLEX, FLOATING, FULL, NUMERIC, Op, T, case, raises
from op_records.dense import U

F = "nn.functional."


def each(value, rank=3):
    return np.broadcast_to(value, rank)


def pairs(outputs, kernel, stride, padding, dilation, inputs):
    """Each place of the result and tap of the kernel, with the place of the input that it sees, if there is one."""
    rank = len(inputs)
    for place, tap in itertools.product(np.ndindex(*outputs), np.ndindex(*each(kernel, rank))):
        seen = place * each(stride, rank) + tap * each(dilation, rank) - each(padding, rank)
        if ((seen >= 0) & (seen < inputs)).all():
            yield place, tap, tuple(seen)


def counts(inputs, kernel, stride, padding, dilation=1, ceil_mode=False):
    inputs, kernel, stride, padding, dilation = (
        each(x, len(inputs)) for x in (inputs, kernel, stride, padding, dilation)
    )
    steps = (inputs + 2 * padding - (kernel - 1) * dilation - 1) / stride
    found = (np.ceil if ceil_mode else np.floor)(steps).astype(int) + 1
    return found - ((found - 1) * stride >= inputs + padding if ceil_mode else 0)


def dense_filters(w, groups):
    """As those of one group, with zeros between the blocks."""
    rows, columns = len(w) // groups, w.shape[1]
    dense = np.zeros((len(w), columns * groups, *w.shape[2:]), w.dtype)
    for g in range(groups):
        dense[g * rows : (g + 1) * rows, g * columns : (g + 1) * columns] = w[g * rows : (g + 1) * rows]
    return dense


def conv3d(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1):
    sizes, w = x.shape[-3:], dense_filters(w, groups)
    if padding == "same":
        outputs, padding = sizes, (each(w.shape[2:]) - 1) * dilation // 2
    else:
        padding = 0 if padding == "valid" else padding
        outputs = counts(sizes, w.shape[2:], stride, padding, dilation)
    y = np.zeros((*x.shape[:-4], len(w), *outputs), x.dtype)
    for place, tap, seen in pairs(outputs, w.shape[2:], stride, padding, dilation, sizes):
        y[(..., *place)] += x[(..., *seen)] @ w[(..., *tap)].T
    return y if bias is None else y + bias[:, None, None, None]


def conv_transpose3d(x, w, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    w = dense_filters(w, groups)
    sizes = (
        (each(x.shape[-3:]) - 1) * stride - 2 * each(padding) + (each(w.shape[2:]) - 1) * dilation + 1 + output_padding
    )
    y = np.zeros((*x.shape[:-4], w.shape[1], *sizes), x.dtype)
    for place, tap, seen in pairs(x.shape[-3:], w.shape[2:], stride, padding, dilation, sizes):
        y[(..., *seen)] += x[(..., *place)] @ w[(..., *tap)]
    return y if bias is None else y + bias[:, None, None, None]


def sliding(sizes, kernel, stride=None, padding=0, dilation=1, ceil_mode=False):
    """The row-major positions in each window, as an array of lists."""
    stride = stride or kernel
    windows = np.empty(counts(sizes, kernel, stride, padding, dilation, ceil_mode), object)
    for place, _, seen in pairs(windows.shape, kernel, stride, padding, dilation, sizes):
        windows[place] = [*(windows[place] or ()), np.ravel_multi_index(seen, sizes)]
    return windows


def adaptive(sizes, output_size):
    windows = np.empty([n if m is None else m for n, m in zip(sizes, each(output_size))], object)
    positions = np.arange(math.prod(sizes)).reshape(sizes)
    for place in np.ndindex(windows.shape):
        spans = (slice(i * n // m, -(-(i + 1) * n // m)) for i, n, m in zip(place, sizes, windows.shape))
        windows[place] = positions[tuple(spans)].ravel()
    return windows


def over(windows, x, reduce):
    leading = x.shape[: -windows.ndim]
    flat = x.reshape(*leading, math.prod(x.shape[-windows.ndim :]))
    return np.stack([reduce(flat[..., w], np.array(w)) for w in windows.flat], -1).reshape(*leading, *windows.shape)


def maxima(windows, x, return_indices):
    values = over(windows, x, lambda v, _: v.max(-1))
    return (values, over(windows, x, lambda v, w: w[v.argmax(-1)])) if return_indices else values


def max_pool3d(x, *geometry, return_indices=False):
    return maxima(sliding(x.shape[-3:], *geometry), x, return_indices)


def avg_pool3d(x, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None):
    windows = sliding(x.shape[-3:], kernel_size, stride, padding, 1, ceil_mode)
    counted = windows
    if count_include_pad:
        counted = sliding(x.shape[-3:] + 2 * each(padding), kernel_size, stride, 0, 1, ceil_mode)
    divisors = np.vectorize(len)(counted[tuple(map(slice, windows.shape))])
    return over(windows, x, lambda v, _: v.sum(-1)) / (divisor_override or divisors)


def lp_pool(rank):
    def reference(x, p, kernel_size, stride=None):
        return over(sliding(x.shape[-rank:], kernel_size, stride), x, lambda v, _: np.linalg.norm(v, p, -1))

    shape = (5, 4, 3)[:rank]
    cases = [case(T(2, 2, *shape), 2, 2), case(T(2, *shape, low=0.1), 1.5, 3, 1), case(T(0, 2, *shape), 2, 2)]
    return Op(f"{F}lp_pool{rank}d", reference, [*cases, case(T(2, *shape), math.inf, 2)], tolerance=2)


def max_unpool(rank):
    def reference(x, indices, kernel_size, stride=None, padding=0, output_size=None):
        sizes = output_size or (each(x.shape[-rank:], rank) - 1) * (stride or kernel_size) + kernel_size - 2 * padding
        y = np.zeros((*x.shape[:-rank], *sizes))
        for place in np.ndindex(x.shape):
            y[place[:-rank]].flat[indices[place]] = x[place]
        return y

    def pooled(*leading):
        shape = (*leading, *[2] * rank)
        return T(*shape), T.of(np.broadcast_to(np.arange(2**rank)[::-1].reshape([2] * rank) + 1, shape), dtype="int64")

    return Op(
        f"{F}max_unpool{rank}d",
        reference,
        [case(*pooled(2, 2), 2), case(*pooled(2), 3, 2, 1, (4,) * rank), case(*pooled(0, 2), 2)],
        FULL,
        [
            raises(ValueError, "`output_size`", *pooled(2), 2, output_size=(9,) * rank),
            raises(RuntimeError, "out of bounds", *pooled(2), 1),
        ],
    )


def fractional_max_pool(rank):
    def reference(x, kernel_size, output_size, return_indices, _random_samples):
        every = sliding(x.shape[2:], kernel_size, 1)
        values, indices = (np.zeros((*x.shape[:2], *each(output_size, rank)), kind) for kind in (float, np.int64))
        for place in np.ndindex(x.shape[:2]):
            starts = []
            for u, room, count in zip(_random_samples[place][:: 1 if rank == 3 else -1], every.shape, values.shape[2:]):
                step = (room - 1) / max(count - 1, 1)
                starts.append([int((i + u) * step) - int(u * step) for i in range(count - 1)] + [room - 1])
            values[place], indices[place] = maxima(every[np.ix_(*starts)], x[place], True)
        return values, indices

    samples = T(2, 2, rank, low=0, high=1, grad=False)
    cases = [
        case(T(2, 2, *(7, 6, 4)[:rank]), 2, size, return_indices=True, _random_samples=samples)
        for size in ((4, 3, 2)[:rank], 1)
    ]
    return Op(
        f"{F}fractional_max_pool{rank}d",
        reference,
        cases,
        FULL,
        [raises(RuntimeError, "too large", T(1, *[3] * rank), 2, 3)],
    )


def unfold(x, kernel_size, dilation=1, padding=0, stride=1):
    outputs, kernel = counts(x.shape[-2:], kernel_size, stride, padding, dilation), each(kernel_size, 2)
    y = np.zeros((*x.shape[:-2], *kernel, *outputs), x.dtype)
    for place, tap, seen in pairs(outputs, kernel, stride, padding, dilation, x.shape[-2:]):
        y[(..., *tap, *place)] = x[(..., *seen)]
    return y.reshape(*x.shape[:-3], x.shape[-3] * kernel.prod(), outputs.prod())


def fold(x, output_size, kernel_size, dilation=1, padding=0, stride=1):
    outputs, kernel = counts(output_size, kernel_size, stride, padding, dilation), each(kernel_size, 2)
    x = x.reshape(*x.shape[:-2], x.shape[-2] // kernel.prod(), *kernel, *outputs)
    y = np.zeros((*x.shape[:-4], *output_size), x.dtype)
    for place, tap, seen in pairs(outputs, kernel, stride, padding, dilation, output_size):
        y[(..., *seen)] += x[(..., *tap, *place)]
    return y


def pixel_unshuffle(x, r):
    phases = np.stack([x[..., i::r, j::r] for i in range(r) for j in range(r)], -3)
    return phases.reshape(*x.shape[:-3], x.shape[-3] * r * r, *phases.shape[-2:])


def channel_shuffle(x, groups):
    return x[:, np.arange(x.shape[1]).reshape(groups, -1).T.ravel()]


def local_response_norm(x, size, alpha=1e-4, beta=0.75, k=1.0):
    near = [x[:, max(c - size // 2, 0) : c + (size + 1) // 2] for c in range(x.shape[1])]
    return x / (k + alpha / size * np.stack([(part**2).sum(1) for part in near], 1)) ** beta


VOLUME = T(2, 4, 5, 3)
SPECIAL = T.of(np.reshape([1, math.nan, 2, 0, -math.inf, -math.inf, 3, 3] * 2, (1, 4, 2, 2)))

OPS = [
    Op(
        F + "conv3d",
        conv3d,
        [
            case(U(2, 2, 4, 3, 4), U(3, 2, 2, 3, 2), U(3)),
            case(U(1, 4, 5, 3, 3), U(2, 2, 2, 1, 2), U(2), (2, 1, 2), (2, 0, 1), (2, 1, 1), 2),
            case(U(2, 3, 3, 3), U(2, 2, 2, 3, 1), padding="same").only(*FLOATING),
            case(U(1, 1, 3, 2, 2), U(2, 1, 3, 2, 2), padding="valid"),
            case(U(0, 2, 3, 3, 3), U(3, 2, 2, 2, 2), U(3)),
        ],
        FLOATING + COMPLEX,
        [
            raises(RuntimeError, "conv3d: .* 3 channels.*takes 2", T(3, 2, 2, 2), T(1, 2, 1, 1, 1)),
            raises(RuntimeError, "spans 3", T(1, 2, 4, 4), T(1, 1, 3, 3, 3)),
            raises(RuntimeError, "`stride`", T(1, 4, 4, 4), T(1, 1, 3, 3, 3), stride=(1, 1)),
            raises(RuntimeError, "depth, height, width", T(4, 4, 4), T(1, 1, 3, 3, 3)),
        ],
        aliases=["conv3d"],
        tolerance=2,
    ),
    Op(
        F + "conv_transpose3d",
        conv_transpose3d,
        [
            case(U(2, 2, 3, 2, 2), U(2, 3, 3, 1, 2), U(3)),
            case(U(1, 4, 2, 2, 2), U(4, 1, 4, 2, 3), U(2), (3, 1, 2), (1, 0, 1), (2, 0, 1), 2),
            case(U(2, 2, 1, 2), U(2, 2, 2, 2, 1), output_padding=(2, 0, 0), dilation=3).only(*FULL),
            case(U(0, 2, 2, 2, 2), U(2, 2, 2, 2, 2), stride=2),
        ],
        FLOATING + COMPLEX,
        [raises(RuntimeError, "`output_padding`", T(1, 2, 2, 2), T(1, 1, 2, 2, 2), output_padding=(1, 0, 0))],
        aliases=["conv_transpose3d"],
        tolerance=2,
    ),
    Op(
        F + "max_pool3d",
        max_pool3d,
        [
            case(T(2, 2, 4, 5, 3), 2),
            case(VOLUME, (2, 3, 2), (1, 2, 2), (1, 1, 0), (2, 1, 1), True, return_indices=True).only(*FULL),
            case(T(0, 2, 2, 2, 2), 2, return_indices=True),
            case(SPECIAL, (1, 1, 2), return_indices=True).kinked(),
        ],
        errors=[raises(RuntimeError, "at most half", VOLUME, 2, 2, (2, 0, 0)), raises(RuntimeError, "", VOLUME, 5)],
    ),
    Op(
        F + "avg_pool3d",
        avg_pool3d,
        [
            case(T(2, 2, 4, 5, 3), 2),
            case(VOLUME, 3, 2, 1, True),
            case(VOLUME, (3, 2, 2), 2, 1, True, False),
            case(VOLUME, 2, 1, divisor_override=5),
            case(T(0, 2, 2, 2, 2), 2),
        ],
        errors=[raises(RuntimeError, "`divisor_override`", VOLUME, 2, divisor_override=0)],
    ),
    Op(
        F + "adaptive_avg_pool3d",
        lambda x, size: over(adaptive(x.shape[-3:], size), x, lambda v, _: v.mean(-1)),
        [case(T(2, 2, 4, 5, 3), 1), case(VOLUME, (3, None, 4)), case(VOLUME, (2, 5, 1)), case(T(0, 2, 2, 2, 2), 3)],
    ),
    Op(
        F + "adaptive_max_pool3d",
        lambda x, size, return_indices=False: maxima(adaptive(x.shape[-3:], size), x, return_indices),
        [case(T(2, 2, 4, 5, 3), 1), case(VOLUME, (3, None, 4), True).only(*FULL), case(T(0, 2, 2, 2, 2), 3)],
    ),
    *map(lp_pool, (1, 2, 3)),
    *map(fractional_max_pool, (2, 3)),
    *map(max_unpool, (1, 2, 3)),
    Op(
        F + "unfold",
        unfold,
        [
            case(T(2, 2, 4, 5), (2, 3)),
            case(T(2, 5, 6), 2, (2, 1), (1, 2), (2, 3)),
            case(T(1, 2, 3, 3), 1),
            case(T(0, 2, 3, 3), 2),
            case(SPECIAL, 2, padding=1).kinked(),
        ],
        FLOATING + COMPLEX,
        [raises(RuntimeError, "spans 4", T(1, 3, 3), 4), raises(RuntimeError, "`stride`", T(1, 3, 3), 2, stride=0)],
    ),
    Op(
        F + "fold",
        fold,
        [
            case(U(2, 12, 9), (4, 5), (2, 3)),
            case(U(4, 9), (5, 6), 2, (2, 1), (1, 2), (2, 3)),
            case(U(1, 25, 4), (7, 8), 5, stride=(2, 3)),
            case(U(0, 4, 4), (3, 3), 2),
        ],
        FLOATING + COMPLEX,
        [
            raises(RuntimeError, r"2 \* 2", T(4, 5), (3, 3), 2),
            raises(RuntimeError, r"channels \* 4", T(5, 4), (3, 3), 2),
        ],
    ),
    Op(
        F + "pixel_unshuffle",
        pixel_unshuffle,
        [case(T(2, 2, 4, 6), 2), case(T(1, 3, 3), 3), case(T(2, 2, 2), 1)],
        NUMERIC,
        [raises(RuntimeError, "r = 2", T(1, 3, 4), 2)],
    ),
    Op(
        F + "channel_shuffle",
        channel_shuffle,
        [case(T(2, 6, 2, 2), 2), case(T(1, 6, 2), 3), case(T(0, 4, 2), 2)],
        NUMERIC,
        [raises(RuntimeError, "4 groups", T(1, 6, 2), 4)],
        aliases=["native_channel_shuffle"],
    ),
    Op(
        F + "local_response_norm",
        local_response_norm,
        [case(T(2, 5, 3), 2, 0.5), case(T(1, 4, 2, 2), 3, 0.3, 0.5, 2.0), case(T(0, 3, 2), 2)],
        FULL,
        [raises(ValueError, "", T(2, 3), 2)],
    ),
]

"""Convolution, pooling and attention in NumPy, tap by tap, for two spatial dimensions and a batch."""

import itertools
import math

import numpy as np


def pair(value):
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


def taps(size, stride, dilation, outputs):
    """Each tap of a window, with the slices of a padded image that it sees."""
    for tap in itertools.product(*map(range, size)):
        starts = [t * d for t, d in zip(tap, pair(dilation))]
        yield tap, (..., *(slice(a, a + (n - 1) * s + 1, s) for a, n, s in zip(starts, outputs, pair(stride))))


def grouped(array, axis, groups):
    return array.reshape(*array.shape[:axis], groups, array.shape[axis] // groups, *array.shape[axis + 1 :])


def padded(x, before, after, value=0):
    return np.pad(x, [(0, 0)] * (x.ndim - 2) + list(zip(before, after)), constant_values=value)


def with_bias(y, bias):
    return y if bias is None else y + bias[:, None, None]


def conv2d(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1):
    if x.ndim == 3:
        return conv2d(x[None], w, bias, stride, padding, dilation, groups)[0]
    reach = [(k - 1) * d for k, d in zip(w.shape[2:], pair(dilation))]
    if padding == "same":
        x = padded(x, [r // 2 for r in reach], [r - r // 2 for r in reach])
    elif padding != "valid":
        x = padded(x, pair(padding), pair(padding))
    size = [(n - r - 1) // s + 1 for n, r, s in zip(x.shape[2:], reach, pair(stride))]
    x, filters = grouped(x, 1, groups), grouped(w, 0, groups)
    y = sum(
        filters[..., i, j] @ x[key].reshape(*x.shape[:3], math.prod(size))
        for (i, j), key in taps(w.shape[2:], stride, dilation, size)
    )
    return with_bias(y.reshape(len(x), len(w), *size), bias)


def conv_transpose2d(x, w, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    if x.ndim == 3:
        return conv_transpose2d(x[None], w, bias, stride, padding, output_padding, groups, dilation)[0]
    geometry = zip(x.shape[2:], w.shape[2:], pair(stride), pair(dilation), pair(output_padding))
    size = [(n - 1) * s + (k - 1) * d + 1 + extra for n, k, s, d, extra in geometry]
    y = np.zeros((len(x), w.shape[1] * groups, *size), x.dtype)
    rows = grouped(x.reshape(*x.shape[:2], math.prod(x.shape[2:])), 1, groups)
    for (i, j), key in taps(w.shape[2:], stride, dilation, x.shape[2:]):
        y[key] += (grouped(w, 0, groups)[..., i, j].swapaxes(1, 2) @ rows).reshape(y[key].shape)
    top, left = pair(padding)
    return with_bias(y[..., top : size[0] - top, left : size[1] - left], bias)


def conv2d_weight_gradient(x, gradient, size, stride=1, padding=0, dilation=1, groups=1):
    x = grouped(padded(x, pair(padding), pair(padding)), 1, groups)
    rows = grouped(gradient.reshape(*gradient.shape[:2], -1), 1, groups)
    result = np.zeros((gradient.shape[1], x.shape[2], *size))
    for (i, j), key in taps(size, stride, dilation, gradient.shape[2:]):
        result[..., i, j] = (rows @ x[key].reshape(*x.shape[:3], -1).swapaxes(2, 3)).sum(0).reshape(result.shape[:2])
    return result


def windows(x, kernel_size, stride, padding, dilation, ceil_mode, fill, beyond):
    """The taps of every window along a new last axis: `fill` in the padding, and `beyond` past it."""
    size, stride, padding = pair(kernel_size), pair(stride or kernel_size), pair(padding)
    outputs = []
    for n, k, s, p, d in zip(x.shape[-2:], size, stride, padding, pair(dilation)):
        count = (math.ceil if ceil_mode else math.floor)((n + 2 * p - (k - 1) * d - 1) / s) + 1
        outputs.append(count - ((count - 1) * s >= n + p))
    x = padded(padded(x, padding, padding, fill), (0, 0), stride, beyond)
    return np.stack([x[key] for _, key in taps(size, stride, dilation, outputs)], -1)


def max_pool2d(x, kernel_size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False):
    geometry = kernel_size, stride, padding, dilation, ceil_mode
    values = windows(x.astype(np.float64), *geometry, -np.inf, -np.inf)
    positions = windows(np.arange(math.prod(x.shape[-2:])).reshape(x.shape[-2:]), *geometry, -1, -1)
    best, chosen = values[..., 0], np.broadcast_to(positions[..., 0], values.shape[:-1])
    for tap in range(1, values.shape[-1]):
        wins = (values[..., tap] > best) | np.isnan(values[..., tap]) | (chosen < 0)
        best, chosen = np.where(wins, values[..., tap], best), np.where(wins, positions[..., tap], chosen)
    return (best.astype(x.dtype), chosen) if return_indices else best.astype(x.dtype)


def avg_pool2d(x, kernel_size, stride=None, padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None):
    geometry = kernel_size, stride, padding, 1, ceil_mode
    counts = windows(np.ones(x.shape[-2:]), *geometry, count_include_pad, 0).sum(-1)
    return windows(x, *geometry, 0, 0).sum(-1) / (divisor_override or counts)


def adaptive_avg_pool2d(x, output_size):
    for axis, count in zip((-2, -1), pair(output_size)):
        size = x.shape[axis]
        count = size if count is None else count
        weights = np.zeros((size, count))
        for i in range(count):
            first, last = i * size // count, -(-(i + 1) * size // count)
            weights[first:last, i] = 1 / (last - first)
        x = (x.swapaxes(axis, -1) @ weights).swapaxes(axis, -1)
    return x


def adaptive_max_pool2d(x, output_size, return_indices=False):
    positions = np.arange(x.shape[-2] * x.shape[-1]).reshape(x.shape[-2:])
    planes = x.reshape(*x.shape[:-2], positions.size)
    counts = pair(output_size)
    indices = np.empty((*x.shape[:-2], *counts), np.int64)
    for place in np.ndindex(*counts):
        spans = [slice(i * size // n, -(-(i + 1) * size // n)) for i, size, n in zip(place, positions.shape, counts)]
        window = positions[tuple(spans)].ravel()
        indices[(..., *place)] = window[planes[..., window].argmax(-1)]
    values = np.take_along_axis(planes[..., None, :], indices, -1)
    return (values, indices) if return_indices else values


def attention(q, k, v, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False):
    if enable_gqa:
        k, v = (np.repeat(x, q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.swapaxes(-1, -2) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if attn_mask is not None:
        scores = scores + (np.where(attn_mask, 0, -np.inf) if attn_mask.dtype == bool else attn_mask)
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    powers = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1e-300) @ v

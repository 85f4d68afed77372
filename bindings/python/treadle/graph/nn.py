"""The layers and losses of neural networks, without variables."""

from __future__ import annotations

from typing import Any, NamedTuple

from treadle.graph._arrays import cast, gather, reshape, shape, squeeze, stop_gradient
from treadle.graph._building import Apart, apply, as_list, convert_to_tensor, either, plain, unary
from treadle.graph._dtypes import as_dtype, int32
from treadle.graph._tensors import Tensor
from treadle.graph.math import add, matmul, maximum, multiply, reduce_mean, reduce_sum, rsqrt, sigmoid, square, tanh

__all__ = [
    "avg_pool", "batch_normalization", "bias_add", "conv2d", "dropout", "elu", "embedding_lookup", "in_top_k",
    "l2_loss", "l2_normalize", "leaky_relu", "log_softmax", "max_pool", "moments", "relu", "relu6", "selu", "sigmoid",
    "sigmoid_cross_entropy_with_logits", "softmax", "softmax_cross_entropy_with_logits",
    "softmax_cross_entropy_with_logits_v2", "softplus", "sparse_softmax_cross_entropy_with_logits", "tanh", "top_k",
    "xw_plus_b",
]  # fmt: skip

relu, relu6 = unary("Relu", "max(x, 0)"), unary("Relu6", "min(max(x, 0), 6)")
elu, selu = unary("Elu", "exp(x) - 1 below 0, and x above."), unary("Selu", "An elu that keeps the mean and variance.")
softplus, l2_loss = unary("Softplus", "log(1 + exp(x))"), unary("L2Loss", "Half the sum of squares.")


def leaky_relu(features: Any, alpha: Any = 0.2, name: str | None = None) -> Tensor:
    return apply("LeakyRelu", [features], alpha, name=name)


def softmax(logits: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Tensor:
    """Along the last axis by default."""
    return apply("Softmax", [logits], either(axis, dim, -1), name=name)


def log_softmax(logits: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Tensor:
    return apply("LogSoftmax", [logits], either(axis, dim, -1), name=name)


def bias_add(value: Any, bias: Any, data_format: str | None = None, name: str | None = None) -> Tensor:
    """Adds a vector along the channels, which are last unless `data_format` is "NCHW"."""
    if data_format == "NCHW":
        bias = reshape(bias, [-1] + [1] * (len(value.shape) - 2))
    return add(value, bias, name or "BiasAdd")


def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    return bias_add(matmul(x, weights), biases, name=name or "xw_plus_b")


def _height_and_width(setting: Any, data_format: str) -> list[int]:
    """From one size for both, the two, or one for each axis of the images."""
    sizes = as_list(plain(setting))
    if len(sizes) != 4:
        return sizes * 2 if len(sizes) == 1 else sizes
    by_axis = dict(zip(data_format, sizes))
    if by_axis.get("N") != 1 or by_axis.get("C") != 1:
        raise ValueError(f"{sizes} must be 1 for the batch and the channels of {data_format}")
    return [by_axis["H"], by_axis["W"]]


def conv2d(
    input: Any,
    filter: Any = None,
    strides: Any = None,
    padding: str | None = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = 1,
    name: str | None = None,
    filters: Any = None,
) -> Tensor:
    """`filter` is [height, width, in, out], and `padding` is "SAME" or "VALID"."""
    strides, dilations = (_height_and_width(each, data_format) for each in (either(strides, None, 1), dilations))
    return apply("Conv2D", [input, either(filter, filters)], strides, padding, data_format, dilations, name=name)


def _pooling(kind: str, doc: str) -> Any:
    def pool(value: Any, ksize: Any, strides: Any, padding: str, data_format: str = "NHWC", name: Any = None) -> Tensor:
        ksize, strides = (_height_and_width(each, data_format) for each in (ksize, strides))
        return apply(kind, [value], ksize, strides, padding, data_format, name=name)

    pool.__doc__ = doc
    return pool


max_pool = _pooling("MaxPool", "The maximum of each window.")
avg_pool = _pooling("AvgPool", "The mean of each window, in which padding does not count.")


def dropout(
    x: Any, keep_prob: Any = None, noise_shape: Any = None, seed: Any = None, name: str | None = None, rate: Any = None
) -> Tensor:
    """Zeroes each element with the probability `rate`, or 1 - `keep_prob`, and scales the others up to match."""
    if (rate is None) == (keep_prob is None):
        raise ValueError("dropout needs either `rate` or `keep_prob`")
    rate = 1 - keep_prob if rate is None else rate
    if not isinstance(rate, Tensor) and not 0 <= rate < 1:
        raise ValueError(f"dropout's rate must be in [0, 1), not {rate}")
    rate = rate if isinstance(rate, Tensor) else float(rate)
    return apply("Dropout", [convert_to_tensor(x), Apart([rate])], noise_shape, name=name or "dropout", seed=seed)


def softmax_cross_entropy_with_logits_v2(
    labels: Any, logits: Any, axis: Any = None, name: str | None = None, dim: Any = None
) -> Tensor:
    """One loss for each row, whose labels are probabilities."""
    name = name or "softmax_cross_entropy_with_logits"
    logits = convert_to_tensor(logits)
    labels = cast(labels, logits.dtype) if isinstance(labels, Tensor) else labels
    return apply("SoftmaxCrossEntropyWithLogits", [logits, labels], either(axis, dim, -1), name=name)


def softmax_cross_entropy_with_logits(
    *, labels: Any, logits: Any, dim: Any = None, name: str | None = None, axis: Any = None
) -> Tensor:
    """As the second version, but no gradient reaches the labels."""
    labels = stop_gradient(labels, "labels") if isinstance(labels, Tensor) else labels
    return softmax_cross_entropy_with_logits_v2(labels, logits, axis, name, dim)


def sparse_softmax_cross_entropy_with_logits(*, labels: Any, logits: Any, name: str | None = None) -> Tensor:
    """One loss for each row, whose label is a class."""
    return apply("SparseSoftmaxCrossEntropyWithLogits", [logits, Apart([labels])], name=name)


def sigmoid_cross_entropy_with_logits(*, labels: Any, logits: Any, name: str | None = None) -> Tensor:
    """One loss for each element, whose label is a probability."""
    return apply("SigmoidCrossEntropyWithLogits", [logits, labels], name=name or "logistic_loss")


def embedding_lookup(params: Any, ids: Any, *, name: str | None = None) -> Tensor:
    """The rows of `params` that `ids` names."""
    return gather(params, ids, name=name or "embedding_lookup")


def moments(x: Any, axes: Any, *, keep_dims: Any = None, keepdims: Any = None) -> tuple[Tensor, Tensor]:
    """The mean and the variance."""
    mean = reduce_mean(x, axes, True)
    variance = reduce_mean(square(x - stop_gradient(mean)), axes, True)
    return (mean, variance) if either(keepdims, keep_dims) else (squeeze(mean, axes), squeeze(variance, axes))


def batch_normalization(
    x: Any, mean: Any, variance: Any, offset: Any, scale: Any, variance_epsilon: Any, name: str | None = None
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * scale + offset, where the last two may be None."""
    factor = rsqrt(add(variance, variance_epsilon)) * either(scale, None, 1)
    return add(multiply(x, factor), either(offset, None, 0) - mean * factor, name or "batchnorm")


def l2_normalize(x: Any, axis: Any = None, epsilon: float = 1e-12, name: str | None = None, dim: Any = None) -> Tensor:
    return multiply(x, rsqrt(maximum(reduce_sum(square(x), either(axis, dim), True), epsilon)), name or "l2_normalize")


class _TopKV2(NamedTuple):
    values: Tensor
    indices: Tensor


def top_k(input: Any, k: Any = 1, sorted: bool = True, name: str | None = None) -> _TopKV2:
    """The `k` greatest of each row, the greatest first."""
    return _TopKV2(*apply("TopKV2", [input], k, name=name).op.outputs)


def in_top_k(predictions: Any, targets: Any, k: Any, name: str | None = None) -> Tensor:
    """For each row, whether the target's prediction is finite and fewer than `k` are greater."""
    predictions = convert_to_tensor(predictions)
    is_target = apply("OneHot", [targets], shape(predictions)[1], True, False, -1, as_dtype("bool"))
    own = apply("Max", [apply("SelectV2", [Apart([is_target]), predictions, -float("inf")])], 1, True)
    is_high = reduce_sum(cast(predictions > own, int32), 1) < k
    return apply("LogicalAnd", [is_high, apply("IsFinite", [own[:, 0]])], name=name or "in_top_k")

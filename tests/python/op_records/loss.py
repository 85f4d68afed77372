"""Loss functions."""

import math

import numpy as np

from op_records import COMPLEX, FLOATING, FULL, Op, T, case, index, raises, within
from op_records.activation import log_softmax

F = "nn.functional."
REDUCTIONS = ("mean", "sum", "none")
probabilities = within(0.05, 0.95)


def reduced(losses, reduction):
    return losses if reduction == "none" else losses.sum() / (np.float64(losses.size) if reduction == "mean" else 1)


def nll_loss(x, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0):
    rows = np.moveaxis(x, min(1, x.ndim - 1), -1)
    count = rows.shape[-1]
    weight = np.ones(count) if weight is None else weight
    if target.shape == x.shape:
        shares = np.moveaxis(target, min(1, x.ndim - 1), -1) * (1 - label_smoothing) + label_smoothing / count
        return reduced(-(rows * shares * weight).sum(-1), reduction)
    losses, divisor = np.zeros(target.shape), np.float64(0)
    for place, label in np.ndenumerate(target):
        if label != ignore_index:
            terms = -rows[place] * weight
            losses[place] = terms[label] * (1 - label_smoothing) + (label_smoothing and terms.mean() * label_smoothing)
            divisor += weight[label]
    return losses.sum() / divisor if reduction == "mean" else reduced(losses, reduction)


def cross_entropy(x, *args, **kwargs):
    return nll_loss(log_softmax(x, min(1, x.ndim - 1)), *args, **kwargs)


def binary_cross_entropy(p, target, weight=1, reduction="mean"):
    return reduced(
        -weight * (target * np.maximum(np.log(p), -100) + (1 - target) * np.maximum(np.log1p(-p), -100)), reduction
    )


def with_logits(x, target, weight=1, reduction="mean", pos_weight=1):
    return reduced(weight * (pos_weight * target * np.logaddexp(0, -x) + (1 - target) * np.logaddexp(0, x)), reduction)


def kl_div(x, target, reduction="mean", log_target=False):
    target = np.exp(target) if log_target else target
    losses = np.where(target == 0, 0, target * (np.log(target) - x))
    return losses.sum() / len(x) if reduction == "batchmean" else reduced(losses, reduction)


def huber_loss(x, target, reduction="mean", delta=1):
    error = np.abs(x - target)
    return reduced(np.where(error < delta, error**2 / 2, delta * (error - delta / 2)), reduction)


def smooth_l1_loss(x, target, reduction="mean", beta=1):
    return huber_loss(x, target, reduction, beta) / beta if beta else reduced(np.abs(x - target), reduction)


def pairs(inputs=T, targets=T):
    cases = [case(inputs(3, 5), targets(3, 5), reduction=reduction) for reduction in REDUCTIONS]
    return [*cases, case(inputs(), targets()), case(inputs(0, 2), targets(0, 2), reduction="sum")]


def classes(*values):
    return T.of(values, dtype="int64")


WEIGHT = T(4, low=0.5, grad=False)
CLASS_CASES = [
    *(case(T(3, 4), classes(3, -100, 0), reduction=reduction) for reduction in REDUCTIONS),
    *(case(T(2, 4, 3), index(2, 3, high=4), WEIGHT, ignore_index=1, reduction=reduction) for reduction in REDUCTIONS),
    case(T(5, 37), index(5, high=37)),
    case(T(2, 4, 2, 3), index(2, 2, 3, high=4), reduction="none"),
    case(T(4), index(high=4)),
    case(T(2, 4), T.of([1, 3], dtype="uint8")),
    case(T(0, 4), index(0, high=4)).kinked(),
    case(T(2, 4), classes(-100, -100)).kinked(),
    case(T.of([[-math.inf, 0.0, 1.0]]), classes(1)).kinked(),
]
CLASS_ERRORS = [
    raises(IndexError, "target 4 is out of bounds", T(2, 4), classes(0, 4)),
    raises(IndexError, "target -1 is out of bounds", T(2, 4), classes(-1, 0)),
    raises(ValueError, r"\[3\]", T(2, 4), classes(0, 1, 2)),
    raises(RuntimeError, r"\[2, 1\]", T(2, 4), index(2, 1, high=4)),
    raises(RuntimeError, "int64", T(2, 4), T(2)),
    raises(RuntimeError, "weight", T(2, 3), classes(0, 1), WEIGHT),
    raises(ValueError, "median", T(2, 4), classes(0, 1), reduction="median"),
]
BAD_SHAPE = raises(ValueError, "shape", probabilities(2, 1), probabilities(2))

OPS = [
    Op(F + "nll_loss", nll_loss, CLASS_CASES, errors=CLASS_ERRORS),
    Op(
        F + "cross_entropy",
        cross_entropy,
        [
            *CLASS_CASES,
            *(case(T(3, 4), classes(3, -100, 0), WEIGHT, reduction=how, label_smoothing=0.2) for how in REDUCTIONS),
            *(case(T(2, 4, 3), probabilities(2, 4, 3), WEIGHT, reduction=how) for how in REDUCTIONS),
            case(T(3, 4), index(3, high=4), label_smoothing=0.1),
            case(T(4), probabilities(4), label_smoothing=0.1),
            case(T.of([[3e13, 3e13, -3e13]]), classes(1)).only(*FULL).kinked(),
        ],
        errors=[
            *CLASS_ERRORS,
            raises(RuntimeError, "label_smoothing", T(2, 4), classes(0, 1), label_smoothing=1.5),
            raises(RuntimeError, "probabilities", T(2, 4), index(2, 4, high=2)),
            raises(RuntimeError, "ignore_index", T(2, 4), T(2, 4), ignore_index=0),
        ],
    ),
    Op(
        F + "binary_cross_entropy",
        binary_cross_entropy,
        [
            *pairs(probabilities, probabilities),
            case(probabilities(3, 4), probabilities(3, 4), WEIGHT),
            case(T.of([0.0, 0.0, 1.0, 1.0]), T.of([0.0, 1.0, 0.0, 1.0], grad=False), reduction="none")
            .only(*FULL)
            .kinked(),
        ],
        errors=[
            BAD_SHAPE,
            raises(RuntimeError, "between 0 and 1", T.of([0.5, 1.5]), probabilities(2)),
            raises(RuntimeError, "between 0 and 1", T.of([0.5, math.nan]), probabilities(2)),
            raises(RuntimeError, "between 0 and 1", probabilities(2), T.of([0.5, -1.0])),
        ],
    ),
    Op(
        F + "binary_cross_entropy_with_logits",
        with_logits,
        [
            *pairs(T, probabilities),
            case(T(3, 4), probabilities(3, 4), WEIGHT, pos_weight=WEIGHT),
            case(T.of([-200.0, 0.0, 200.0]), probabilities(3)),
        ],
        errors=[BAD_SHAPE, raises(RuntimeError, "int64", T(2), classes(0, 1))],
    ),
    Op(
        F + "kl_div",
        kl_div,
        [
            *pairs(T, probabilities),
            case(T(3, 4), probabilities(3, 4), reduction="batchmean"),
            case(T(3, 4), T(3, 4, high=0), reduction="sum", log_target=True),
            case(T(2), T.of([0.0, 1.0], grad=False), reduction="none"),
        ],
    ),
    Op(
        F + "mse_loss",
        lambda x, target, reduction="mean": reduced((x - target) ** 2, reduction),
        [*pairs(), case(T(3, 1), T(4)), case(T(3), index(3, high=3))],
        errors=[raises(RuntimeError, r"\[3\]", T(2), T(3))],
    ),
    Op(
        F + "l1_loss",
        lambda x, target, reduction="mean": reduced(np.abs(x - target), reduction),
        pairs(),
        dtypes=FLOATING + COMPLEX,
    ),
    Op(
        F + "huber_loss",
        huber_loss,
        [*pairs(), case(T(9), T(9), delta=2.5)],
        errors=[raises(RuntimeError, "delta", T(2), T(2), delta=0.0)],
    ),
    Op(
        F + "smooth_l1_loss",
        smooth_l1_loss,
        [*pairs(), case(T(9), T(9), beta=2.5), case(T(9), T(9), beta=0.0)],
        errors=[raises(RuntimeError, "beta", T(2), T(2), beta=-1.0)],
    ),
]

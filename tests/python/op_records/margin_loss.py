"""The less common losses."""

import itertools
import math

import numpy as np

from op_records import FULL, Op, T, case, index, raises
from op_records.activation import log_softmax
from op_records.loss import (
    REDUCTIONS,
    F,
    classes,
    cross_entropy,
    huber_loss,
    pairs,
    probabilities,
    reduced,
    with_logits,
)


def of_elements(losses):
    return lambda *args, reduction="mean", **options: reduced(losses(*args, **options), reduction)


def signs(*shape):
    return T(*shape, then=np.sign, grad=False)


def cosine_embedding(a, b, target, margin=0):
    cosine = (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
    return np.where(target == 1, 1 - cosine, np.maximum(cosine - margin, 0))


def triplet(anchor, positive, negative, margin=1.0, p=2, eps=1e-6, swap=False, distance_function=None):
    distance = distance_function or (lambda a, b: np.linalg.norm(a - b + eps, p, -1))
    far = np.minimum(distance(anchor, negative), distance(positive, negative) if swap else np.inf)
    return np.maximum(margin + distance(anchor, positive) - far, 0)


def multi_margin(x, target, p=1, margin=1.0, weight=None):
    losses = np.zeros(target.shape)
    for place, label in np.ndenumerate(target):
        row = np.atleast_1d(x[place])
        gaps = np.maximum(margin - row[label] + np.delete(row, label), 0)
        losses[place] = (gaps**p).sum() / len(row) * (1 if weight is None else weight[label])
    return losses


def multilabel_margin(x, target):
    losses = np.zeros(x.shape[:-1])
    for place in np.ndindex(losses.shape):
        row, labels = x[place], list(itertools.takewhile(lambda label: label >= 0, target[place]))
        losses[place] = np.maximum(1 - row[labels][:, None] + np.delete(row, labels), 0).sum() / len(row)
    return losses


def poisson_nll(x, target, log_input=True, full=False, eps=1e-8):
    losses = np.exp(x) - target * x if log_input else x - target * np.log(x + eps)
    stirling = target * np.log(target) - target + np.log(math.tau * target) / 2
    return losses + np.where(full & (target > 1), stirling, 0)


def gaussian_nll(x, target, var, full=False, eps=1e-6):
    var = np.maximum(var[..., None] if np.ndim(var) == x.ndim - 1 > 0 else var, eps)
    return (np.log(var * (math.tau if full else 1)) + (x - target) ** 2 / var) / 2


def ctc_of_logits(logits, targets, input_lengths, target_lengths, blank=0, reduction="mean", zero_infinity=False):
    """Adds up every path that collapses to the target."""
    probs, losses = np.exp(log_softmax(logits, -1)).reshape(len(logits), -1, logits.shape[-1]), []
    steps, lengths = np.atleast_1d(input_lengths), np.atleast_1d(target_lengths)
    rows = targets if targets.ndim == 2 else np.split(targets, lengths.cumsum())
    for n, count in enumerate(steps):
        paths = itertools.product(range(probs.shape[2]), repeat=count)
        wanted = list(rows[n][: lengths[n]])
        fitting = (path for path in paths if [k for k, _ in itertools.groupby(path) if k != blank] == wanted)
        loss = -np.log(sum((probs[range(count), n, path].prod() for path in fitting), np.float64(0)))
        losses.append(0 if zero_infinity and np.isinf(loss) else loss)
    losses = np.reshape(losses, logits.shape[1:-1])
    return np.mean(losses / np.maximum(lengths, 1)) if reduction == "mean" else reduced(losses, reduction)


def linear_cross_entropy(x, w, target, linear_bias=0, **options):
    return cross_entropy(np.tensordot(x, w, (-1, -1)) + linear_bias, target, **options)


def counts(*shape):
    return T(*shape, low=0.2, high=4)


def weighted(name, losses, by_weights):
    def reference(x, target, weight, reduction="mean"):
        terms = losses(x, target) * weight
        return terms.sum() / weight.sum() if by_weights and reduction == "mean" else reduced(terms, reduction)

    cases = [case(T(2, 3), T(2, 3), weight=counts(2, 3), reduction=how) for how in REDUCTIONS]
    return Op(f"{F}{name} weight", reference, cases, FULL, [raises(ValueError, "`weight`", T(2), T(2), weight=T(3))])


TRIPLETS = T(4, 3), T(4, 3), T(4, 3)
TARGETS = classes([1, 2, 0], [2, 2, 1], [1, 0, 0])

OPS = [
    Op(F + "soft_margin_loss", of_elements(lambda x, y: np.logaddexp(0, -x * y)), pairs(T, signs)),
    Op(
        F + "hinge_embedding_loss",
        of_elements(lambda x, y, margin=1: np.where(y == 1, x, np.maximum(margin - x, 0))),
        [*pairs(T, signs), case(T(6), signs(6), 0.5)],
    ),
    Op(
        F + "margin_ranking_loss",
        of_elements(lambda a, b, y, margin=0: np.maximum(margin - y * (a - b), 0)),
        [case(T(5), T(5), signs(5), 0.5, reduction=how) for how in REDUCTIONS] + [case(T(), T(), signs())],
        errors=[raises(RuntimeError, "as many dimensions", T(2, 1), T(2), T(2))],
    ),
    Op(
        F + "cosine_embedding_loss",
        of_elements(cosine_embedding),
        [*(case(T(5, 3), T(5, 3), signs(5), -0.3, reduction=how) for how in REDUCTIONS), case(T(3), T(3), signs())],
        errors=[raises(RuntimeError, "", T(2, 3), T(2, 3), T(2, 1))],
    ),
    Op(
        F + "triplet_margin_loss",
        of_elements(triplet),
        [case(*TRIPLETS), case(*TRIPLETS, 2.0, 1.5, swap=True, reduction="none"), case(T(3), T(3), T(3), 9.0)],
        FULL,
        [raises(ValueError, "`margin`", *TRIPLETS, 0), raises(RuntimeError, "as many", T(2, 3), T(3), T(3))],
    ),
    Op(
        F + "triplet_margin_with_distance_loss",
        of_elements(triplet),
        [
            case(*TRIPLETS),
            case(*TRIPLETS, distance_function=lambda a, b: abs(a - b).sum(-1), swap=True, reduction="sum"),
        ],
        FULL,
    ),
    Op(
        F + "multi_margin_loss",
        of_elements(multi_margin),
        [
            *(case(T(3, 4), index(3, high=4), reduction=how) for how in REDUCTIONS),
            case(T(3, 4), index(3, high=4), 2, 1.5, T(4, low=0.5, grad=False)),
            case(T(4), index(high=4), reduction="none"),
            case(T(0, 4), index(0, high=4), reduction="none"),
        ],
        FULL,
        [raises(ValueError, "`p`", T(2, 3), classes(0, 1), 3), raises(RuntimeError, "bounds", T(1, 3), classes(3))],
    ),
    Op(
        F + "multilabel_margin_loss",
        of_elements(multilabel_margin),
        [
            *(case(T(3, 4), classes([3, 0, -1, 1], [-1, 2, 0, 0], [1, 1, 2, 0]), reduction=how) for how in REDUCTIONS),
            case(T(3), classes(2, 1, 0)),
            case(T(0, 3), index(0, 3, high=3), reduction="none"),
            case(T.of([-math.inf, 0.5, 1.0]), classes(1, -1, 0)).kinked(),
        ],
        FULL,
        [raises(RuntimeError, "bounds", T(2), classes(2, 0)), raises(RuntimeError, "shape", T(2, 3), classes(0, 1))],
    ),
    Op(
        F + "multilabel_soft_margin_loss",
        of_elements(lambda x, y, weight=1: with_logits(x, y, weight, "none").mean(-1)),
        [case(T(3, 4), probabilities(3, 4), counts(4), reduction=how) for how in REDUCTIONS]
        + [case(T(4), probabilities(4))],
    ),
    Op(
        F + "poisson_nll_loss",
        of_elements(poisson_nll),
        [*pairs(T, counts), case(counts(6), counts(6), False, True, eps=0.1)],
        FULL,
    ),
    Op(
        F + "gaussian_nll_loss",
        of_elements(gaussian_nll),
        [
            *(case(T(2, 3), T(2, 3), counts(2, 3), reduction=how) for how in REDUCTIONS),
            case(T(2, 3), T(2, 3), counts(2), True),
            case(T(2, 3), T(2, 3), counts(2, 1), eps=2.0).kinked(),
            case(T(3), T(3), 0.5),
        ],
        errors=[
            raises(ValueError, "negative", T(2), T(2), T.of([1.0, -1.0])),
            raises(ValueError, "`var`", T(2), T(2), counts(3)),
        ],
        tolerance=2,
    ),
    Op(
        F + "ctc_loss",
        ctc_of_logits,
        [
            *(case(T(4, 3, 3), TARGETS, classes(4, 3, 2), classes(2, 2, 0), reduction=how) for how in REDUCTIONS),
            case(T(4, 2, 3), classes(0, 1, 1), (4, 3), (2, 1), blank=2),
            case(T(4, 3), classes(1, 1), T.of(4, dtype="int64"), T.of(2, dtype="int64"), reduction="none"),
            case(T(3, 3, 3), TARGETS, [3, 2, 0], [2, 2, 0], reduction="none", zero_infinity=True),
            case(T(3, 3, 3, grad=False), TARGETS, [3, 2, 0], [2, 2, 1], reduction="none"),
        ],
        FULL,
        [
            raises(RuntimeError, "`input_lengths`", T(3, 3, 3), TARGETS, [3, 4, 3], [1, 1, 1]),
            raises(RuntimeError, "`target_lengths`", T(3, 3, 3), TARGETS, [3, 3, 3], [1, 4, 1]),
            raises(RuntimeError, "`blank`", T(3, 3, 3), TARGETS, [3, 3, 3], [1, 1, 1], 3),
            raises(RuntimeError, "target 2", T(3, 3, 2), TARGETS, [3, 3, 3], [1, 1, 1]).differs("PyTorch reads beyond"),
        ],
        call=lambda torch, logits, *args, **options: torch.nn.functional.ctc_loss(
            logits.log_softmax(-1), *args, **options
        ),
    ),
    Op(
        F + "linear_cross_entropy",
        linear_cross_entropy,
        [
            case(T(3, 2), T(4, 2), classes(3, -100, 0), linear_bias=T(4), label_smoothing=0.1),
            case(T(2), T(4, 2), probabilities(4)),
            case(T(3, 2), T(4, 2, 2), index(3, 2, high=4), ignore_index=1, reduction="none"),
        ],
        FULL,
    ),
    weighted("mse_loss", lambda x, y: (x - y) ** 2, True),
    weighted("l1_loss", lambda x, y: abs(x - y), True),
    weighted("huber_loss", lambda x, y: huber_loss(x, y, "none"), False),
]

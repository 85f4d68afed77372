"""What particular layers compute: rarer activations, bags of embeddings, instance norm and grouped products."""

import itertools
import math

import numpy as np

from dense_reference import attention
from op_records import FLOATING, FULL, REAL, Op, T, case, elementwise, index, raises, within
from op_records.activation import log_softmax
from op_records.dense import U
from op_records.loss import F, classes

SPECIAL = case(T.of([math.nan, math.inf, -math.inf, 0.0])).kinked()


def embedding_bag(
    x, weight, offsets=None, mode="mean", per_sample_weights=None, include_last_offset=False, padding_idx=None
):
    rows = weight[x] * (1 if per_sample_weights is None else per_sample_weights[..., None])
    counts = x != (-1 if padding_idx is None else padding_idx % len(weight))
    if x.ndim == 2:
        bags = range(len(x))
    else:
        bags = [slice(*ends) for ends in itertools.pairwise([*offsets, *([] if include_last_offset else [len(x)])])]
    members = (rows[bag][counts[bag]] for bag in bags)
    reduced = [getattr(m, mode)(0) if len(m) else np.zeros(weight.shape[1]) for m in members]
    return np.reshape(reduced, (len(bags), weight.shape[1]))


def instance_norm(x, running_mean=None, running_var=None, weight=None, bias=None, use_input_stats=True, momentum=0.1):
    """The result, and the running statistics after the call."""
    flat = x.reshape(*x.shape[:2], math.prod(x.shape[2:]))
    mean, var = (flat.mean(2), flat.var(2)) if use_input_stats else (running_mean, running_var)
    y = (flat - mean[..., None]) / np.sqrt(var[..., None] + 1e-5)
    y = (y if weight is None else y * weight[:, None] + bias[:, None]).reshape(x.shape)
    if running_mean is None or not use_input_stats:
        return y, running_mean, running_var
    measured = mean.mean(0), flat.var(2, ddof=1).mean(0)
    return y, *(old + (new - old) * momentum for old, new in zip((running_mean, running_var), measured))


def with_statistics(torch, x, mean=None, var=None, *args):
    return torch.nn.functional.instance_norm(x, mean, var, *args), mean, var


def grouped_mm(a, b, offs=None):
    if offs is None:
        return a @ b
    groups = [slice(*ends) for ends in itertools.pairwise([0, *offs])]
    if a.ndim == b.ndim:
        return np.stack([a[:, group] @ b[group] for group in groups])
    if a.ndim == 2:
        return np.concatenate([a[group] @ matrix for group, matrix in zip(groups, b)])
    return np.concatenate([matrix @ b[:, group] for group, matrix in zip(groups, a)], 1)


def multi_head(q, k, v, size, heads, in_weight, in_bias, *rest, static_k=None, static_v=None, need_weights=False):
    out_weight, out_bias = rest[-2:]
    projected = (x @ w.T + b for x, w, b in zip((q, k, v), np.split(in_weight, 3), np.split(in_bias, 3)))
    q, k, v = (x.reshape(len(x), -1, size // heads).swapaxes(0, 1) for x in projected)
    mixed = attention(q, k if static_k is None else static_k, v if static_v is None else static_v)
    return mixed.swapaxes(0, 1).reshape(q.shape[1], -1, size) @ out_weight.T + out_bias


def idle_or_random(name, *shapes):
    """test_nn_functional.py checks what they draw."""
    return [
        Op(F + name, lambda x, p, training: x, [case(T(*shape), 0.5, False) for shape in shapes]),
        Op(f"{F}{name} training", None, [case(T(*shape), 0.5, True) for shape in shapes], random=True),
    ]


def ends(*values):
    return T.of(values, dtype="int32")


TOKENS, TABLE, OFFSETS = classes(1, 4, 4, 0, 2, 1, 3), T(5, 3), classes(0, 3, 3, 4)
RUNNING = T(2, grad=False), T(2, low=0.5, grad=False)
HEADS = U(3, 2, 4), U(5, 2, 4), U(5, 2, 4), 4, 2, U(12, 4), U(12), None, None, False, 0.0, U(4, 4), U(4)

OPS = [
    Op(
        F + "celu",
        lambda x, alpha=1: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
        [*elementwise(T), case(T(9), 2.5), SPECIAL.differs("PyTorch's gradient at NaN varies")],
        errors=[raises(RuntimeError, "`alpha`", T(2), 0)],
        aliases=["celu"],
    ),
    Op(
        F + "rrelu",
        lambda x, lower=1 / 8, upper=1 / 3: np.where(x > 0, x, x * (lower + upper) / 2),
        [*elementwise(T), case(T(9), 0.1, 0.5)],
        errors=[raises(RuntimeError, "`lower`", T(2), 0.5, 0.1)],
    ),
    Op(F + "rrelu training", None, elementwise(T, training=True), FULL, random=True),
    Op(
        F + "hardshrink",
        lambda x, lambd=0.5: np.where(abs(x) <= lambd, 0, x),
        [*elementwise(T), case(T(9), 1.5), SPECIAL],
        aliases=["hardshrink", "Tensor.hardshrink"],
    ),
    Op(
        F + "softshrink",
        lambda x, lambd=0.5: np.sign(x) * np.maximum(abs(x) - lambd, 0),
        [*elementwise(T), case(T(9), 1.5), SPECIAL],
        errors=[raises(RuntimeError, "`lambd`", T(2), -1)],
    ),
    Op(F + "tanhshrink", lambda x: x - np.tanh(x), [*elementwise(T), SPECIAL]),
    Op(
        F + "threshold",
        lambda x, threshold, value: np.where(x <= threshold, value, x).astype(x.dtype),
        [*elementwise(T, threshold=1, value=7), case(*SPECIAL.args, 0, 2).only(*FLOATING).kinked()],
        REAL,
        aliases=["threshold"],
    ),
    Op(
        F + "softmin",
        lambda x, dim: np.exp(log_softmax(-x, dim)),
        [case(T(2, 5), 1), case(T(3, 2), 0), case(T(0, 2), 1)],
    ),
    Op(
        F + "gumbel_softmax",
        None,
        [case(T(3, 4), 0.7), case(T(3, 4), hard=True, dim=0).kinked(), case(T())],
        random=True,
    ),
    *idle_or_random("dropout3d", (2, 3, 1, 2, 2), (3, 1, 2, 2)),
    *idle_or_random("alpha_dropout", (2, 3), (), (0, 2)),
    *idle_or_random("feature_alpha_dropout", (2, 3, 2)),
    Op(
        F + "instance_norm",
        instance_norm,
        [
            case(T(2, 2, 5)),
            case(T(2, 2, 2, 3), *RUNNING, T(2), T(2), True, 0.3).kinked(),
            case(T(2, 2, 3), None, None, T(2), T(2)),
            case(T(2, 2, 3), *RUNNING, T(2), T(2), False),
        ],
        FULL,
        [raises(ValueError, "more than 1 value", T(2, 2, 1))],
        call=with_statistics,
        tolerance=4,
    ),
    Op(
        F + "embedding_bag",
        embedding_bag,
        [
            *(case(TOKENS, TABLE, OFFSETS, mode=mode) for mode in ("sum", "mean", "max")),
            *(
                case(classes([1, 4], [4, 4], [0, 2]), TABLE, mode=mode, padding_idx=-1)
                for mode in ("sum", "mean", "max")
            ),
            *(case(index(0, high=1), TABLE, classes(0, 0), mode=mode) for mode in ("mean", "max")),
            case(TOKENS, TABLE, classes(0, 2, 7), include_last_offset=True),
            case(TOKENS, TABLE, OFFSETS, mode="sum", per_sample_weights=T(7), padding_idx=4),
        ],
        errors=[
            raises(RuntimeError, "index 4 is out of bounds", TOKENS, T(4, 3), OFFSETS),
            raises(RuntimeError, "`offsets` must ascend", TOKENS, TABLE, classes(1, 2)),
            raises(ValueError, "`offsets`", TOKENS, TABLE),
            raises(ValueError, "`mode`", TOKENS, TABLE, OFFSETS, mode="min"),
            raises(NotImplementedError, "'sum'", TOKENS, TABLE, OFFSETS, per_sample_weights=T(7)),
        ],
        tolerance=2,
    ),
    Op(
        F + "embedding scale_grad_by_freq",
        lambda x, weight, scale_grad_by_freq: weight[x],
        [case(TOKENS, TABLE, scale_grad_by_freq=True).kinked()],
    ),
    Op(
        F + "bilinear",
        lambda a, b, weight, bias=0: np.einsum("...i,oij,...j->...o", a, weight, b) + bias,
        [
            case(U(2, 2, 3), U(2, 2, 4), U(2, 3, 4), U(2)),
            case(U(3), U(2), U(4, 3, 2)),
            case(U(0, 3), U(0, 2), U(4, 3, 2)),
        ],
        errors=[raises(RuntimeError, r"\[out, A, B\]", T(2, 3), T(1, 4), T(2, 3, 4))],
        aliases=["bilinear"],
        tolerance=2,
    ),
    Op(
        F + "pdist",
        lambda x, p=2: np.array([np.linalg.norm(a - b, p) for a, b in itertools.combinations(x, 2)], float),
        [
            case(T(5, 3)),
            case(T(4, 2), 1.5),
            case(T(3, 2), math.inf),
            case(T(1, 2, grad=False)),
            case(T(0, 2, grad=False)),
        ],
        FULL,
        [raises(RuntimeError, "matrix", T(3))],
        aliases=["pdist"],
    ),
    Op(
        F + "grouped_mm",
        grouped_mm,
        [
            case(U(8, 8), U(3, 8, 8), offs=ends(3, 3, 8)),
            case(U(2, 8, 8), U(8, 16), offs=ends(8, 16)),
            case(U(8, 16), U(16, 8), offs=ends(8, 16)),
            case(U(2, 8, 8), U(2, 8, 8)),
        ],
        ("bfloat16", "float32"),
        [
            raises(RuntimeError, "`offs`", T(8, 8), T(2, 8, 8)),
            raises(RuntimeError, "ascend", T(8, 8), T(2, 8, 8), offs=ends(4, 9)).differs("PyTorch does not check"),
        ],
        tolerance=2,
    ),
    Op(
        F + "multi_head_attention_forward",
        multi_head,
        [case(*HEADS, need_weights=False), case(*HEADS, static_k=U(4, 3, 2), static_v=U(4, 3, 2), need_weights=False)],
        FULL,
        derivatives=1,
    ),
    Op(
        "binomial",
        None,
        elementwise(within(0, 300, then=np.floor, grad=False), within(0, 1, grad=False))[::2],
        FULL,
        random=True,
    ),
]

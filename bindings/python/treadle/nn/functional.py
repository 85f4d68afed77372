"""The mathematics of the layers, as functions without state."""

from collections.abc import Callable as _Callable
from collections.abc import Sequence as _Sequence
from typing import Any as _Any

from treadle import _C
from treadle._C.functional import *  # noqa: F403

_OutputSize = int | _Sequence[int | None]

#: The older name.
upsample = _C.functional.interpolate


def upsample_nearest(input: _C.Tensor, size: _Any = None, scale_factor: _Any = None) -> _C.Tensor:
    """An older name for `interpolate`."""
    return upsample(input, size, scale_factor, "nearest")


def upsample_bilinear(input: _C.Tensor, size: _Any = None, scale_factor: _Any = None) -> _C.Tensor:
    """An older name for a bilinear `interpolate` with `align_corners`."""
    return upsample(input, size, scale_factor, "bilinear", align_corners=True)


def adaptive_avg_pool1d(input: _C.Tensor, output_size: int | _Sequence[int]) -> _C.Tensor:
    """Means over windows of the last dimension that are chosen to give a result of `output_size`."""
    sizes = output_size if isinstance(output_size, _Sequence) else [output_size]
    return _C.private.adaptive_avg_pool2d(input.unsqueeze(-2), [1, *sizes]).squeeze(-2)


def adaptive_avg_pool2d(input: _C.Tensor, output_size: _OutputSize) -> _C.Tensor:
    """Means over windows that are chosen to give a result of `output_size`, in which None keeps a dimension's size."""
    return _C.private.adaptive_avg_pool2d(input, _filled_in(output_size, input))


def adaptive_avg_pool3d(input: _C.Tensor, output_size: _OutputSize) -> _C.Tensor:
    """As `adaptive_avg_pool2d`, for volumes."""
    return _C.private.adaptive_avg_pool3d(input, _filled_in(output_size, input))


def adaptive_max_pool2d(input: _C.Tensor, output_size: _OutputSize, return_indices: bool = False) -> _Any:  # type: ignore[no-redef]
    """Maxima of windows that are chosen to give a result of `output_size`, in which None keeps a dimension's size."""
    return _C.functional.adaptive_max_pool2d(input, _filled_in(output_size, input), return_indices)


def adaptive_max_pool3d(input: _C.Tensor, output_size: _OutputSize, return_indices: bool = False) -> _Any:  # type: ignore[no-redef]
    """As `adaptive_max_pool2d`, for volumes."""
    return _C.functional.adaptive_max_pool3d(input, _filled_in(output_size, input), return_indices)


def _filled_in(output_size: _OutputSize, images: _C.Tensor) -> int | list[int]:
    if not isinstance(output_size, _Sequence):
        return output_size
    return [images.size(dim) if size is None else size for dim, size in enumerate(output_size, -len(output_size))]


def _with_indices(pool: _Callable[..., _Any]) -> _Callable[..., tuple[_C.Tensor, _C.Tensor]]:
    def pool_with_indices(*args: _Any, return_indices: bool = True, **kwargs: _Any) -> tuple[_C.Tensor, _C.Tensor]:
        """The maxima and their positions, whatever `return_indices` says."""
        return pool(*args, return_indices=True, **kwargs)

    return pool_with_indices


max_pool1d_with_indices = _with_indices(_C.functional.max_pool1d)
max_pool2d_with_indices = _with_indices(_C.functional.max_pool2d)
max_pool3d_with_indices = _with_indices(_C.functional.max_pool3d)
adaptive_max_pool1d_with_indices = _with_indices(_C.functional.adaptive_max_pool1d)
adaptive_max_pool2d_with_indices = _with_indices(adaptive_max_pool2d)
adaptive_max_pool3d_with_indices = _with_indices(adaptive_max_pool3d)


def fractional_max_pool2d(
    input: _C.Tensor,
    kernel_size: int | _Sequence[int],
    output_size: _Any = None,
    output_ratio: _Any = None,
    return_indices: bool = False,
    _random_samples: _C.Tensor | None = None,
) -> _Any:
    """Maxima of windows at random steps, which give `output_size`, or `output_ratio` times the input's size."""
    return _fractional_max_pool(2, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)


def fractional_max_pool3d(
    input: _C.Tensor,
    kernel_size: int | _Sequence[int],
    output_size: _Any = None,
    output_ratio: _Any = None,
    return_indices: bool = False,
    _random_samples: _C.Tensor | None = None,
) -> _Any:
    """As `fractional_max_pool2d`, for volumes."""
    return _fractional_max_pool(3, input, kernel_size, output_size, output_ratio, return_indices, _random_samples)


def _fractional_max_pool(
    rank: int, input: _C.Tensor, kernel_size: _Any, size: _Any, ratio: _Any, return_indices: bool, samples: _Any
) -> _Any:
    if size is None and ratio is None:
        raise ValueError(f"fractional_max_pool{rank}d: give `output_size` or `output_ratio`")
    if size is None:
        ratios = ratio if isinstance(ratio, _Sequence) else [ratio] * rank
        size = [int(input.size(dim) * each) for dim, each in enumerate(ratios, -len(ratios))]
    if samples is None:
        batch = input.size(0) if input.dim() > rank + 1 else 1
        samples = _C.function.rand(batch, input.size(-rank - 1), rank, dtype=input.dtype, device=input.device)
    maxima, indices = _C.private.fractional_max_pool(input, kernel_size, size, samples)
    return (maxima, indices) if return_indices else maxima


def ctc_loss(
    log_probs: _C.Tensor,
    targets: _C.Tensor,
    input_lengths: _C.Tensor | _Sequence[int],
    target_lengths: _C.Tensor | _Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> _C.Tensor:
    """The loss of connectionist temporal classification, for `log_probs` [steps, batch, classes] from `log_softmax`.

    `targets` has a row for each sequence, or holds them all end to end.
    """
    steps, lengths = (
        given if isinstance(given, _C.Tensor) else _C.tensor(given, device="cpu")
        for given in (input_lengths, target_lengths)
    )
    return _C.private.ctc_loss(log_probs, targets, steps, lengths, blank, reduction, zero_infinity)


def triplet_margin_with_distance_loss(
    anchor: _C.Tensor,
    positive: _C.Tensor,
    negative: _C.Tensor,
    *,
    distance_function: _Callable[[_C.Tensor, _C.Tensor], _C.Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> _C.Tensor:
    """`triplet_margin_loss` with any distance; by default `pairwise_distance`."""
    if not anchor.dim() == positive.dim() == negative.dim():
        shapes = ", ".join(str(list(x.shape)) for x in (anchor, positive, negative))
        raise RuntimeError(f"triplet_margin_with_distance_loss: the tensors must have one rank, but are {shapes}")
    distance = _C.functional.pairwise_distance if distance_function is None else distance_function
    near, far = distance(anchor, positive), distance(anchor, negative)
    between = distance(positive, negative) if swap else None
    return _C.private.triplet_loss_of_distances(near, far, between, margin, reduction)


def multi_head_attention_forward(
    query: _C.Tensor,
    key: _C.Tensor,
    value: _C.Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: _C.Tensor | None,
    in_proj_bias: _C.Tensor | None,
    bias_k: _C.Tensor | None,
    bias_v: _C.Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: _C.Tensor,
    out_proj_bias: _C.Tensor | None,
    training: bool = True,
    key_padding_mask: _C.Tensor | None = None,
    need_weights: bool = True,
    attn_mask: _C.Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: _C.Tensor | None = None,
    k_proj_weight: _C.Tensor | None = None,
    v_proj_weight: _C.Tensor | None = None,
    static_k: _C.Tensor | None = None,
    static_v: _C.Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[_C.Tensor, _C.Tensor | None]:
    """What `nn.MultiheadAttention` computes, on sequences [length, batch, features]."""
    if query.size(-1) != embed_dim_to_check:
        raise AssertionError(
            f"multi_head_attention_forward: `query` {list(query.shape)} must have {embed_dim_to_check} features"
        )
    in_weights: _Any = [q_proj_weight, k_proj_weight, v_proj_weight] if use_separate_proj_weight else [in_proj_weight]
    results = _C.private.multi_head_attention(
        query,
        key,
        value,
        num_heads,
        in_weights,
        out_proj_weight,
        in_bias=in_proj_bias,
        out_bias=out_proj_bias,
        bias_k=bias_k,
        bias_v=bias_v,
        add_zero_attn=add_zero_attn,
        dropout_p=dropout_p if training else 0.0,
        key_padding_mask=key_padding_mask,
        need_weights=need_weights,
        attn_mask=attn_mask,
        average_attn_weights=average_attn_weights,
        is_causal=bool(is_causal),
        static_k=static_k,
        static_v=static_v,
    )
    return results[0], results[1] if need_weights else None

"""Tables of vectors."""

from __future__ import annotations

from typing import Any

import treadle
from treadle import Tensor
from treadle.nn import functional as F
from treadle.nn import init
from treadle.nn.modules.module import Module
from treadle.nn.modules.utils import _listed, _new_parameter, _settings
from treadle.nn.parameter import Parameter

__all__ = ["Embedding", "EmbeddingBag"]


class _Table(Module):
    def __init__(
        self, rows: int, columns: int, padding_idx: int | None, weight: Tensor | None, device: Any, dtype: Any
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if padding_idx is not None and not -rows <= padding_idx < rows:
            raise AssertionError(f"{name}: `padding_idx` {padding_idx} is not among the {rows} rows")
        self.num_embeddings = rows
        self.embedding_dim = columns
        self.padding_idx = None if padding_idx is None else padding_idx % rows
        if weight is None:
            self.weight = _new_parameter((rows, columns), device, dtype)
            self.reset_parameters()
        elif weight.shape == (rows, columns):
            self.weight = Parameter(weight, weight.is_floating_point() or weight.is_complex())
        else:
            raise AssertionError(f"{name}: the weight must be {[rows, columns]}, not {list(weight.shape)}")

    @classmethod
    def _shape_of(cls, embeddings: Tensor) -> tuple[int, int]:
        if embeddings.dim() != 2:
            raise AssertionError(f"{cls.__name__}: `embeddings` must be a matrix, not {list(embeddings.shape)}")
        return embeddings.shape[0], embeddings.shape[1]

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        self._fill_padding_idx_with_zero()

    def _fill_padding_idx_with_zero(self) -> None:
        if self.padding_idx is not None:
            with treadle.no_grad():
                self.weight[self.padding_idx].zero_()


class Embedding(_Table):
    """Looks up a row of `weight` for each index. The row `padding_idx` starts as zeros and gets no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, padding_idx, _weight, device, dtype)
        self.max_norm = max_norm
        self.norm_type = norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        self.sparse = sparse
        self.weight.requires_grad_(not _freeze)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Embedding:
        rows, columns = cls._shape_of(embeddings)
        return cls(rows, columns, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse, embeddings, freeze)

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )

    def extra_repr(self) -> str:
        changed = _settings(self, padding_idx=None, max_norm=None, norm_type=2, scale_grad_by_freq=False, sparse=False)
        return _listed(self.num_embeddings, self.embedding_dim, changed)


class EmbeddingBag(_Table):
    """The sum, mean or maximum of the rows of `weight` that each bag names."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(num_embeddings, embedding_dim, padding_idx, _weight, device, dtype)
        self.max_norm = max_norm
        self.norm_type = norm_type
        self.scale_grad_by_freq = scale_grad_by_freq
        self.mode = mode
        self.sparse = sparse
        self.include_last_offset = include_last_offset

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Tensor,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> EmbeddingBag:
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse
        count, size = cls._shape_of(embeddings)
        bag = cls(count, size, *options, embeddings, include_last_offset, padding_idx)
        return bag.requires_grad_(not freeze)

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        """The bags are the rows of a matrix `input`, or the parts of a vector that begin at `offsets`."""
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        return F.embedding_bag(
            input, self.weight, offsets, *options, per_sample_weights, self.include_last_offset, self.padding_idx
        )

    def extra_repr(self) -> str:
        changed = _settings(self, max_norm=None, norm_type=2, scale_grad_by_freq=False)
        return _listed(
            self.num_embeddings, self.embedding_dim, changed, f"mode={self.mode!r}", _settings(self, padding_idx=None)
        )

"""How a tensor would lie across ranks. Libraries describe their plans with these when they are imported."""

from dataclasses import dataclass as _dataclass


@_dataclass(frozen=True)
class Replicate:
    pass


@_dataclass(frozen=True)
class Shard:
    dim: int


@_dataclass(frozen=True)
class _StridedShard:
    dim: int
    split_factor: int


@_dataclass(frozen=True)
class Partial:
    reduce_op: str = "sum"

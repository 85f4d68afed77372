"""From samples to a batch of tensors."""

from __future__ import annotations

import copy
import sys
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import treadle
from treadle._C import Tensor


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks tensors, arrays and numbers along a new first dimension, field by field in dicts, tuples and lists."""
    first = batch[0]
    if isinstance(first, Tensor):
        return treadle.stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if _is_numpy(first):
        if first.dtype.kind not in "biufc":
            raise TypeError(f"default_collate: cannot make a tensor from a NumPy array of {first.dtype}")
        if len(shapes := {getattr(array, "shape", ()) for array in batch}) > 1:
            raise RuntimeError(f"default_collate: the arrays of a batch must have one shape, but have {sorted(shapes)}")
        return treadle.tensor(sys.modules["numpy"].array(batch))
    if isinstance(first, float):
        return treadle.tensor(batch, dtype=treadle.float64)
    if isinstance(first, int):
        return treadle.tensor(batch)
    if isinstance(first, Mapping):
        return _mapping_like(first, {key: default_collate([sample[key] for sample in batch]) for key in first})
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(f"default_collate: the samples must be of equal size, but have {sorted(lengths)} items")
        return _sequence_like(first, [default_collate(field) for field in zip(*batch)])
    raise TypeError(
        "default_collate: a batch must contain tensors, NumPy arrays, numbers, strings, dicts or lists, "
        f"but has a {type(first).__name__}; give the data set a transform or the loader a collate_fn"
    )


def default_convert(data: Any) -> Any:
    """One sample, with its NumPy arrays as tensors."""
    if _is_numpy(data):
        return treadle.tensor(data) if data.dtype.kind in "biufc" else data
    if isinstance(data, Mapping):
        return _mapping_like(data, {key: default_convert(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, str | bytes):
        return _sequence_like(data, [default_convert(item) for item in data])
    return data


def _is_numpy(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(value, numpy.ndarray | numpy.generic)


def _mapping_like(model: Mapping[Any, Any], fields: dict[Any, Any]) -> Mapping[Any, Any]:
    if type(model) is dict or not isinstance(model, MutableMapping):
        return fields
    result = copy.copy(model)
    result.update(fields)
    return result


def _sequence_like(model: Any, fields: list[Any]) -> Sequence[Any]:
    """A named tuple keeps its type, and any other sequence becomes a list."""
    return type(model)(*fields) if hasattr(model, "_fields") else fields

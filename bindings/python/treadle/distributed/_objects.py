"""Collectives of any objects. They travel as pickles, so ranks trust each other."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from typing import Any

import treadle
from treadle.distributed._collectives import all_to_all
from treadle.distributed._groups import _for_members, _rank_within, get_rank, get_world_size


def _exchanged(pickles: Mapping[int, bytes], group: Any) -> list[Any]:
    """Sends `pickles`, which are by their receivers. Gives what each rank sent to this one, or None."""
    import numpy as np

    sent = [pickles.get(rank, b"") for rank in range(get_world_size(group))]
    sizes = treadle.zeros(len(sent), dtype=treadle.int64, device="cpu")
    all_to_all(list(sizes), list(treadle.tensor([len(each) for each in sent], device="cpu")), group)
    received = [treadle.empty(size, dtype=treadle.uint8, device="cpu") for size in sizes.tolist()]
    as_tensor = {each: treadle.from_numpy(np.frombuffer(bytearray(each), np.uint8)) for each in set(sent)}
    all_to_all(received, [as_tensor[each] for each in sent], group)
    return [pickle.loads(each.numpy().data) if len(each) else None for each in received]


def _to_all(obj: object, group: Any) -> dict[int, bytes]:
    return dict.fromkeys(range(get_world_size(group)), pickle.dumps(obj))


def _check_places(caller: str, name: str, places: list[Any] | None, group: Any) -> list[Any]:
    if places is None or len(places) != get_world_size(group):
        raise ValueError(f"{caller}: `{name}` must have {get_world_size(group)} places, not {len(places or ())}")
    return places


@_for_members
def all_gather_object(object_list: list[Any], obj: object, group: Any = None) -> None:
    """Puts each rank's `obj` in its place in `object_list`."""
    _check_places("all_gather_object", "object_list", object_list, group)
    object_list[:] = _exchanged(_to_all(obj, group), group)


@_for_members
def gather_object(
    obj: object,
    object_gather_list: list[Any] | None = None,
    dst: int | None = None,
    group: Any = None,
    group_dst: int | None = None,
) -> None:
    """As `all_gather_object`, but only the rank `dst`, by default 0, has a list."""
    root = _rank_within("gather_object", group, dst, group_dst, default=0)
    is_root = get_rank(group) == root
    places = _check_places("gather_object", "object_gather_list", object_gather_list, group) if is_root else []
    places[:] = _exchanged({root: pickle.dumps(obj)}, group)


@_for_members
def broadcast_object_list(
    object_list: list[Any], src: int | None = None, group: Any = None, device: Any = None, group_src: int | None = None
) -> None:
    """Replaces the items of `object_list` by those of the rank `src`, by default 0."""
    root = _rank_within("broadcast_object_list", group, src, group_src, default=0)
    if get_rank(group) == root:
        _exchanged(_to_all(object_list, group) | {root: b""}, group)
    else:
        object_list[:] = _exchanged({}, group)[root]


@_for_members
def scatter_object_list(
    scatter_object_output_list: list[Any],
    scatter_object_input_list: list[Any] | None = None,
    src: int | None = None,
    group: Any = None,
    group_src: int | None = None,
) -> None:
    """Puts first in each rank's output its item of the input that the rank `src`, by default 0, has."""
    root = _rank_within("scatter_object_list", group, src, group_src, default=0)
    items = []
    if get_rank(group) == root:
        items = _check_places("scatter_object_list", "scatter_object_input_list", scatter_object_input_list, group)
    scatter_object_output_list[0] = _exchanged(dict(enumerate(map(pickle.dumps, items))), group)[root]

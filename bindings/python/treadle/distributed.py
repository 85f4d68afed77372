"""Training in several processes, the ranks, which `mpirun -n N python train.py` starts. Without it there is one.

All ranks must make the same calls in the same order, with tensors of one shape and dtype. Where they do not, or where
one has exited, the call raises on every rank. There is one group, that of all ranks.
"""

from __future__ import annotations

import enum
import os
import pickle
from datetime import timedelta
from typing import Any

import treadle
from treadle import Tensor
from treadle._C import distributed as _native

__all__ = [
    "Backend",
    "ReduceOp",
    "Work",
    "all_gather",
    "all_gather_into_tensor",
    "all_gather_object",
    "all_reduce",
    "barrier",
    "broadcast",
    "broadcast_object_list",
    "destroy_process_group",
    "get_backend",
    "get_node_local_rank",
    "get_rank",
    "get_world_size",
    "group",
    "init_process_group",
    "is_available",
    "is_initialized",
    "is_torchelastic_launched",
    "reduce",
]


class ReduceOp(enum.Enum):
    """How `all_reduce` combines tensors."""

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


ReduceOp.RedOpType = ReduceOp  # type: ignore[attr-defined]


class Backend:
    """MPI always carries host memory. With "nccl", NCCL carries CUDA tensors; otherwise they go through the host."""

    GLOO, MPI, NCCL = "gloo", "mpi", "nccl"


class group:
    """`group.WORLD` is all ranks."""

    WORLD = object()


class Work:
    """What `async_op=True` returns. The result is in place by then, for all later work on the tensor's device."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


_backend = ""


def _require_world(caller: str, given: object) -> None:
    if given is not None and given is not group.WORLD:
        raise NotImplementedError(f"{caller}: the only group is that of all ranks")


def is_available() -> bool:
    return True


def is_torchelastic_launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def is_initialized() -> bool:
    return _native.is_initialized()


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    store: Any = None,
    group_name: str = "",
    pg_options: Any = None,
    device_id: Any = None,
) -> None:
    """Joins the other ranks. `mpirun` has introduced them, so no address or store is used.

    `timeout`, by default 30 minutes, is how long a rank waits for the others to make the same call. `world_size` and
    `rank`, if given, must be what `mpirun` made them.
    """
    global _backend
    name = (backend or "cpu:mpi,cuda:nccl").lower()
    libraries = {part.rpartition(":")[2].strip() for part in name.split(",")}
    if not libraries <= {Backend.GLOO, Backend.MPI, Backend.NCCL, "xla"}:
        raise ValueError(f"init_process_group: `backend` is 'nccl', 'gloo', 'mpi' or 'xla', not {backend!r}")
    if not isinstance(timeout, timedelta | None):
        raise TypeError(f"init_process_group: `timeout` must be a timedelta, not {type(timeout).__name__}")
    _native.init_process_group(Backend.NCCL in libraries, None if timeout is None else timeout.total_seconds())
    _backend = name
    own_rank, size = get_rank(), get_world_size()
    if world_size not in (-1, size) or rank not in (-1, own_rank):
        destroy_process_group()
        raise ValueError(
            f"init_process_group: got rank={rank} and world_size={world_size}, but this process is rank {own_rank} "
            f"of {size}; `mpirun -n N python ...` starts N ranks"
        )


def destroy_process_group(group: object = None) -> None:
    """Waits for no other rank, so it is safe in a `finally`. A program need not call it."""
    _require_world("destroy_process_group", group)
    _native.destroy_process_group()


def get_rank(group: object = None) -> int:
    _require_world("get_rank", group)
    return _native.get_rank()


def get_world_size(group: object = None) -> int:
    _require_world("get_world_size", group)
    return _native.get_world_size()


def get_node_local_rank() -> int:
    """The rank among those on this machine: the index of the GPU to use."""
    return _native.get_local_rank()


def get_backend(group: object = None) -> str:
    get_rank(group)
    return _backend


def barrier(group: object = None, async_op: bool = False, device_ids: Any = None) -> Work | None:
    """Returns when every rank has called it and finished its pending work."""
    _require_world("barrier", group)
    _native.barrier()
    return Work() if async_op else None


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: object = None, async_op: bool = False
) -> Work | None:
    """Replaces `tensor` by its combination over all ranks."""
    _require_world("all_reduce", group)
    _native.all_reduce(tensor, ReduceOp(op).value)
    return Work() if async_op else None


def reduce(
    tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: object = None, async_op: bool = False
) -> Work | None:
    """As `all_reduce`, but only the rank `dst` gets the result."""
    if not 0 <= dst < get_world_size(group):
        raise ValueError(f"reduce: there is no rank {dst} in a world of {get_world_size()}")
    return all_reduce(tensor if get_rank() == dst else tensor.detach().clone(), op, group, async_op)


def broadcast(tensor: Tensor, src: int, group: object = None, async_op: bool = False) -> Work | None:
    """Replaces `tensor` by that of the rank `src`."""
    _require_world("broadcast", group)
    _native.broadcast(tensor, src)
    return Work() if async_op else None


def all_gather(tensor_list: list[Tensor], tensor: Tensor, group: object = None, async_op: bool = False) -> Work | None:
    """Writes each rank's `tensor` to its place in `tensor_list`."""
    size = get_world_size(group)
    if [(each.numel(), each.dtype) for each in tensor_list] != [(tensor.numel(), tensor.dtype)] * size:
        raise ValueError(f"all_gather: `tensor_list` must hold {size} tensors of {tensor.dtype} {list(tensor.shape)}")
    for destination, gathered in zip(tensor_list, _native.all_gather(tensor)):
        destination.detach().copy_(gathered.view(destination.shape))
    return Work() if async_op else None


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: object = None, async_op: bool = False
) -> Work | None:
    """Writes every rank's `input_tensor` to `output_tensor`, one after another."""
    count = get_world_size(group) * input_tensor.numel()
    if (output_tensor.numel(), output_tensor.dtype) != (count, input_tensor.dtype):
        raise ValueError(f"all_gather_into_tensor: `output_tensor` must have {count} elements of {input_tensor.dtype}")
    output_tensor.detach().copy_(_native.all_gather(input_tensor).view(output_tensor.shape))
    return Work() if async_op else None


def _pickles(own: object) -> list[bytes]:
    """Every rank's object, pickled."""
    import numpy as np

    pickled = pickle.dumps(own)
    sizes = _native.all_gather(treadle.tensor(len(pickled), device="cpu")).tolist()
    found = []
    for rank, size in enumerate(sizes):
        data = np.frombuffer(bytearray(pickled if rank == get_rank() else size), np.uint8)
        _native.broadcast(treadle.from_numpy(data), rank)
        found.append(data.tobytes())
    return found


def all_gather_object(object_list: list[Any], obj: object, group: object = None) -> None:
    """Puts each rank's `obj` in its place in `object_list`. They travel as pickles, so ranks trust each other."""
    if len(object_list) != get_world_size(group):
        raise ValueError(
            f"all_gather_object: `object_list` must have {get_world_size()} places, not {len(object_list)}"
        )
    object_list[:] = map(pickle.loads, _pickles(obj))


def broadcast_object_list(object_list: list[Any], src: int = 0, group: object = None, device: Any = None) -> None:
    """Replaces the items of `object_list` by those of the rank `src`. They travel as pickles too."""
    if not 0 <= src < get_world_size(group):
        raise ValueError(f"broadcast_object_list: there is no rank {src} in a world of {get_world_size()}")
    pickled = _pickles(object_list if get_rank() == src else None)[src]
    if get_rank() != src:
        object_list[:] = pickle.loads(pickled)

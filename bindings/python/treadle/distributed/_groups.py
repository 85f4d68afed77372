"""Joining the other ranks, and groups of some of them."""

from __future__ import annotations

import functools
import inspect
import os
import warnings
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, TypeVar, cast
from urllib.parse import parse_qsl, urlsplit

import treadle
from treadle._C import distributed as _native

_Call = TypeVar("_Call", bound=Callable[..., Any])


class Backend:
    """With "nccl", NCCL carries CUDA tensors. All else goes by MPI under `mpirun`, and by Gloo otherwise."""

    GLOO, MPI, NCCL = "gloo", "mpi", "nccl"


class ProcessGroup:
    """Ranks that make collective calls among themselves. `new_group` makes one."""

    def __init__(self, native: _native.Group, ranks: list[int] | None) -> None:
        self._native, self._ranks = native, ranks

    def rank(self) -> int:
        return _native.get_rank(self._native)

    def size(self) -> int:
        return _native.get_world_size(self._native)

    def __deepcopy__(self, memo: dict[int, Any]) -> ProcessGroup:
        return self

    def __reduce__(self) -> Any:
        if self._ranks is not None:
            raise TypeError("a group of some ranks cannot be pickled; save the model's state_dict()")
        return _resolved, (None,)


class GroupMember:
    WORLD = ProcessGroup(_native.Group(), None)
    #: What `new_group` gives to a rank that is not in the group.
    NON_GROUP_MEMBER: Any = -100


class group:
    WORLD = GroupMember.WORLD


class Work:
    """A call that may not have finished. A collective has: its result is in place for all later work."""

    def __init__(self, finish: Callable[[], None] = lambda: None) -> None:
        self._finish = finish

    def wait(self, timeout: timedelta | None = None) -> bool:
        """The timeout is that of `init_process_group`."""
        self._finish()
        return True

    def is_completed(self) -> bool:
        """Waits too."""
        return self.wait()


_backend = ""


def _resolved(given: Any) -> ProcessGroup:
    if not isinstance(given, ProcessGroup | None):
        raise TypeError(f"`group` must be None, or what new_group gave to one of its ranks, not {given!r}")
    return given or GroupMember.WORLD


def _is_outside(given: Any) -> bool:
    return isinstance(given, int) and given == GroupMember.NON_GROUP_MEMBER


def _for_members(call: _Call) -> _Call:
    """As in PyTorch, a rank outside the `group` is warned and does nothing, and `async_op` asks for a `Work`."""
    names = list(inspect.signature(call).parameters)

    @functools.wraps(call)
    def checked(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(names, args), **kwargs)
        if _is_outside(given.get("group")):
            return warnings.warn(f"{call.__name__}: rank {get_rank()} is not in the group", stacklevel=2)
        result = call(*args, **kwargs)
        return Work() if given.get("async_op") else result

    return cast(_Call, checked)


def _rank_within(caller: str, given: Any, rank: int | None, group_rank: int | None, default: int | None = None) -> int:
    """From a rank of the world, or else one of the group."""
    if rank is None and group_rank is None:
        rank = default
    if (rank is None) == (group_rank is None):
        raise ValueError(f"{caller}: name one rank, either of the world or of the group")
    ranks = get_process_group_ranks(given)
    if rank in ranks or group_rank in range(len(ranks)):
        return ranks.index(rank) if rank is not None else cast(int, group_rank)
    where = f"a world of {len(ranks)}" if _resolved(given) is GroupMember.WORLD else f"the group {ranks}"
    raise ValueError(f"{caller}: there is no rank {group_rank if rank is None else rank} in {where}")


def is_available() -> bool:
    return True


def is_gloo_available() -> bool:
    return _native.has_library("gloo")


def is_mpi_available() -> bool:
    """Whether `mpirun` started this process, since only then MPI carries anything."""
    return _native.is_under_mpirun()


def is_nccl_available() -> bool:
    return treadle.cuda.is_available()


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
    """Joins the other ranks, unless there are none.

    They meet at the address of `init_method="tcp://host:port"`, or else at MASTER_ADDR and MASTER_PORT. `rank` and
    `world_size` default to RANK and WORLD_SIZE. Ranks of `mpirun` need none of those. `timeout`, by default 30 minutes,
    is how long a rank waits for the others to make the same call.
    """
    global _backend
    name = (backend or f"cpu:{'mpi' if is_mpi_available() else 'gloo'},cuda:nccl").lower()
    libraries = {part.rpartition(":")[2].strip() for part in name.split(",")}
    if not libraries <= {Backend.GLOO, Backend.MPI, Backend.NCCL, "xla"}:
        raise ValueError(f"init_process_group: `backend` is 'nccl', 'gloo', 'mpi' or 'xla', not {backend!r}")
    if not isinstance(timeout, timedelta | None):
        raise TypeError(f"init_process_group: `timeout` must be a timedelta, not {type(timeout).__name__}")
    address = urlsplit(init_method or "env://")
    query = dict(parse_qsl(address.query))
    rank, world_size = int(query.get("rank", rank)), int(query.get("world_size", world_size))
    if address.scheme not in ("env", "tcp") and world_size > 1 and not is_mpi_available():
        raise NotImplementedError(
            f"init_process_group: `init_method` is 'env://' or 'tcp://host:port', not {init_method!r}"
        )
    host, port = (address.hostname or "", address.port) if address.scheme == "tcp" else ("", None)
    _native.init_process_group(
        Backend.NCCL in libraries,
        None if timeout is None else timeout.total_seconds(),
        host,
        port,
        None if rank == -1 else rank,
        None if world_size == -1 else world_size,
    )
    _backend = name


def destroy_process_group(group: Any = None) -> None:
    """Waits for no other rank, so it is safe in a `finally`. A group of some ranks ends when nothing holds it."""
    if not _is_outside(group) and _resolved(group) is GroupMember.WORLD:
        _native.destroy_process_group()


def new_group(
    ranks: Iterable[int] | None = None,
    timeout: timedelta | None = None,
    backend: str | None = None,
    pg_options: Any = None,
    use_local_synchronization: bool = False,
    group_desc: str | None = None,
    device_id: Any = None,
) -> Any:
    """Every rank calls it, with the same `ranks`. The group has the world's timeout and backend."""
    members = list(range(get_world_size())) if ranks is None else sorted(ranks)
    if use_local_synchronization and len(members) < get_world_size():
        raise NotImplementedError("new_group: `use_local_synchronization` is not supported; call it on every rank")
    native = _native.new_group(members)
    return GroupMember.NON_GROUP_MEMBER if native is None else ProcessGroup(native, members)


def get_rank(group: Any = None) -> int:
    """Within `group`; -1 for a rank outside it."""
    return -1 if _is_outside(group) else _resolved(group).rank()


def get_world_size(group: Any = None) -> int:
    return -1 if _is_outside(group) else _resolved(group).size()


def get_process_group_ranks(group: Any) -> list[int]:
    return list(_resolved(group)._ranks or range(get_world_size()))


def get_group_rank(group: Any, global_rank: int) -> int:
    return _rank_within("get_group_rank", group, global_rank, None)


def get_global_rank(group: Any, group_rank: int) -> int:
    return get_process_group_ranks(group)[_rank_within("get_global_rank", group, None, group_rank)]


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    """The rank among those on this machine: the index of the GPU to use."""
    if not is_initialized() and (known := os.environ.get("LOCAL_RANK", fallback_rank)) is not None:
        return int(known)
    return _native.get_local_rank()


def get_backend(group: Any = None) -> str:
    _resolved(group).rank()
    return _backend

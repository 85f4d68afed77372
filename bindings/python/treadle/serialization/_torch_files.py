"""The layouts of `torch.save`: a zip archive, a run of pickles before version 1.6, and at first a tar archive."""

from __future__ import annotations

import io
import itertools
import pickle
import struct
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any

import treadle
from treadle import _C
from treadle._C import Tensor
from treadle.serialization._placement import Place

if TYPE_CHECKING:
    from treadle.serialization._torch_pickle import FetchStorage, TorchUnpickler

    MakeUnpickler = Callable[[Any, FetchStorage], TorchUnpickler]

#: Enough of a file's start to tell its format.
OPENING_BYTES = 512
_ZIP = b"PK\3\4"
_TAR_MEMBERS = {"sys_info", "pickle", "tensors", "storages"}
_LEGACY_NUMBER = 0x1950A86A20F9469CFC6C
#: How many times its own size an archive may unpack to. `torch.save` compresses nothing, and weights barely shrink.
_MAX_EXPANSION = 100


def _reader_for(opening: bytes) -> Callable[[IO[bytes], int, Place, MakeUnpickler], Any] | None:
    if opening[4:9] == b"\0\0\0\0{":  # safetensors
        return None
    if opening.startswith(_ZIP):
        return _load_zip
    if _LEGACY_NUMBER.to_bytes(10, "little") in opening[:32]:
        return _load_legacy
    return _load_tar if opening[257:262] == b"ustar" else None


def is_torch_file(opening: bytes) -> bool:
    return _reader_for(opening) is not None


def load(
    file: IO[bytes], opening: bytes, size: int, name: str, place: Place, trusted: bool, options: dict[str, Any]
) -> Any:
    from treadle.serialization._torch_pickle import TorchUnpickler

    def unpickler(source: IO[bytes], fetch: FetchStorage) -> TorchUnpickler:
        return TorchUnpickler(source, name, fetch, trusted, options)

    try:
        return (_reader_for(opening) or _load_legacy)(file, size, place, unpickler)
    except (MemoryError, _C.OutOfMemoryError, ImportError):
        raise
    except Exception as error:  # a damaged archive or pickle can raise nearly anything
        if str(error).startswith("load: "):
            raise
        raise RuntimeError(f"load: {name} is a truncated or corrupt file of torch.save: {error!r}") from error


def _load_zip(file: IO[bytes], size: int, place: Place, unpickler: MakeUnpickler) -> Any:
    import zipfile

    with zipfile.ZipFile(file) as archive:
        members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        unpacked = sum(info.file_size for info in members.values())
        if unpacked > _MAX_EXPANSION * size:
            raise ValueError(f"its {size} bytes would unpack to {unpacked}")
        if "constants.pkl" in members:
            raise RuntimeError("load: the file is a TorchScript archive; read it with jit.load")
        if "data.pkl" not in members:
            raise RuntimeError("load: the file is a zip archive without a data.pkl, so torch.save did not write it")
        if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
            raise NotImplementedError("load: the file comes from a big-endian machine")

        def fetch(key: str, dtype: _C.dtype, count: int, origin: str) -> Tensor:
            member = members[f"data/{key}"]
            if count * dtype.itemsize != member.file_size:
                raise ValueError(f"{count} elements of {dtype} do not take the {member.file_size} bytes of {key}")
            with archive.open(member) as data:
                return place(_C.read_tensor(data, member.file_size, count, dtype), origin)

        return unpickler(io.BytesIO(archive.read(members["data.pkl"])), fetch).load()


def _check_byte_order(machine: dict[Any, Any]) -> None:
    if not machine.get("little_endian", machine.get(b"little_endian")):
        raise NotImplementedError("load: the file comes from a big-endian machine")


def _load_legacy(file: IO[bytes], size: int, place: Place, unpickler: MakeUnpickler) -> Any:
    """The elements follow the pickle, and only it says how long each storage is. So it is read twice."""
    import pickletools

    from treadle.serialization._torch_pickle import as_text

    start = file.tell()
    content = io.BytesIO(file.read(size))
    declared: dict[str, tuple[_C.dtype, int]] = {}
    total = 0

    def declare(key: str, dtype: _C.dtype, count: int, _origin: str) -> Tensor:
        nonlocal total
        total += abs(count) * dtype.itemsize
        if total > size:
            raise ValueError(f"its tensors take at least {total} bytes, and it has {size}")
        declared[key] = dtype, count
        return treadle.empty(count, dtype=dtype, device="cpu")

    _number, _version, machine = (unpickler(content, declare).load() for _ in range(3))
    _check_byte_order(machine)
    state_start = content.tell()
    for _ in pickletools.genops(content):  # or a name that is cut short would be refused as an unknown one
        pass
    content.seek(state_start)
    unpickler(content, declare).load()

    storages = {}
    for key in map(as_text, unpickler(content, declare).load()):
        dtype, count = declared.pop(key)
        if int.from_bytes(content.read(8), "little") != count:
            raise pickle.UnpicklingError(f"storage {key} does not have its {count} elements")
        storages[key] = _C.read_tensor(content, size, count, dtype)
    file.seek(start + content.tell())

    content.seek(state_start)
    return unpickler(content, lambda key, _dtype, _count, origin: place(storages[key], origin)).load()


def _load_tar(file: IO[bytes], size: int, place: Place, unpickler: MakeUnpickler) -> Any:
    """Storages and tensors each have a member, in which pickles and raw numbers alternate."""
    import tarfile

    from treadle.serialization._torch_pickle import as_text

    numbered: dict[int, Tensor] = {}

    def unpickle(source: IO[bytes]) -> Any:
        reader = unpickler(source, lambda key, *_description: numbered[int(key)])
        reader.numbered = numbered
        return reader.load()

    def integers(source: IO[bytes], count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}q", source.read(8 * count))

    # A read from memory allocates only what is there, whatever size the file claims.
    content = file.read(size)
    with tarfile.open(fileobj=io.BytesIO(content), mode="r:") as archive:
        members = {info.name: info for info in itertools.islice(archive, len(_TAR_MEMBERS))}
        if not members.keys() & _TAR_MEMBERS:
            raise RuntimeError("load: the file is a tar archive that torch.save did not write; unpack it first")

        def member(name: str) -> IO[bytes]:
            info = members[name]
            return io.BytesIO(content[info.offset_data : info.offset_data + info.size])

        _check_byte_order(unpickle(member("sys_info")))
        storages = member("storages")
        for _ in range(unpickle(storages)):
            key, origin, dtype = unpickle(storages)
            numbered[key] = place(_C.read_tensor(storages, size, *integers(storages, 1), dtype), as_text(origin))
        for key, whole, offset, length in unpickle(storages):
            numbered[key] = _C.checked_view(numbered[whole], [length], [1], offset)

        tensors = member("tensors")
        for _ in range(unpickle(tensors)):
            key, storage, _type = unpickle(tensors)
            (rank,) = struct.unpack("<B7x", tensors.read(8))  # an int, and four bytes of whatever lay beside it
            shape, strides, (offset,) = integers(tensors, rank), integers(tensors, rank), integers(tensors, 1)
            # No dimensions meant no elements then.
            numbered[key] = _C.checked_view(numbered[storage], shape or [0], strides or [1], offset)
        return unpickle(member("pickle"))

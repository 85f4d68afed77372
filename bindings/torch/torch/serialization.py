"""Treadle's `serialization`, but `save` writes PyTorch's format."""

from __future__ import annotations

import io
import os
import pickle
import struct
import zipfile
from collections.abc import Callable
from typing import Any

from torch._pickler import Storages, pickled
from treadle import _C
from treadle.serialization import _binary_file, _torch_files
from treadle.serialization import add_safe_globals as add_safe_globals
from treadle.serialization import clear_safe_globals as clear_safe_globals
from treadle.serialization import get_safe_globals as get_safe_globals
from treadle.serialization import load as load
from treadle.serialization import safe_globals as safe_globals

#: PyTorch's safe loader reads no later one.
DEFAULT_PROTOCOL = 2
#: So that PyTorch can map the elements where they lie.
_ALIGNMENT = 64
_PIECE_BYTES = 1 << 22


def save(
    obj: object,
    f: Any,
    pickle_module: Any = pickle,
    pickle_protocol: int = DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Writes `obj` to a path or a binary file object, for PyTorch or Treadle to load.

    A view is stored with its whole storage. A path is replaced in one step, so a failure leaves the old file whole.
    """
    is_path = isinstance(f, str | bytes | os.PathLike)
    if not is_path:
        _binary_file("save", f, "write")
    program, storages = pickled(obj, pickle_module, pickle_protocol, _use_new_zipfile_serialization)
    layout = _write_zip if _use_new_zipfile_serialization else _write_legacy
    stream = _C.replace_file if is_path else _C.fill_file
    stream(os.fsencode(f) if is_path else f, lambda write: layout(_Output(write), program, storages))


def get_unsafe_globals_in_checkpoint(f: Any) -> list[str]:
    """The classes and functions that a zip archive of `save` names, and that `weights_only=True` would refuse."""
    import pickletools

    from treadle.serialization._torch_pickle import TorchUnpickler

    if not zipfile.is_zipfile(f):
        raise ValueError("get_unsafe_globals_in_checkpoint: the file is no zip archive of torch.save")
    with zipfile.ZipFile(f) as archive:
        program = archive.read(next(name for name in archive.namelist() if name.endswith("/data.pkl")))
    unpickler, unsafe = TorchUnpickler(io.BytesIO(), "the file", lambda *_: _C.Tensor(), False, {}), []
    for opcode, argument, _ in pickletools.genops(program):
        if opcode.name == "STACK_GLOBAL":
            raise ValueError("get_unsafe_globals_in_checkpoint: the file has a pickle protocol of 4 or more")
        try:
            if opcode.name in ("GLOBAL", "INST"):
                unpickler.find_class(*str(argument).split(" ", 1))
        except (pickle.UnpicklingError, NotImplementedError):
            unsafe.append(str(argument).replace(" ", "."))
    return list(dict.fromkeys(unsafe))


class _Output(io.RawIOBase):
    """A stream that only knows how far it is."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write, self._written = write, 0

    def write(self, data: Any) -> int:
        self._write(bytes(data))
        self._written += len(data)
        return len(data)

    def tell(self) -> int:
        return self._written


def _write_elements(file: Any, elements: _C.Tensor) -> None:
    step = _PIECE_BYTES // elements.itemsize
    for start in range(0, len(elements), step):
        file.write(_C.to_bytes(elements[start : start + step]))


def _write_zip(file: _Output, program: bytes, storages: Storages) -> None:
    with zipfile.ZipFile(file, "w") as archive:  # type: ignore[call-overload]

        def open_member(name: str, size: int) -> Any:
            member, is_large = zipfile.ZipInfo(f"archive/{name}"), size > 1 << 30
            header = 30 + len(member.filename) + 4 + 20 * is_large
            padding = -(file.tell() + header) % _ALIGNMENT
            member.extra = struct.pack(f"<2sH{padding}x", b"FB", padding)
            return archive.open(member, "w", force_zip64=is_large)

        for name, content in (("data.pkl", program), ("byteorder", b"little"), ("version", b"3\n")):
            with open_member(name, len(content)) as member:
                member.write(content)
        for key, (elements, _dtype) in storages.items():
            with open_member(f"data/{key}", elements.nbytes) as member:
                _write_elements(member, elements)


def _write_legacy(file: _Output, program: bytes, storages: Storages) -> None:
    machine = {"protocol_version": 1001, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}
    for value in (_torch_files._LEGACY_NUMBER, 1001, machine):
        file.write(pickle.dumps(value, DEFAULT_PROTOCOL))
    file.write(program + pickle.dumps(list(storages), DEFAULT_PROTOCOL))
    for elements, dtype in storages.values():
        file.write(struct.pack("<q", elements.nbytes // dtype.itemsize))
        _write_elements(file, elements)

"""Checkpoints: `save` and `load`. `docs/file-formats.md` has the format and its limits."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
from typing import IO, Any

from treadle import _C
from treadle.serialization import _labels, _objects, _torch_files
from treadle.serialization._allowed import add_safe_globals, clear_safe_globals, get_safe_globals, safe_globals
from treadle.serialization._placement import MapLocation, Place, placement

__all__ = ["add_safe_globals", "clear_safe_globals", "get_safe_globals", "load", "safe_globals", "save"]

_FileLike = str | bytes | os.PathLike | IO[bytes]
_PATHS = (str, bytes, os.PathLike)


def save(
    obj: object,
    f: _FileLike,
    pickle_module: Any = pickle,
    pickle_protocol: int = pickle.DEFAULT_PROTOCOL,
    _use_new_zipfile_serialization: bool = True,
) -> None:
    """Writes `obj` to a path or a binary file object, as a safetensors file.

    A path is replaced in one step, so a failure leaves the old file whole. Tensors, NumPy arrays, plain values and
    containers of them are stored as data. Anything else, such as a whole module, makes `obj` a pickle, and loading that
    needs `weights_only=False`.
    """
    if not _use_new_zipfile_serialization:
        raise NotImplementedError("save: _use_new_zipfile_serialization=False; every checkpoint is a safetensors file")
    if isinstance(f, _PATHS):
        write, destination = _C.save_to_path, os.fsencode(f)
    else:
        write, destination = _C.save_to_file, _binary_file("save", f, "write")
    try:
        # The whole object is described before the first byte is written.
        return write(obj, destination, _labels.Describer())
    except (_labels.NotDataError, RecursionError) as error:
        reason = str(error)
    write(_objects.pickled(obj, reason, pickle_module, pickle_protocol), destination, _labels.Describer())


def load(
    f: _FileLike,
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Reads what `save` or `torch.save` wrote, or any safetensors file as a dict of its tensors.

    Tensors return to the devices that they were saved from, unless `map_location` is a device, a dict from saved
    devices' names to new ones, or a function of a CPU tensor and such a name. No code from the file runs unless
    `weights_only=False`: pass that only for a file that you trust. `safe_globals` allows single classes instead.
    Under `mmap=True` too the tensors are read, so that they do not change when the file does.
    """
    if pickle_module is not None and weights_only:
        raise RuntimeError("load: `pickle_module` can run code from the file, which weights_only=True forbids")
    trusted = pickle_module is not None or (weights_only is not None and not weights_only)
    place = placement(map_location)

    with contextlib.ExitStack() as stack:
        if isinstance(f, _PATHS):
            file: IO[bytes] = stack.enter_context(open(f, "rb"))
            name = repr(os.fsdecode(f))
        else:
            file, name = _binary_file("load", f, "read"), "the file object"
        if not (hasattr(file, "seek") and getattr(file, "seekable", lambda: True)()):
            file = io.BytesIO(file.read())

        start = file.tell()
        opening = file.read(_torch_files.OPENING_BYTES)
        file.seek(0, os.SEEK_END)
        size = file.tell() - start
        file.seek(start)
        if _torch_files.is_torch_file(opening):
            return _torch_files.load(file, opening, size, name, place, trusted, pickle_load_args)
        state = _load_safetensors(file, size, isinstance(f, _PATHS), name, place)

    if not isinstance(state, _objects.Pickled):
        return state
    if trusted:
        return _objects.unpickled(state, pickle_module or pickle, pickle_load_args)
    if not get_safe_globals():
        raise _objects.untrusted(name, state.reason)
    from treadle.serialization._unpickler import ObjectUnpickler

    return ObjectUnpickler(io.BytesIO(state.program), name, state.tensors, pickle_load_args).load()


def _binary_file(op: str, f: Any, method: str) -> Any:
    if not hasattr(f, method) or isinstance(f, io.TextIOBase):
        raise TypeError(f"{op}: `f` must be a path or a binary file object, not {type(f).__name__}")
    return f


def _load_safetensors(file: IO[bytes], size: int, is_whole_file: bool, name: str, place: Place) -> Any:
    try:
        return _C.load_from_file(file, size, is_whole_file, name, place, _labels.Rebuilder())
    except (TypeError, ValueError, RecursionError) as error:  # a value that does not suit its label, or cannot be a key
        raise RuntimeError(f"load: {name}: {error}") from error

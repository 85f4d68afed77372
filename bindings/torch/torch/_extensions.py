"""Keeps out compiled code that needs PyTorch's C++ libraries. It would take our tensors for PyTorch's, and crash."""

from __future__ import annotations

import struct
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType

from treadle._absent import compiled_against_pytorch

_LOADED_SEGMENT, _DYNAMIC_SEGMENT = 1, 2
_NEEDED_TAG, _STRINGS_TAG = 1, 5


def needed_libraries(path: str) -> list[str]:
    """Of a 64-bit ELF file. Whatever is wrong with any other is for the system's loader to say."""
    try:
        with open(path, "rb") as file:

            def read(offset: int, size: int) -> bytes:
                file.seek(offset)
                return file.read(min(size, 1 << 16))

            magic, table, count = struct.unpack("<6s26xQ16xH", read(0, 58))
            if magic != b"\x7fELF\2\1":
                return []
            segments = list(struct.iter_unpack("<I4xQQ8xQ16x", read(table, 56 * count)))
            dynamic = next(read(offset, size) for kind, offset, _, size in segments if kind == _DYNAMIC_SEGMENT)
            entries = list(struct.iter_unpack("<qQ", dynamic))
            address = next(value for tag, value in entries if tag == _STRINGS_TAG)
            strings = next(
                offset + address - start
                for kind, offset, start, size in segments
                if kind == _LOADED_SEGMENT and start <= address < start + size
            )
            names = (read(strings + value, 256) for tag, value in entries if tag == _NEEDED_TAG)
            return [name.partition(b"\0")[0].decode() for name in names]
    except (OSError, ValueError, OverflowError, StopIteration, struct.error):
        return []


def install() -> None:
    load = ExtensionFileLoader.create_module

    def create_module(loader: ExtensionFileLoader, spec: ModuleSpec) -> ModuleType:
        if any(name.startswith(("libtorch", "libc10")) for name in needed_libraries(loader.path)):
            raise ImportError(compiled_against_pytorch(loader.path), name=spec.name, path=loader.path)
        return load(loader, spec)

    ExtensionFileLoader.create_module = create_module  # type: ignore[method-assign,assignment]

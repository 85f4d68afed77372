"""`Program`, and its files. `docs/deployment.md` is the manual, and `docs/file-formats.md` has the format."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from typing import Any

import treadle
from treadle import _C, Tensor
from treadle.nn.modules.module import Module
from treadle.nn.parameter import Parameter
from treadle.serialization import _PATHS, _binary_file, _FileLike

Path = tuple[str, ...]

#: What the modules that hold weights need for themselves.
_RESERVED = frozenset({"", *dir(Module()), "_compiled", "_paths", "_constants", "_current"})


class Program(Module):
    """A traced model: a list of calls to ops, and their weights under the names that they had in the model.

    It comes from `jit.trace` or `jit.load`. Inputs are brought to its device, and results return to the first input's.
    It runs as it was traced, so `train()` and `eval()` do not change what dropout or batch norm do in it.
    """

    def __init__(self, compiled: _C.Program) -> None:
        super().__init__()
        # Not a child, so that constants stay out of `buffers()` and the state.
        self.__dict__["_constants"] = Module()
        self._compiled = compiled
        self._paths = [_adopt(self, index, *weight) for index, weight in enumerate(compiled.weights())]

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._current()(args, kwargs)

    @property
    def device(self) -> treadle.device:
        """Where it runs."""
        return self._current().device

    @property
    def input_names(self) -> list[str]:
        """Of the tensors that it takes, in order. Each can be given by its name."""
        return self._compiled.input_names

    @property
    def output_names(self) -> list[str]:
        return self._compiled.output_names

    @property
    def code(self) -> str:
        """The calls, for people."""
        return self._current().code

    def save(self, f: _FileLike) -> None:
        """Writes one safetensors file to a binary file object, or to a path, which is replaced in one step."""
        if isinstance(f, _PATHS):
            self._current().save_to_path(os.fsencode(f))
        else:
            self._current().save_to_file(_binary_file("jit.save", f, "write"))

    def _current(self) -> Any:
        """The compiled program, with the tensors that the module has now: they may have been replaced."""
        weights = []
        for path in self._paths:
            member: Any = self
            for name in path:
                member = member.__dict__[name]
            weights.append(member)
        compiled = self.__dict__["_compiled"] = self._compiled.with_weights(weights)
        return compiled

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Program:
        super()._apply(fn, recurse)
        self._constants._apply(fn)
        self._compiled = self._current().converted(fn)
        return self

    def __getstate__(self) -> dict[str, Any]:
        self._current()
        return super().__getstate__()

    def _get_name(self) -> str:
        return f"Program[{self._compiled.name}]"


def _is_free(root: Module, path: Path) -> bool:
    member: Any = root
    for name in path:
        if name in _RESERVED or isinstance(member, Tensor):
            return False
        member = None if member is None else member.__dict__.get(name)
    return member is None


def _adopt(program: Program, index: int, name: str, role: str, tensor: Tensor) -> Path:
    """Makes `tensor` a member of `program`, and gives the names that lead to it."""
    if role == "constant":
        program._constants._buffers[str(index)] = tensor
        return ("_constants", str(index))
    path = tuple(name.split("."))
    while not _is_free(program, path):
        path = ("_".join((*path, str(index))),)
    owner: Module = program
    for child in path[:-1]:
        if child not in owner._modules:
            owner._modules[child] = Module()
        owner = owner._modules[child]
    (owner._parameters if role == "parameter" else owner._buffers)[path[-1]] = tensor
    return path


def save(m: Program, f: _FileLike) -> None:
    """The same as `m.save(f)`."""
    if not isinstance(m, Program):
        raise TypeError(f"jit.save: expected a Program, but got {type(m).__name__}; make one with jit.trace")
    Program.save(m, f)


def load(f: _FileLike, map_location: str | treadle.device | None = None, *, mmap: bool = False) -> Program:
    """Reads a program, or an archive that PyTorch traced, from a path or a binary file object. No code from it runs.

    It goes to the device `map_location`. Without one it goes to the type of device that it was traced on, or to the CPU
    with a warning where that is missing.

    With `mmap`, weights on the CPU stay in the file, whose memory processes then share. Replace such a file only by a
    rename, as `save(path)` does: writing into it changes the weights, or ends the process.
    """
    if not isinstance(map_location, (str, treadle.device, type(None))):
        raise TypeError(f"jit.load: `map_location` must be a device or its name, not {type(map_location).__name__}")
    device = None if map_location is None else treadle.device(map_location)
    if isinstance(f, _PATHS):
        compiled = _C.load_program_from_path(os.fsencode(f), device, bool(mmap))
    elif mmap:
        raise ValueError("jit.load: mmap=True needs a path, not a file object")
    else:
        file = _binary_file("jit.load", f, "read")
        if not (hasattr(file, "seek") and getattr(file, "seekable", lambda: True)()):
            file = io.BytesIO(file.read())
        start = file.tell()
        file.seek(0, os.SEEK_END)
        size = file.tell() - start
        file.seek(start)
        compiled = _C.load_program_from_file(file, size, device)

    weights = compiled.weights()
    parameters = {id(each): Parameter(each, each.requires_grad) for _, role, each in weights if role == "parameter"}
    return Program(compiled.with_weights([parameters.get(id(each), each) for _, _, each in weights]))

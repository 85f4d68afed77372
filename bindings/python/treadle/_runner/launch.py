"""Starts a script, a module or a command the way that `python` itself does."""

from __future__ import annotations

import builtins
import importlib.machinery
import os
import pkgutil
import runpy
import sys
import types
from typing import Any, NoReturn

from treadle._runner import aliases, facade

USAGE = """\
usage: python -m treadle (script.py | -m module | -c command) [args]

Runs a PyTorch or TensorFlow 1 program on Treadle: `torch` means `treadle`, there and in the Pythons that it starts.
`torch_xla` means `treadle.xla`, `tensorflow` means `treadle.graph`, and `torchvision`, unless it is installed, means
`treadle.vision`."""


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return
    option = arguments.pop(0) if arguments and arguments[0].startswith("-") else None
    if option not in (None, "--", "-m", "-c") or not arguments:
        _refuse(USAGE)

    facade.put_in_front()
    aliases.install()
    program = types.ModuleType("__main__")
    vars(program)["__builtins__"] = builtins
    if sys.version_info < (3, 14):
        program.__annotations__ = {}
    sys.modules["__main__"] = program
    try:
        if option == "-m":
            sys.argv[:] = [option, *arguments[1:]]
            _run_module(arguments[0], is_named=True)
        elif option == "-c":
            sys.argv[:] = [option, *arguments[1:]]
            _search_first("")
            exec(compile(arguments[0], "<string>", "exec", dont_inherit=True), vars(program))
        else:
            sys.argv[:] = arguments
            _run_path(os.path.join(os.getcwd(), arguments[0]), vars(program))
    except BaseException as error:
        _hide_own_frames(error)
        raise


def _refuse(message: str) -> NoReturn:
    print(message, file=sys.stderr)
    sys.exit(2)


def _search_first(folder: str) -> None:
    """Replaces the working directory, which `python -m` put first on the path unless it was told not to."""
    if not (getattr(sys.flags, "safe_path", False) or sys.flags.isolated):
        sys.path[0] = folder


def _run_module(name: str, is_named: bool) -> None:
    # The interpreter's own `-m` calls this. `runpy.run_module` would put the old `__main__` back on returning, while
    # threads and exit handlers still need the program's.
    runpy._run_module_as_main(name, is_named)  # type: ignore[attr-defined]


def _run_path(path: str, namespace: dict[str, Any]) -> None:
    if pkgutil.get_importer(path) is not None:  # a folder or a zip archive
        _search_first(path)
        if sys.path[0] != path:
            sys.path.insert(0, path)
        return _run_module("__main__", is_named=False)
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        _refuse(f"{sys.executable}: can't open file {path!r}: [Errno {error.errno}] {error.strerror}")
    _search_first(os.path.dirname(os.path.realpath(path)))
    namespace.update(__file__=path, __cached__=None, __loader__=importlib.machinery.SourceFileLoader("__main__", path))
    exec(compile(source, path, "exec", dont_inherit=True), namespace)


def _hide_own_frames(error: BaseException) -> None:
    """Leaves the report and the exit status to the interpreter, but starts the traceback in the program."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    report = sys.excepthook

    def hook(kind: type[BaseException], value: BaseException, _frames: object) -> None:
        sys.excepthook = report
        report(kind, value.with_traceback(frames), frames)

    if not isinstance(error, SystemExit):
        sys.excepthook = hook

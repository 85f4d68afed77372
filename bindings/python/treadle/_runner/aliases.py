"""Makes an import of `tensorflow`, `torch_xla` or a missing `torchvision` give Treadle's own module objects.

Neither `find_spec` nor an installed library sees them before the program has imported them, since a library that does
takes its path for TPUs or TensorFlow.
"""

from __future__ import annotations

import importlib
import multiprocessing
import multiprocessing.spawn
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from treadle._absent import absence, is_import_statement

#: Treadle's package for each, and the page that describes it.
_ROOTS = {
    "torchvision": ("treadle.vision", "libraries.md"),
    "torch_xla": ("treadle.xla", "xla.md"),
    "tensorflow": ("treadle.graph", "static-graphs.md"),
}


def _own_name(name: str) -> str:
    root, dot, rest = name.replace("tensorflow.compat.v1", "tensorflow").partition(".")
    return _ROOTS[root][0] + dot + rest


def _resolve(name: str) -> ModuleType:
    own_name = _own_name(name)
    try:
        return importlib.import_module(own_name)
    except ModuleNotFoundError as error:
        if error.name != own_name:
            raise
    parent, _, last = name.rpartition(".")
    if (attribute := vars(sys.modules[parent]).get(last)) is None:
        raise ModuleNotFoundError(absence(name, _ROOTS[name.partition(".")[0]][1]), name=name)
    return attribute


def _is_a_librarys_import(frame: Any) -> bool:
    """Whether it is made by an installed package other than the one that `-m` runs."""
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
        frame = frame.f_back
    program = getattr(sys.modules["__main__"], "__package__", None) or ""
    if (frame.f_globals.get("__name__") or "").partition(".")[0] in (
        "__main__",
        "__mp_main__",
        program.partition(".")[0],
    ):
        return False
    return not {"site-packages", "dist-packages"}.isdisjoint(frame.f_code.co_filename.split(os.sep))


class _Importer:
    def __init__(self, *roots: str) -> None:
        self._roots = roots

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        root = name.partition(".")[0]
        if root not in self._roots or not is_import_statement(sys._getframe(1)):
            return None
        if name == root and _is_a_librarys_import(sys._getframe(1)):
            return None
        if name != root and not sys.modules[root].__name__.startswith("treadle"):
            return None  # the real library lacks it
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, blank: ModuleType) -> None:
        module = _resolve(blank.__name__)
        if not hasattr(module, "__path__"):
            module.__path__ = []  # or nothing under its name would reach the finder
        sys.modules[blank.__name__] = module  # an import gives what is here once the loader returns
        # Importing a submodule afresh would put it in the place of a function of its name.
        for name, value in list(vars(module).items()):
            hidden = sys.modules.get(f"{module.__name__}.{name}")
            if hidden is not None and hidden is not value:
                sys.modules[f"{blank.__name__}.{name}"] = hidden


class _InstallOnUnpickling:
    def __reduce__(self) -> tuple[Any, ...]:
        return install, ()


def _extend_to_children() -> None:
    """A child that `multiprocessing` starts afresh unpickles its preparation before it imports the program."""
    prepare = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: {**prepare(name), "treadle": _InstallOnUnpickling()}
    multiprocessing.set_forkserver_preload([])  # or the server may import the program first


def install() -> None:
    if any(isinstance(finder, _Importer) for finder in sys.meta_path):
        return
    from importlib.util import find_spec

    sys.meta_path.insert(0, _Importer(*(root for root in _ROOTS if root != "torchvision" or not find_spec(root))))
    _extend_to_children()

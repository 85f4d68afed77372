"""Decides what each module `torch.X` is.

Where Treadle has a public module `treadle.X`, it is that very object. A name that the module lacks is then looked up in
the facade's part: the file in X's place in this folder, and X's rows in `_regrouped` and `_declared`. Where Treadle
has no such module, the facade's part is all of it. Nothing else exists.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

import treadle
from torch import _declared, _regrouped
from treadle._absent import absence, is_import_statement

_FOLDER = os.path.dirname(__file__)
#: Treadle's modules that are not PyTorch's of the same name: they differ, or stand for another library.
_UNSHARED = ("serialization", "version", "graph", "vision", "xla")


def _renamed(name: str, root: str) -> str:
    return ".".join([root, *name.split(".")[1:]])


def _may_be_shared(name: str) -> bool:
    return "._" not in name and name.split(".")[1] not in _UNSHARED


@functools.cache
def _spec_in_treadle(name: str) -> ModuleSpec | None:
    try:
        return importlib.util.find_spec(_renamed(name, "treadle"))
    except ModuleNotFoundError:  # its parent is the facade's own
        return None


def _file_of(name: str) -> str | None:
    stem = os.path.join(_FOLDER, *name.split(".")[1:])
    return next(filter(os.path.isfile, (f"{stem}.py", os.path.join(stem, "__init__.py"))), None)


@functools.cache
def _spec_of(name: str) -> ModuleSpec | None:
    if _may_be_shared(name) and (own := _spec_in_treadle(name)) and own.origin:
        return ModuleSpec(name, _SharingLoader(name, own.origin), origin=own.origin)
    file = _file_of(name)
    if not (file or _regrouped.has_module(name) or _declared.has_module(name)):
        return None
    spec = ModuleSpec(name, _PartLoader(name, file or __file__), origin=file, is_package=True)
    spec.has_location = file is not None
    return spec


def _fill_with_part(module: ModuleType) -> ModuleType:
    name = module.__name__
    vars(module).update(_regrouped.names_in(name) | _declared.names_in(name))
    if file := _file_of(name):
        SourceFileLoader(name, file).exec_module(module)
    return module


def _complete(namespace: dict[str, Any], name: str, more: Callable[[str], Any] | None = None) -> None:
    """Lets the module `name` find its submodules and what `more` gives, and explain what it does not find."""
    own_lookup = namespace.get("__getattr__")
    own_name = namespace["__name__"]

    def lookup(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        if attribute.isidentifier():
            if own_name != name and _spec_in_treadle(f"{name}.{attribute}"):
                return importlib.import_module(f"{own_name}.{attribute}")
            if _spec_of(f"{name}.{attribute}"):
                return importlib.import_module(f"{name}.{attribute}")
        for source in filter(None, (own_lookup, more)):
            try:
                return source(attribute)
            except AttributeError:
                continue
        # `from module import name` would replace the message of an AttributeError.
        is_import = sys._getframe(1).f_code.co_name == "_handle_fromlist"
        raise (ImportError if is_import else AttributeError)(absence(f"{name}.{attribute}"))

    namespace["__getattr__"] = lookup
    namespace.setdefault("__path__", [])  # or no import under its name would reach the finder


def _share(module: ModuleType) -> None:
    name = _renamed(module.__name__, "torch")
    part = functools.cache(lambda: vars(_fill_with_part(ModuleType(name))))

    def from_part(attribute: str) -> Any:
        if attribute not in part():
            raise AttributeError(attribute)
        return part()[attribute]

    vars(module).pop("annotations", None)  # that of `__future__` would hide `jit.annotations`
    _complete(vars(module), name, from_part)
    sys.modules[name] = module


class _TreadleLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _share(module)


class _SharingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        # An import gives what is in `sys.modules` once the loader returns.
        sys.modules[self.name] = importlib.import_module(_renamed(self.name, "treadle"))


class _PartLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        _complete(vars(_fill_with_part(module)), self.name)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.startswith("treadle.") and _may_be_shared(name):
            spec = PathFinder.find_spec(name, path)
            if spec and spec.origin:
                spec.loader = _TreadleLoader(name, spec.origin)
            return spec
        if not name.startswith("torch."):
            return None
        spec = _spec_of(name)
        if spec is None and is_import_statement(sys._getframe(1)):
            raise ModuleNotFoundError(absence(name), name=name)
        return spec


def install(root: dict[str, Any]) -> None:
    """Makes `root`, the namespace of `torch`, that of Treadle."""

    def from_treadle(attribute: str) -> Any:
        if attribute.startswith("_") or attribute in _UNSHARED:
            raise AttributeError(attribute)
        root[attribute] = getattr(treadle, attribute)
        return root[attribute]

    sys.meta_path.insert(0, _Finder())
    for name, module in list(sys.modules.items()):
        if name.startswith("treadle.") and _may_be_shared(name):
            _share(module)
    public = {name: value for name, value in vars(treadle).items() if not name.startswith("_") and name != "save"}
    root.update({name: value for name, value in public.items() if not isinstance(value, ModuleType)})
    root.update(_regrouped.names_in("torch") | _declared.names_in("torch"))
    root["__dir__"] = lambda: sorted({*root, *(name for name in dir(treadle) if name[0] != "_")} - {*_UNSHARED[2:]})
    _complete(root, "torch", from_treadle)

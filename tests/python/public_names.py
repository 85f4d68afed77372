"""Finds the package's public names, and those among them that PyTorch lacks."""

import ast
import functools
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from types import ModuleType

import treadle


def public_modules() -> list[ModuleType]:
    found = (module.name for module in pkgutil.walk_packages(treadle.__path__, "treadle."))
    return [treadle, *(importlib.import_module(name) for name in found if "._" not in name)]


def names_of(module: ModuleType) -> list[str]:
    """What `__all__` lists, or else all that has no underscore."""
    return getattr(module, "__all__", [name for name in dir(module) if name[0] != "_"])


@functools.cache
def source_of(module: ModuleType | None) -> str:
    return inspect.getsource(module) if getattr(module, "__file__", "").endswith(".py") else ""


@functools.cache
def statements_of(module: ModuleType | None) -> list[ast.stmt]:
    return ast.parse(source_of(module)).body


def stored_in(node: ast.AST) -> Iterator[ast.AST]:
    return (each for each in ast.walk(node) if isinstance(getattr(each, "ctx", None), ast.Store))


def defined_in(module: ModuleType) -> Iterator[str]:
    """Its functions, classes and variables, and none of its imports."""
    for node in statements_of(module):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            yield from (target.id for target in stored_in(node) if isinstance(target, ast.Name))


def members_of(cls: type) -> set[str]:
    """Its public methods, and the attributes that they set."""
    members = set()
    for ancestor in cls.__mro__:
        if ancestor.__module__.startswith("treadle"):
            members |= {*vars(ancestor), *getattr(ancestor, "__annotations__", ())}
            for node in statements_of(inspect.getmodule(ancestor)):
                if isinstance(node, ast.ClassDef) and node.name == ancestor.__name__:
                    targets = map(ast.unparse, stored_in(node))
                    members |= {target.split(".")[1] for target in targets if re.fullmatch(r"self\.\w+", target)}
    return {name for name in members if name[0] != "_"}


def has_member(cls: object, name: str) -> bool:
    sources = (source_of(inspect.getmodule(ancestor)) for ancestor in getattr(cls, "__mro__", ()))
    return hasattr(cls, name) or any(f"self.{name}" in source for source in sources)


def pytorchs(module: ModuleType) -> ModuleType | None:
    try:
        return importlib.import_module(module.__name__.replace("treadle", "torch"))
    except ImportError:
        return None


def beyond_pytorch() -> set[str]:
    """As dotted paths. A class's members come under the first of its names, and not again in its subclasses."""
    paths, classes = set(), {}
    for module in public_modules():
        twin = pytorchs(module)
        for name in names_of(module):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            if isinstance(value, type):
                classes.setdefault(value, (path, getattr(twin, name, None)))
            if not hasattr(twin, name) and not isinstance(value, ModuleType):
                paths.add(path)
        if twin is None:
            paths.add(module.__name__)
    for cls, (path, twin) in classes.items():
        own = members_of(cls).difference(*(members_of(base) for base in cls.__mro__[1:] if base in classes))
        paths |= {f"{path}.{name}" for name in own if not has_member(twin, name)}
    return paths

#!/usr/bin/env python3
"""Writes the type stubs of the built extension, `treadle._C`, from the table of ops."""

import inspect
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from treadle import _C

HEADER = """\
# Written by tools/make_stubs.py.
# mypy: ignore-errors
from builtins import bool as _bool, complex as _complex, float as _float, int as _int
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, overload
"""
ALIASES = """
_dtype: TypeAlias = dtype
_device: TypeAlias = device
_Number: TypeAlias = _bool | _int | _float | _complex
_Device: TypeAlias = device | str | _int
"""
#: By the kind of result in the table.
RESULTS = {
    "None": "None",
    "Tensor": "Tensor",
    "Bool": "_bool",
    "Int": "_int",
    "Float": "_float",
    "Ints": "Size",
    "DType": "_dtype",
}
OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "matmul"]
KNOWN_MEMBERS = {
    **{f"__{side}{name}__": "(self, other: Any) -> Tensor" for name in OPERATORS for side in ("", "r", "i")},
    **{f"__{name}__": "(self, other: Any) -> Tensor" for name in ("eq", "ne", "lt", "le", "gt", "ge", "getitem")},
    **{f"__{name}__": "(self) -> Tensor" for name in ("neg", "pos", "abs", "invert")},
    **dict.fromkeys(("dim", "numel", "__len__", "__int__", "__index__", "__hash__"), "(self) -> _int"),
    "__float__": "(self) -> _float",
    "__bool__": "(self) -> _bool",
    "__repr__": "(self) -> str",
    "__iter__": "(self) -> Iterator[Tensor]",
}
KNOWN_PROPERTIES = {
    **dict.fromkeys(("T", "mT", "data", "real", "imag"), "Tensor"),
    **dict.fromkeys(("requires_grad", "is_leaf", "is_cuda", "is_cpu"), "_bool"),
    **{"shape": "Size", "dtype": "_dtype", "device": "_device", "ndim": "_int", "grad": "Tensor | None"},
}


def body_for(value: Any) -> str:
    """Editors read docstrings from the stubs alone."""
    return repr(value.__doc__) if isinstance(value.__doc__, str) else "..."


def op_stubs(name: str, op: Any, is_method: bool) -> Iterator[str]:
    for parameters, result, named in op._forms:
        if len(op._forms) > 1:
            yield "@overload"
        parameters = parameters.replace(" from:", " from_:")
        if is_method:
            parameters = "(self" + (f", {parameters.split(', ', 1)[1]}" if ", " in parameters else ")")
        returns = "tuple[Tensor, ...]" if result == "Tensors" and not named else RESULTS.get(result, "Any")
        yield f"def {name}{parameters} -> {returns}: {body_for(op)}"


def class_stubs(name: str, cls: type) -> Iterator[str]:
    if cls is _C.Size:
        yield "class Size(tuple[_int, ...]):\n    def numel(self) -> _int: ..."
        return
    yield f"class {name}({'RuntimeError' if issubclass(cls, Exception) else ''}):"
    yield "    def __init__(self, *args: Any, **kwargs: Any) -> None: ..."
    for member, value in vars(cls).items():
        if hasattr(value, "_forms"):
            yield from (f"    {line}" for line in op_stubs(member, value, is_method=True))
        elif cls is _C.Tensor and member in KNOWN_MEMBERS:
            yield f"    def {member}{KNOWN_MEMBERS[member]}: ..."
        elif member.startswith("__"):
            if member in ("__enter__", "__exit__") or (cls is _C.Tensor and callable(value) and member != "__new__"):
                yield f"    def {member}(self, *args: Any, **kwargs: Any) -> Any: ..."
        else:
            yield f"    {member}: {KNOWN_PROPERTIES.get(member, 'Any') if cls is _C.Tensor else 'Any'}"


def module_stubs(module: types.ModuleType) -> Iterator[str]:
    for name, value in vars(module).items():
        if name.startswith("__") and name != "__version__":
            continue
        if inspect.ismodule(value):
            yield f"from treadle._C import {name} as {name}"
        elif hasattr(value, "_forms"):
            yield from op_stubs(name, value, is_method=False)
        elif inspect.isclass(value):
            yield from class_stubs(name, value)
        elif callable(value):
            yield f"def {name}(*args: Any, **kwargs: Any) -> Any: {body_for(value)}"
        else:
            yield f"{name}: {type(value).__name__}"


def main() -> None:
    folder = Path(_C.__file__).with_name("_C")
    folder.mkdir(exist_ok=True)
    (folder / "__init__.pyi").write_text(HEADER + "\n".join(module_stubs(_C)) + ALIASES)
    imports = "from treadle._C import Generator, Size, Tensor, _Device, _dtype, _Number\n"
    for name, module in inspect.getmembers(_C, inspect.ismodule):
        (folder / f"{name}.pyi").write_text(HEADER + imports + "\n".join(module_stubs(module)) + "\n")


if __name__ == "__main__":
    main()

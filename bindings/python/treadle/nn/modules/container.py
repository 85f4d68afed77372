"""Modules that hold other modules, or parameters."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any, TypeVar

from treadle import Tensor
from treadle.nn.modules._members import Members
from treadle.nn.modules.module import Module, _tracers
from treadle.nn.parameter import Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]

_L = TypeVar("_L", bound="_List")
_Modules = TypeVar("_Modules", bound="_ListOfModules")

_PLAIN_CALL = Module.__call__


class _List(Module):
    """Members in order, named by their positions."""

    @property
    def _members(self) -> Members:
        return self._modules

    def _put(self, name: str, item: Any) -> None:
        self.add_module(name, item)

    def _position(self, index: int) -> int:
        position, size = operator.index(index), len(self)
        if not -size <= position < size:
            raise IndexError(f"index {index} is out of range for {size} items")
        return position % size

    def _name_at(self, index: int) -> str:
        return str(self._position(index))

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members.values())

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._sliced(index)
        return self.__dict__[self._name_at(index)]

    def _sliced(self, index: slice) -> Any:
        return type(self)(list(self)[index])  # type: ignore[call-arg]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._name_at(index), item)

    def __iadd__(self: _L, items: Iterable[Any]) -> _L:
        return self.extend(items)

    def append(self: _L, item: Any) -> _L:
        self._put(str(len(self)), item)
        return self

    def extend(self: _L, items: Iterable[Any]) -> _L:
        for item in list(items):
            self.append(item)
        return self


class _ListOfModules(_List):
    """A list whose members can also be moved and removed."""

    def _renumber(self, items: list[Any]) -> None:
        self._members.clear()
        self.extend(items)

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def insert(self: _Modules, index: int, item: Any) -> _Modules:
        position = operator.index(index)
        items = list(self)
        items.insert(position, self.append(item)[-1])
        self._renumber(items)
        return self

    def pop(self, key: int | slice = -1) -> Any:
        item = self[key]
        del self[key]
        return item


class Sequential(_ListOfModules):
    """Applies its layers in turn. An `OrderedDict` gives them names."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        if len(args) == 1 and isinstance(args[0], OrderedDict):
            for name, layer in args[0].items():
                self.add_module(name, layer)
        else:
            self.extend(args)

    def forward(self, input: Any) -> Any:
        attributes = self.__dict__
        for name in self._module_names:
            layer = attributes[name]
            # Going round `__call__` where it would add nothing halves the cost of a layer.
            plain = layer._call_hooks is None and type(layer).__call__ is _PLAIN_CALL and not _tracers
            input = layer.forward(input) if plain else layer(input)
        return input

    def _name_at(self, index: int) -> str:
        return list(self._module_names)[self._position(index)]

    def _sliced(self, index: slice) -> Any:
        return type(self)(OrderedDict(list(self._modules.items())[index]))

    def append(self, module: Module) -> Sequential:
        # A slice keeps its layers' names, so the next number may be taken.
        number = len(self)
        while str(number) in self._module_names:
            number += 1
        self.add_module(str(number), module)
        return self

    def __add__(self, other: Sequential) -> Sequential:
        return Sequential(*self, *other)

    def __mul__(self, count: int) -> Sequential:
        return Sequential(*list(self) * count)

    __rmul__ = __mul__


class ModuleList(_ListOfModules):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.extend(modules)

    def __add__(self, other: Iterable[Module]) -> ModuleList:
        return ModuleList([*self, *other])

    def _child_reprs(self) -> Iterator[str]:
        first = 0
        for text, run in groupby(map(repr, self)):
            count = len(list(run))
            yield f"({first}): {text}" if count == 1 else f"({first}-{first + count - 1}): {count} x {text}"
            first += count


class _Dict(Module):
    """Members by name, in the order in which they came."""

    @property
    def _members(self) -> Members:
        return self._modules

    def __getitem__(self, key: str) -> Any:
        return self._members[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self.add_module(key, item)

    def __delitem__(self, key: str) -> None:
        del self._members[key]

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __contains__(self, key: str) -> bool:
        return key in self._members

    def keys(self) -> Iterable[str]:
        return self._members.keys()

    def values(self) -> Iterable[Any]:
        return self._members.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._members.items()

    def pop(self, key: str) -> Any:
        return self._members.pop(key)

    def clear(self) -> None:
        self._members.clear()

    def update(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]], /) -> None:
        for key, item in dict(items).items():
            self[key] = item


class ModuleDict(_Dict):
    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        if modules is not None:
            self.update(modules)


class _OfParameters(Module):
    """Makes a container hold parameters; a plain tensor becomes one."""

    @property
    def _members(self) -> Members:
        return self._parameters

    def _put(self, name: str, item: Any) -> None:
        is_plain = isinstance(item, Tensor) and not isinstance(item, Parameter)
        self.register_parameter(name, Parameter(item) if is_plain else item)

    def _child_reprs(self) -> Iterator[str]:
        for name, item in self._parameters.items():
            if item is None:
                yield f"({name}): None"
            else:
                yield f"({name}): Parameter containing: [{item.dtype} of size {'x'.join(map(str, item.shape))}]"


class ParameterList(_OfParameters, _List):
    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        if values is not None:
            self.extend(values)


class ParameterDict(_OfParameters, _Dict):
    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None) -> None:
        super().__init__()
        if parameters is not None:
            self.update(parameters)

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def update(self, items: Mapping[str, Any] | Iterable[tuple[str, Any]], /) -> None:
        # PyTorch sorts the keys of a plain dict here, and an optimizer's saved state depends on the order.
        super().update(sorted(items.items()) if type(items) is dict else items)

    def get(self, key: str, default: Any = None) -> Any:
        return self._members.get(key, default)

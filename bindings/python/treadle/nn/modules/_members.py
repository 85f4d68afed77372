"""A module's parameters, buffers and children as mappings.

They are ordinary attributes, so that `self.weight` costs no more than any other; the module only lists their names.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any


class Members(MutableMapping[str, Any]):
    """A live view of those of `attributes` that are in the ordered set `names`."""

    __slots__ = ("_attributes", "_names")

    def __init__(self, attributes: dict[str, Any], names: dict[str, None]) -> None:
        self._attributes = attributes
        self._names = names

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return self._attributes[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._names[name] = None
        self._attributes[name] = value

    def __delitem__(self, name: str) -> None:
        del self._names[name]
        del self._attributes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __reversed__(self) -> Iterator[str]:
        return reversed(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(self.copy())

    def copy(self) -> dict[str, Any]:
        return {name: self._attributes[name] for name in self._names}

    # Snapshots, which unlike the inherited views can be reversed and are quick to walk.

    def values(self) -> Any:
        return self.copy().values()

    def items(self) -> Any:
        return self.copy().items()


class MembersOf:
    """The attribute that gives the `Members` whose names are in the attribute `names`."""

    def __init__(self, names: str) -> None:
        self._names = names

    def __get__(self, module: Any, owner: type | None = None) -> Members:
        if module is None:
            raise AttributeError("only an instance of a module has members")
        return Members(module.__dict__, getattr(module, self._names))

    def __set__(self, module: Any, members: Mapping[str, Any]) -> None:
        replacements = dict(members)
        view = self.__get__(module)
        view.clear()
        view.update(replacements)


class WeakMembers(Members):
    """The view that lies in `vars(module)`, where wrappers look for it. A strong one would make a cycle, and keep the
    weights until the next collection."""

    __slots__ = ("_list", "_module")

    def __new__(cls, module: Any, names: str | None = None) -> Any:
        """Code that maps over `vars(module)` rebuilds each mapping as `type(mapping)(items)`, and gets a dict."""
        return dict(module) if names is None else super().__new__(cls)

    def __init__(self, module: Any, names: str) -> None:
        self._module, self._list = weakref.ref(module), names

    @property
    def _attributes(self) -> dict[str, Any]:  # type: ignore[override]
        return vars(self._module())

    @property
    def _names(self) -> dict[str, None]:  # type: ignore[override]
        return self._attributes[self._list]

    def __reduce__(self) -> tuple[Any, ...]:
        """Only for a subclass whose `__getstate__` does not call that of `Module`."""
        return (WeakMembers, (self._module(), self._list)) if self._module() is not None else (dict, ())

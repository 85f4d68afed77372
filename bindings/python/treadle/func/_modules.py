"""Modules as functions of their parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle._C import Tensor, function
from treadle.nn.modules.module import Module

_Named = Mapping[str, Tensor]


def _merged(tables: _Named | Sequence[_Named]) -> dict[str, Tensor]:
    merged: dict[str, Tensor] = {}
    for table in [tables] if isinstance(tables, Mapping) else tables:
        if repeated := merged.keys() & table.keys():
            raise ValueError(f"functional_call: {sorted(repeated)} are given more than once")
        merged.update(table)
    return merged


def _with_ties(given: dict[str, Tensor], own: _Named) -> dict[str, Tensor]:
    """What replaces a tensor under one of its names does so under all."""
    replacements: dict[int, str] = {}
    for name in given.keys() & own.keys():
        first = replacements.setdefault(id(own[name]), name)
        if given[first] is not given[name]:
            raise ValueError(f"functional_call: {first!r} and {name!r} are tied, but were given different tensors")
    return {**{name: given[replacements[id(x)]] for name, x in own.items() if id(x) in replacements}, **given}


def _exchange(root: Module, path: str, value: Any) -> Any:
    """Puts `value` where the member at `path` is, without changing what kind of member that is."""
    parent, _, name = path.rpartition(".")
    owner = root.get_submodule(parent)
    tables = (table for table in (owner._parameters, owner._buffers) if name in table)
    table = next(tables, vars(owner))
    old, table[name] = table[name], value
    return old


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: _Named | Sequence[_Named],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls `module` with the given tensors in place of its own of those names."""
    own = dict([*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)])
    given = _merged(parameter_and_buffer_dicts)
    replacements = _with_ties(given, own) if tie_weights else given
    if strict and own.keys() != replacements.keys():
        missing, unexpected = sorted(own.keys() - replacements.keys()), sorted(replacements.keys() - own.keys())
        raise RuntimeError(f"functional_call: missing keys {missing}, unexpected keys {unexpected}")
    originals: list[tuple[str, Any]] = []
    try:
        for path, tensor in replacements.items():
            parent, _, name = path.rpartition(".")
            if hasattr(module.get_submodule(parent), name):
                originals.append((path, _exchange(module, path, tensor)))
        return module(*(() if args is None else args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        for path, original in reversed(originals):
            latest = _exchange(module, path, original)
            # A buffer that the call assigned anew reaches the caller through the table that it came in.
            if isinstance(parameter_and_buffer_dicts, dict) and path in given:
                parameter_and_buffer_dicts[path] = latest


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like models, each stacked into a new leaf, for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state: there must be models, all of one class, and all training or all not")

    def stacked(tables: list[dict[str, Any]]) -> dict[str, Tensor]:
        return {
            name: function.stack([table[name].detach() for table in tables]).requires_grad_(first.requires_grad)
            for name, first in tables[0].items()
        }

    parameters = stacked([dict(model.named_parameters()) for model in models])
    return parameters, stacked([dict(model.named_buffers()) for model in models])

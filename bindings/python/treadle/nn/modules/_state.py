"""Copying a state dict into a tree of modules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import treadle
from treadle import Tensor
from treadle.nn.parameter import Parameter

if TYPE_CHECKING:
    from treadle.nn.modules.module import Module

EXTRA_STATE = "_extra_state"
#: The key that tells `_load_from_state_dict` of `assign=True`.
ASSIGN = "assign_to_params_buffers"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def own_tensors(module: Module) -> dict[str, Tensor]:
    """What `module` saves, apart from its children."""
    members = (*module._parameters.items(), *module._buffers.items())
    skipped = module._non_persistent_buffers_set
    return {name: tensor for name, tensor in members if tensor is not None and name not in skipped}


def load_own(
    module: Module,
    state: Mapping[str, Any],
    prefix: str,
    assign: bool,
    missing: list[str],
    unexpected: list[str],
    errors: list[str],
) -> None:
    tensors = own_tensors(module)
    for name, tensor in tensors.items():
        key = prefix + name
        if key not in state:
            missing.append(key)
        elif not isinstance(given := state[key], Tensor):
            errors.append(f'"{key}" must be a tensor, not {type(given).__name__}.')
        elif given.shape != tensor.shape and (given.shape, tensor.shape) != ((1,), ()):
            errors.append(f"size mismatch for {key}: {list(given.shape)} given, but {list(tensor.shape)} in the model.")
        elif not assign:
            with treadle.no_grad():
                tensor.copy_(given.reshape(tensor.shape))
        elif isinstance(tensor, Parameter):
            parameter = given if isinstance(given, Parameter) else Parameter(given, False)
            setattr(module, name, parameter.requires_grad_(tensor.requires_grad))
        else:
            setattr(module, name, given)

    known = set(tensors)
    if hasattr(module, "set_extra_state"):
        known.add(EXTRA_STATE)
        if prefix + EXTRA_STATE in state:
            module.set_extra_state(state[prefix + EXTRA_STATE])
        else:
            missing.append(prefix + EXTRA_STATE)
    children = {name for name, child in module._modules.items() if child is not None}
    for key in state:
        name, dot, _ = key[len(prefix) :].partition(".")
        if key.startswith(prefix) and name not in (children if dot else known):
            unexpected.append(key)


def load_tree(root: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: the state must be a mapping, not {type(state).__name__}")
    missing: list[str] = []
    unexpected: list[str] = []
    errors: list[str] = []

    saved_metadata = getattr(state, "_metadata", None) or {}
    waiting = [(root, dict(state), "")]
    while waiting:
        module, own, prefix = waiting.pop()
        metadata = {**saved_metadata.get(prefix[:-1], {}), ASSIGN: assign}
        module._load_from_state_dict(own, prefix, metadata, True, missing, unexpected, errors)
        by_child: dict[str, dict[str, Any]] = {}
        for key, value in own.items():
            name, dot, _ = key[len(prefix) :].partition(".")
            if dot:
                by_child.setdefault(name, {})[key] = value
        for name, child in reversed(module._modules.items()):
            if child is not None:
                waiting.append((child, by_child.get(name, {}), f"{prefix}{name}."))

    for kind, keys in (("Unexpected", unexpected), ("Missing", missing)):
        if strict and keys:
            errors.insert(0, f"{kind} key(s) in state_dict: " + ", ".join(f'"{key}"' for key in keys) + ".")
    if errors:
        raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(root).__name__}:", *errors]))
    return IncompatibleKeys(missing, unexpected)

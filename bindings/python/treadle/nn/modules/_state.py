"""The state of a tree of modules: saving it as a dict, copying one in, and the hooks of both."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import treadle
from treadle import Tensor
from treadle._handle import RemovableHandle
from treadle.nn.modules._hooks import add_hook
from treadle.nn.parameter import Parameter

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


def _defines(module: Any, method: str) -> bool:
    return getattr(type(module), method) is not getattr(Stateful, method)


def _hooks_in(module: Any, table: str) -> list[Callable[..., Any]]:
    return list(vars(module).get(table, {}).values())


def _without_module(hook: Callable[..., Any], _module: Any, *args: Any) -> None:
    """Saved modules call this by name, so it must not move."""
    hook(*args)


def _returning_none(hook: Callable[..., Any], *args: Any) -> None:
    """Saved modules call this by name, so it must not move."""
    if hook(*args) is not None:
        raise RuntimeError("a hook that runs after state_dict must change the state in place, and return None")


def own_tensors(module: Any) -> dict[str, Tensor]:
    """What `module` saves, apart from its children."""
    members = (*module._parameters.items(), *module._buffers.items())
    skipped = module._non_persistent_buffers_set
    return {name: tensor for name, tensor in members if tensor is not None and name not in skipped}


def load_own(
    module: Any,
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
                tensor.copy_(given if tensor.dim() else given.reshape(()))
        elif isinstance(tensor, Parameter):
            parameter = given if isinstance(given, Parameter) else Parameter(given, False)
            setattr(module, name, parameter.requires_grad_(tensor.requires_grad))
        else:
            setattr(module, name, given)

    known = set(tensors)
    if _defines(module, "set_extra_state"):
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


def _load_branch(
    module: Any, state: dict[str, Any], prefix: str, saved: Any, assign: bool, keys: IncompatibleKeys, errors: list[str]
) -> None:
    module._load_from_state_dict(state, prefix, {**saved.get(prefix[:-1], {}), ASSIGN: assign}, True, *keys, errors)
    by_child: dict[str, dict[str, Any]] = {}
    for key, value in state.items():
        name, dot, _ = key[len(prefix) :].partition(".")
        if dot:
            by_child.setdefault(name, {})[key] = value
    for name, child in module._modules.items():
        if child is not None:
            _load_branch(child, by_child.get(name, {}), f"{prefix}{name}.", saved, assign, keys, errors)
    for hook in _hooks_in(module, "_load_state_dict_post_hooks"):
        if hook(module, keys) is not None:
            raise RuntimeError("a hook that runs after load_state_dict must change the keys in place, and return None")


def load_tree(root: Any, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(f"load_state_dict: the state must be a mapping, not {type(state).__name__}")
    missing: list[str] = []
    unexpected: list[str] = []
    errors: list[str] = []

    saved_metadata = getattr(state, "_metadata", None) or {}

    keys = IncompatibleKeys(missing, unexpected)
    _load_branch(root, dict(state), "", saved_metadata, assign, keys, errors)

    for kind, names in (("Unexpected", unexpected), ("Missing", missing)):
        if strict and names:
            errors.insert(0, f"{kind} key(s) in state_dict: " + ", ".join(f'"{key}"' for key in names) + ".")
    if errors:
        raise RuntimeError("\n\t".join([f"Error(s) in loading state_dict for {type(root).__name__}:", *errors]))
    return keys


def _table() -> Any:
    """Hooks by their ids, made when they are first asked for."""
    return functools.cached_property(lambda _module: OrderedDict())


class Stateful:
    """The part of `Module` that saves and loads. A subclass adds state of any type by defining `get_extra_state` and
    `set_extra_state`."""

    #: A subclass raises it when its state changes form. `_load_from_state_dict` is told which one saved a state.
    _version: int = 1
    _modules: Any
    _state_dict_pre_hooks, _state_dict_hooks = _table(), _table()
    _load_state_dict_pre_hooks, _load_state_dict_post_hooks = _table(), _table()

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Parameters and persistent buffers by their dotted names. They share their elements with the module."""
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = OrderedDict()
        own_metadata = {"version": self._version}
        if (metadata := getattr(destination, "_metadata", None)) is not None:
            metadata[prefix[:-1]] = own_metadata
        for hook in _hooks_in(self, "_state_dict_pre_hooks"):
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in _hooks_in(self, "_state_dict_hooks"):
            replacement = hook(self, destination, prefix, own_metadata)
            destination = destination if replacement is None else replacement
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copies the values in, or with `assign` takes the given tensors themselves."""
        return load_tree(self, state_dict, strict, assign)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in own_tensors(self).items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if _defines(self, "get_extra_state"):
            destination[prefix + EXTRA_STATE] = self.get_extra_state()

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Loads this module without its children. Subclasses override it to read older checkpoints."""
        for hook in _hooks_in(self, "_load_state_dict_pre_hooks"):
            hook(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        assign = local_metadata.get(ASSIGN, False)
        missing, unexpected = (missing_keys, unexpected_keys) if strict else ([], [])
        load_own(self, state_dict, prefix, assign, missing, unexpected, error_msgs)

    def get_extra_state(self) -> Any:
        raise RuntimeError(f"{type(self).__name__} defines no get_extra_state()")

    def set_extra_state(self, state: Any) -> None:
        raise RuntimeError(f"{type(self).__name__} defines no set_extra_state()")

    def register_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Calls `hook(module, prefix, keep_vars)` before the module is saved."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Calls `hook(module, state_dict, prefix, local_metadata)` once the module and its children are saved."""
        return self._register_state_dict_hook(functools.partial(_returning_none, hook))

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Calls `hook` with the module and the arguments of `_load_from_state_dict`, before that loads."""
        return add_hook(self._load_state_dict_pre_hooks, hook)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Calls `hook(module, incompatible_keys)` once the module and its children are loaded."""
        return add_hook(self._load_state_dict_post_hooks, hook)

    # Private in PyTorch too, but libraries call them.

    def _register_state_dict_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        return add_hook(self._state_dict_hooks, hook)

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., Any], with_module: bool = False
    ) -> RemovableHandle:
        return self.register_load_state_dict_pre_hook(hook if with_module else functools.partial(_without_module, hook))

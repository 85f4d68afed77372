"""The base of all optimizers: groups of parameters, their options and their state."""

from __future__ import annotations

import functools
import itertools
import types
import warnings
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from treadle import _C
from treadle._C import Tensor
from treadle._handle import RemovableHandle

__all__ = ["Optimizer", "ParamsT", "required"]

ParamsT = Iterable[Tensor] | Iterable[dict[str, Any]] | Iterable[tuple[str, Tensor]]

_Hook = Callable[..., Any]

_zero_grad = _C.optim.zero_grad
_hook_ids = itertools.count()


class _Required:
    def __repr__(self) -> str:
        return "<required parameter>"


required = _Required()
"""As the default of an option, means that every group must give it."""


class Optimizer:
    """Holds `param_groups`, dicts of options with their "params", and `state`, a dict for each parameter.

    A subclass passes the defaults of its options to `__init__`, and defines `step`.
    """

    def __init__(self, params: ParamsT, defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise TypeError(f"{type(self).__name__}: `params` must be an iterable of tensors or dicts, not one tensor")
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        groups: list[Any] = list(params)
        if not groups:
            raise ValueError(f"{type(self).__name__}: got an empty parameter list")
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters. `closure`, if given, computes the gradients first, and its loss is returned."""
        raise NotImplementedError(f"{type(self).__name__} defines no step()")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the gradients, or fills them with zeros."""
        _zero_grad(self.param_groups, set_to_none)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds parameters, with options that take the place of the defaults."""
        name = type(self).__name__
        if not isinstance(param_group, dict):
            raise TypeError(f"{name}: a group of parameters must be a dict, not {type(param_group).__name__}")
        given = param_group["params"]
        if isinstance(given, set):
            raise TypeError(f"{name}: parameters must come in a fixed order, as in a list, and a set has none")
        items = [given] if isinstance(given, Tensor) else list(given)
        names = [item[0] for item in items if isinstance(item, tuple)]
        parameters = [item[1] if isinstance(item, tuple) else item for item in items]
        if names and len(names) != len(items):
            raise ValueError(f"{name}: either all parameters have names, or none has")
        for parameter in parameters:
            if not isinstance(parameter, Tensor):
                raise TypeError(f"{name}: can only optimize tensors, but got {type(parameter).__name__}")
            if not parameter.is_leaf:
                raise ValueError(f"{name}: can't optimize a non-leaf tensor, since it gets no gradient")
        distinct = set(map(id, parameters))
        if not distinct.isdisjoint(map(id, _parameters_of(self))):
            raise ValueError(f"{name}: some parameters appear in more than one group")
        if len(distinct) != len(parameters):
            warnings.warn(f"{name}: a group has duplicate parameters, which each step updates twice", stacklevel=3)
        for option, default in self.defaults.items():
            if param_group.setdefault(option, default) is required:
                raise ValueError(f"{name}: a group of parameters lacks the required option `{option}`")

        param_group["params"] = parameters
        if names:
            param_group["param_names"] = names
        self.param_groups.append(param_group)

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with each parameter replaced by its position. The tensors are not copies."""
        for hook in self._hooks_of("before_saving"):
            hook(self)
        positions: dict[int, int] = {}
        for position, parameter in enumerate(_parameters_of(self)):
            positions.setdefault(id(parameter), position)
        groups = [
            {key: value for key, value in group.items() if key != "params"}
            | {"params": [positions[id(parameter)] for parameter in group["params"]]}
            for group in self.param_groups
        ]
        state = {positions[id(key)] if isinstance(key, Tensor) else key: value for key, value in self.state.items()}
        return self._changed_by_hooks("after_saving", {"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copies in what `state_dict` returned, onto the devices and dtypes of this optimizer's parameters."""
        import copy

        state_dict = self._changed_by_hooks("before_loading", dict(state_dict))
        groups = copy.deepcopy(state_dict["param_groups"])
        saved_sizes, sizes = ([len(group["params"]) for group in each] for each in (groups, self.param_groups))
        if saved_sizes != sizes:
            raise ValueError(f"load_state_dict: the saved groups have {saved_sizes} parameters, but these have {sizes}")
        parameters = dict(zip((position for group in groups for position in group["params"]), _parameters_of(self)))
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, value in state_dict["state"].items():
            if key in parameters:
                state[parameters[key]] = _copy_for(parameters[key], value)
            else:
                state[key] = value
        for group, current in zip(groups, self.param_groups):
            group["params"] = current["params"]
            if "param_names" in current:
                group.setdefault("param_names", current["param_names"])
        self.__setstate__({"state": state, "param_groups": groups})
        for hook in self._hooks_of("after_loading"):
            hook(self)

    # Hooks. What a hook returns, unless it is None, replaces what it was shown. They are not saved or copied.

    def register_step_pre_hook(self, hook: _Hook) -> RemovableHandle:
        """Calls `hook(optimizer, args, kwargs)` before each step. `args` begins with the optimizer."""
        return self._add_step_hook("before_step", hook)

    def register_step_post_hook(self, hook: _Hook) -> RemovableHandle:
        """Calls `hook(optimizer, args, kwargs)` after each step."""
        return self._add_step_hook("after_step", hook)

    def register_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer)` before `state_dict`."""
        return self._add_hook("before_saving", hook, prepend)

    def register_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer, state_dict)` after `state_dict`."""
        return self._add_hook("after_saving", hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer, state_dict)`, with a shallow copy, before `load_state_dict`."""
        return self._add_hook("before_loading", hook, prepend)

    def register_load_state_dict_post_hook(self, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer)` after `load_state_dict`."""
        return self._add_hook("after_loading", hook, prepend)

    def _add_hook(self, event: str, hook: _Hook, prepend: bool = False) -> RemovableHandle:
        table = vars(self).setdefault("_hooks_by_event", {}).setdefault(event, OrderedDict())
        key = next(_hook_ids)
        table[key] = hook
        table.move_to_end(key, last=not prepend)
        return RemovableHandle(functools.partial(table.pop, key, None), key)

    def _add_step_hook(self, event: str, hook: _Hook) -> RemovableHandle:
        # Only this instance's `step` is wrapped, so that one without hooks pays nothing.
        if not vars(self).get("_has_step_hooks"):
            vars(self).update(step=types.MethodType(_with_hooks(self.step), self), _has_step_hooks=True)
        return self._add_hook(event, hook)

    def _hooks_of(self, event: str) -> list[_Hook]:
        return list(vars(self).get("_hooks_by_event", {}).get(event, {}).values())

    def _changed_by_hooks(self, event: str, state_dict: dict[str, Any]) -> dict[str, Any]:
        for hook in self._hooks_of(event):
            if (changed := hook(self, state_dict)) is not None:
                state_dict = changed
        return state_dict

    def __getstate__(self) -> dict[str, Any]:
        return {"defaults": self.defaults, "state": self.state, "param_groups": self.param_groups}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for index, group in enumerate(self.param_groups):
            lines += [""] * (index > 0) + [f"Parameter Group {index}"]
            lines += [f"    {key}: {group[key]}" for key in sorted(group) if key != "params"]
        return "\n".join([*lines, ")"])


def _with_hooks(bound_step: Callable[..., Any]) -> Callable[..., Any]:
    def step(*args: Any, **kwargs: Any) -> Any:
        optimizer = args[0]
        for hook in optimizer._hooks_of("before_step"):
            args, kwargs = hook(optimizer, args, kwargs) or (args, kwargs)
        result = bound_step(*args[1:], **kwargs)
        for hook in optimizer._hooks_of("after_step"):
            hook(optimizer, args, kwargs)
        return result

    return step


def _parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _copy_for(parameter: Tensor, value: Any, key: Any = None) -> Any:
    """A copy of a parameter's saved state, on its device and in its dtype. The count of steps stays on the host."""
    if isinstance(value, dict):
        return {name: _copy_for(parameter, item, name) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_copy_for(parameter, item) for item in value)
    if not isinstance(value, Tensor):
        return value
    if key == "step":
        return value.detach().cpu().clone()
    dtype = parameter.dtype if parameter.is_floating_point() and value.is_floating_point() else value.dtype
    return value.detach().to(parameter.device, dtype).clone()

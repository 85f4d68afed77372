"""Whole modules in PyTorch's files: its names for Treadle's classes, and its form of a module's attributes."""

from __future__ import annotations

import importlib
from collections import OrderedDict
from typing import Any

import treadle
from treadle import nn
from treadle.nn.modules._hooks import Hooks
from treadle.nn.modules.conv import _ConvNd
from treadle.nn.modules.module import _VIEWS, Module

#: PyTorch's tables of hooks on calls, and their fields in `Hooks`.
_HOOKS = {
    "_forward_pre_hooks": "before",
    "_forward_hooks": "after",
    "_backward_pre_hooks": "before_backward",
    "_backward_hooks": "backward",
}
#: Its tables of the ids of hooks that have an option.
_OPTIONS = {
    "_forward_pre_hooks_with_kwargs": "with_kwargs",
    "_forward_hooks_with_kwargs": "with_kwargs",
    "_forward_hooks_always_called": "always_call",
}
_STATE_HOOKS = (
    "_state_dict_hooks",
    "_state_dict_pre_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)
#: Where PyTorch's native functions say that they are.
_NATIVE = {"torch._C._nn": "torch.nn.functional", "torch._C._linalg": "torch.linalg", "torch._C": "torch"}


def counterpart(module: str, name: str) -> Any:
    """Treadle's public class or function of this name, in that module or a package above it; None if there is none."""
    if (module, name) in (("torch._C", "_VariableFunctionsClass"), ("torch", "_VariableFunctionsClass")):
        return treadle
    if name == "NonDynamicallyQuantizableLinear":
        return nn.Linear
    if module == "torch._C._nn":
        name = name.removeprefix("linalg_").replace("log_sigmoid", "logsigmoid")
    parts = _NATIVE.get(module, module).split(".")[1:]
    # Quantized layers have the names of ordinary ones, in other packages.
    if name.startswith("_") or not name.isidentifier() or {"ao", "quantized", "intrinsic", "qat", "jit"} & set(parts):
        return None
    for depth in range(len(parts), 0, -1) if parts else [0]:
        try:
            return getattr(importlib.import_module(".".join(["treadle", *parts[:depth]])), name)
        except (ImportError, AttributeError):
            continue
    return None


def is_own_state(state: Any) -> bool:
    return isinstance(state, dict) and "_module_names" in state


def is_pytorchs_state(state: Any) -> bool:
    return isinstance(state, dict) and "_modules" in state and not is_own_state(state)


def in_own_form(state: dict[str, Any]) -> dict[str, Any]:
    state = {"_non_persistent_buffers_set": set(), **state}
    for view, names in _VIEWS.items():
        members = state.pop(view)
        state.update(members, **{names: dict.fromkeys(members)})
    hooks = Hooks()
    for table, field in (_HOOKS | _OPTIONS).items():
        getattr(hooks, field).update(state.pop(table, ()))
    state["_call_hooks"] = hooks if any(vars(hooks).values()) else None
    if "_all_weights" in state:  # a recurrent layer, whose lists would go stale
        state = {"proj_size": 0} | {name: value for name, value in state.items() if not name.startswith("_flat_weight")}
    for unused in ("_is_full_backward_hook", "_backend", *(table for table in _STATE_HOOKS if not state.get(table))):
        state.pop(unused, None)
    return state


def _derived_attributes(module: Module) -> dict[str, Any]:
    """What PyTorch's layers keep, and Treadle's work out when they need it."""
    if isinstance(module, _ConvNd):
        return {name: getattr(module, name) for name in ("_reversed_padding_repeated_twice", "transposed")}
    if isinstance(module, nn.RNNBase):
        names = module._names_by_cell()
        flat_names = [name for cell in names for name in cell]
        return {"_all_weights": names, "_flat_weights_names": flat_names, "_flat_weights": module._weights()}
    if isinstance(module, nn.MultiheadAttention):
        return {"_qkv_same_embed_dim": module.in_proj_weight is not None}
    if isinstance(module, nn.TransformerEncoderLayer):
        return {"activation_relu_or_gelu": {nn.functional.relu: 1, nn.functional.gelu: 2}.get(module.activation, 0)}
    if isinstance(module, nn.TransformerEncoder):
        return {"enable_nested_tensor": module.use_nested_tensor}
    return {"value": 0.0} if isinstance(module, nn.ZeroPad1d | nn.ZeroPad2d | nn.ZeroPad3d) else {}


def in_pytorchs_form(module: Module, state: dict[str, Any]) -> dict[str, Any]:
    state = {table: OrderedDict() for table in _STATE_HOOKS} | _derived_attributes(module) | state
    for view, names in _VIEWS.items():
        state[view] = {name: state.pop(name) for name in state.pop(names) if name in state}
    hooks = state.pop("_call_hooks") or Hooks()
    state.update({table: getattr(hooks, field) for table, field in _HOOKS.items()})
    state.update({table: OrderedDict.fromkeys(getattr(hooks, field), True) for table, field in _OPTIONS.items()})
    state["_is_full_backward_hook"] = True if hooks.backward else None
    return state

"""What Treadle has, under the other paths that PyTorch gives it."""

from __future__ import annotations

import importlib
from typing import Any

#: By PyTorch's module: Treadle's module, and names. `theirs=ours` renames one.
_NAMES = {
    "torch": ("treadle.jit", "ScriptModule"),
    "torch._tensor": ("treadle", "Tensor"),
    "torch.amp.autocast_mode": ("treadle.amp", "autocast custom_bwd custom_fwd is_autocast_available _cast"),
    "torch.amp.grad_scaler": ("treadle.amp", "GradScaler"),
    "torch.autograd.grad_mode": ("treadle", "enable_grad inference_mode no_grad set_grad_enabled"),
    "torch.autograd.variable": ("treadle.autograd", "Variable"),
    "torch.accelerator.random": ("treadle.cuda", "get_rng_state set_rng_state"),
    "torch.cuda.amp.autocast_mode": ("treadle.cuda.amp", "autocast custom_bwd custom_fwd"),
    "torch.cuda.amp.grad_scaler": ("treadle.cuda.amp", "GradScaler"),
    "torch.cuda.random": (
        "treadle.cuda",
        "get_rng_state get_rng_state_all manual_seed manual_seed_all set_rng_state set_rng_state_all",
    ),
    "torch.distributed.elastic.multiprocessing.api": ("treadle.distributed.run", "SignalException"),
    "torch.distributed.elastic.multiprocessing.errors": ("treadle.distributed.run", "ChildFailedError record"),
    "torch.nn.modules.module": (
        "treadle.nn.modules._state",
        "_IncompatibleKeys=IncompatibleKeys _EXTRA_STATE_KEY_SUFFIX=EXTRA_STATE",
    ),
    "torch.nn.parallel.data_parallel": ("treadle.nn.parallel", "DataParallel"),
    "torch.nn.parallel.distributed": ("treadle.nn.parallel", "DistributedDataParallel"),
    "torch.nn.utils.clip_grad": ("treadle.nn.utils", "clip_grad_norm_ clip_grad_value_"),
    "torch.utils._pytree": (
        "treadle._tree",
        "Context LeafSpec MappingKey PyTree SUPPORTED_NODES TreeSpec _dict_flatten _dict_flatten_with_keys "
        "_dict_unflatten _get_node_type register_pytree_node tree_flatten tree_leaves tree_map tree_map_only "
        "tree_unflatten",
    ),
    "torch.utils.data._utils.collate": ("treadle.utils.data", "default_collate default_convert"),
    "torch.utils.data.dataloader": ("treadle.utils.data.dataloader", "_BaseDataLoaderIter=_Epoch"),
    "torch.utils.model_zoo": ("treadle.hub", "load_url=load_state_dict_from_url tqdm=_Progress"),
}
#: In these, PyTorch has a module for each class, such as `distributions.half_normal` for `HalfNormal`.
_CLASS_PER_MODULE = ("torch.optim", "torch.distributions")


def has_module(name: str) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for module in _NAMES) or bool(_class_named_like(name))


def names_in(name: str) -> dict[str, Any]:
    if name not in _NAMES:
        return _class_named_like(name)
    source, names = _NAMES[name]
    module = importlib.import_module(source)
    return {each.partition("=")[0]: getattr(module, each.rpartition("=")[2]) for each in names.split()}


def _class_named_like(name: str) -> dict[str, Any]:
    package, _, last = name.rpartition(".")
    if package not in _CLASS_PER_MODULE or not last.islower() or last.startswith("_"):
        return {}
    members = vars(importlib.import_module(package.replace("torch", "treadle")))
    return {key: value for key, value in members.items() if key[0].isupper() and key.lower() == last.replace("_", "")}

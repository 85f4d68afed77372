"""Parts of PyTorch that Treadle lacks, but whose names the libraries import whether or not they will use them.

Each can be imported, and a class can be derived from, annotate, and be tested for. None can be called, so no instance
exists, and a library that tests for one takes its ordinary path.
"""

from __future__ import annotations

from typing import Any, NoReturn

from treadle._absent import absence

_NAMES = {
    "torch": "PyTorchFileReader SymBool SymFloat SymInt",
    "torch._C": "Graph Value _TensorMeta",
    "torch._dynamo": "OptimizedModule",
    "torch._higher_order_ops.associative_scan": "associative_scan",
    "torch.ao.quantization": "DeQuantStub QuantStub",
    "torch.autograd.profiler": "emit_nvtx",
    "torch.cuda": "CUDAGraph graph",
    "torch.distributed": "DeviceMesh",
    "torch.distributed._composable.fsdp": "fully_shard",
    "torch.distributed._functional_collectives": "all_to_all_single_autograd wait_tensor",
    "torch.distributed.algorithms.join": "Join",
    "torch.distributed.device_mesh": "DeviceMesh",
    "torch.distributed.fsdp": "CPUOffload CPUOffloadPolicy FSDPModule FullyShardedDataParallel MixedPrecisionPolicy "
    "ShardingStrategy",
    "torch.distributed.fsdp.fully_sharded_data_parallel": "FullyShardedDataParallel",
    "torch.distributed.fsdp.wrap": "transformer_auto_wrap_policy",
    "torch.distributed.tensor": "DTensor distribute_tensor",
    "torch.distributed.tensor._utils": "compute_local_shape_and_global_offset",
    "torch._dynamo.eval_frame": "OptimizedModule",
    "torch.fx": "GraphModule Proxy",
    "torch.nn.attention.flex_attention": "AuxRequest BlockMask create_block_mask flex_attention",
    "torch.utils.cpp_extension": "load",
    "torch.utils.data.dataloader": "_MultiProcessingDataLoaderIter",
    "torch.utils.data.datapipes.iter.combinatorics": "ShufflerIterDataPipe",
}

#: By its last name, so that a class is the same under each of its paths.
_made: dict[str, Any] = {}


def has_module(name: str) -> bool:
    return any(f"{module}.".startswith(f"{name}.") for module in _NAMES)


def names_in(module: str) -> dict[str, Any]:
    return {name: _made.setdefault(name, declare(module, name)) for name in _NAMES.get(module, "").split()}


def declare(module: str, name: str) -> Any:
    """A class if `name` is spelled like one, and else a function."""

    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        raise NotImplementedError(absence(f"{module}.{name}"))

    refuse.__module__, refuse.__name__, refuse.__qualname__ = module, name, name
    return type(name, (), {"__new__": refuse, "__module__": module}) if name.lstrip("_")[0].isupper() else refuse

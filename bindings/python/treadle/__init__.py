"""Treadle: eager PyTorch programs, deferred, fused and run at compiled speed."""

from math import e, inf, nan, pi
from typing import Any as _Any

from treadle import _load

# isort: split
from treadle import _C, _tensor
from treadle._C import (
    Generator,
    OutOfMemoryError,
    Size,
    Tensor,
    __version__,
    bfloat16,
    bool,
    complex64,
    complex128,
    default_generator,
    device,
    devices,
    dtype,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    from_dlpack,
    from_numpy,
    int8,
    int16,
    int32,
    int64,
    is_grad_enabled,
    set_default_device,
    set_default_dtype,
    set_num_threads,
    stats,
    synchronize,
    tensor,
    uint8,
    uint16,
    uint32,
    uint64,
)
from treadle._C import default_device as get_default_device
from treadle._C import default_dtype as get_default_dtype
from treadle._C import num_threads as get_num_threads
from treadle._C.function import *
from treadle._functions import (
    as_tensor,
    broadcast_shapes,
    compile,
    get_rng_state,
    initial_seed,
    is_tensor,
    manual_seed,
    seed,
    set_rng_state,
    tensordot,
)
from treadle._grad_mode import enable_grad, inference_mode, is_inference_mode_enabled, no_grad, set_grad_enabled
from treadle._searching import atleast_1d, atleast_2d, atleast_3d, histogramdd, lu, nonzero, unique, unique_consecutive  # type: ignore[assignment]
from treadle._types import (
    BFloat16Tensor,
    BoolTensor,
    ByteTensor,
    CharTensor,
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    IntTensor,
    LongTensor,
    ShortTensor,
    channels_last,
    channels_last_3d,
    contiguous_format,
    finfo,
    iinfo,
    layout,
    legacy_contiguous_format,
    memory_format,
    preserve_format,
    sparse_coo,
    sparse_csr,
    strided,
)

half, float, double, cfloat, cdouble = float16, float32, float64, complex64, complex128
newaxis = None
numel, is_floating_point, is_complex = Tensor.numel, Tensor.is_floating_point, Tensor.is_complex
is_conj, is_neg, resolve_conj, resolve_neg = Tensor.is_conj, Tensor.is_neg, Tensor.resolve_conj, Tensor.resolve_neg
is_inference, is_nonzero, is_signed = Tensor.is_inference, Tensor.is_nonzero, Tensor.is_signed
as_strided_, fill_, resize_as_, zero_ = Tensor.as_strided_, Tensor.fill_, Tensor.resize_as_, Tensor.zero_
spmm, unsafe_chunk, unsafe_split = _C.function.mm, _C.function.chunk, _C.function.split
short, int, long = int16, int32, int64

#: Names that are imported on first use, so that starting takes milliseconds, and the modules that they are in.
_LAZY_NAMES = {
    "Event": "_streams",
    "GradScaler": "amp",
    "Stream": "_streams",
    "TypedStorage": "storage",
    "UntypedStorage": "storage",
    "are_deterministic_algorithms_enabled": "_settings",
    "asarray": "_buffers",
    "autocast": "amp",
    "batch_parallel": "_control",
    "benchmark": "_benchmark",
    "cond": "_branching",
    "empty_strided": "_buffers",
    "from_file": "_buffers",
    "frombuffer": "_buffers",
    "get_autocast_cpu_dtype": "_settings",
    "get_autocast_dtype": "_settings",
    "get_autocast_gpu_dtype": "_settings",
    "get_deterministic_debug_mode": "_settings",
    "get_device_module": "_settings",
    "get_float32_matmul_precision": "_settings",
    "get_num_interop_threads": "_settings",
    "is_anomaly_check_nan_enabled": "autograd",
    "is_anomaly_enabled": "autograd",
    "is_autocast_cpu_enabled": "_settings",
    "is_autocast_enabled": "_settings",
    "is_deterministic_algorithms_warn_only_enabled": "_settings",
    "is_storage": "_buffers",
    "load": "serialization",
    "ops": "_operators",
    "quantize": "quantized",
    "repeat": "_control",
    "save": "serialization",
    "set_anomaly_enabled": "autograd",
    "set_default_tensor_type": "_settings",
    "set_float32_matmul_precision": "_settings",
    "set_flush_denormal": "_settings",
    "set_num_interop_threads": "_settings",
    "sparse_coo_tensor": "sparse._creation",
    "sparse_csr_tensor": "sparse._creation",
    "typename": "_types",
    "use_deterministic_algorithms": "_settings",
    "vmap": "func",
    "while_loop": "_branching",
}


def __getattr__(name: str) -> _Any:
    from importlib import import_module, util

    if name in _LAZY_NAMES:
        globals()[name] = getattr(import_module(f"treadle.{_LAZY_NAMES[name]}"), name)
        return globals()[name]
    if name.isidentifier() and not name.startswith("__") and util.find_spec(f"treadle.{name}"):
        return import_module(f"treadle.{name}")
    raise AttributeError(f"module 'treadle' has no attribute {name!r}")


def __dir__() -> list[str]:
    """Also what has not been imported yet, so that a shell completes `save` and `nn`."""
    from pkgutil import iter_modules

    submodules = (module.name for module in iter_modules(__path__) if module.name[0] != "_")  # noqa: F405
    return sorted({*globals(), *_LAZY_NAMES, *submodules})

"""Private directions for the TorchScript compiler."""

from treadle.jit import script_if_tracing as _script_if_tracing

#: The definition that follows the overloads takes their place.
_overload_method = _script_if_tracing

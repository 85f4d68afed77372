"""Traces a model into a `Program`, which is saved as one file and runs on any device. See `docs/deployment.md`."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType
from typing import Any, Final, TypeVar

from treadle import _C
from treadle.jit._program import Program, load, save
from treadle.jit._trace import TracerWarning, TracingCheckError, trace

__all__ = [
    "Final",
    "Program",
    "ScriptFunction",
    "ScriptModule",
    "TracerWarning",
    "TracingCheckError",
    "annotate",
    "export",
    "ignore",
    "is_scripting",
    "is_tracing",
    "load",
    "save",
    "script",
    "script_if_tracing",
    "trace",
    "unused",
]

_T = TypeVar("_T")

#: PyTorch's name for what `trace` and `load` give.
ScriptModule = ScriptFunction = Program


def is_tracing() -> bool:
    """Whether this thread is running a function for `trace`."""
    return _C.is_tracing()


def is_scripting() -> bool:
    return False


def script(obj: _T, *_args: Any, **_kwargs: Any) -> _T:
    """Returns a function as it is, since plain code is fused already. A module is refused: `trace` it."""
    if isinstance(obj, FunctionType):
        return obj
    raise NotImplementedError("jit.script: Treadle has no TorchScript compiler; use jit.trace(model, example_inputs)")


# Directions for the TorchScript compiler. Models carry them, and they change nothing in Python or in a trace.


def annotate(the_type: Any, the_value: _T) -> _T:
    return the_value


def export(fn: _T) -> _T:
    return fn


unused = script_if_tracing = export


def ignore(drop: Callable[..., Any] | bool = False, **_kwargs: Any) -> Any:
    return drop if callable(drop) else export

"""Traces a model into a `Program`, which is saved as one file and runs on any device. See `docs/deployment.md`."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any, Final, NoReturn, TypeVar

from treadle import _C
from treadle.jit._program import Program, load, save
from treadle.jit._trace import TracerWarning, TracingCheckError, trace
from treadle.nn.modules.module import Module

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
    """Compiles nothing, since plain code is fused already.

    A function or a class is returned as it is. A module gives one of its class with the same members, which runs its
    Python. To save it, `trace` it.
    """
    if not isinstance(obj, Module) or isinstance(obj, Program):
        return obj
    twin = object.__new__(type(obj))
    # Its tables of names and hooks are its own.
    vars(twin).update(
        {name: copy.copy(value) if isinstance(value, dict | set) else value for name, value in vars(obj).items()}
    )
    vars(twin)["save"] = _ask_for_a_trace
    return twin


def _ask_for_a_trace(*_args: Any, **_kwargs: Any) -> NoReturn:
    raise NotImplementedError("jit.script: Treadle has no TorchScript compiler; save jit.trace(model, example_inputs)")


# Directions for the TorchScript compiler. Models carry them, and they change nothing in Python or in a trace.


def annotate(the_type: Any, the_value: _T) -> _T:
    return the_value


def export(fn: _T) -> _T:
    return fn


unused = script_if_tracing = export


def ignore(drop: Callable[..., Any] | bool = False, **_kwargs: Any) -> Any:
    return drop if callable(drop) else export

"""Writes a model as ONNX, for other runtimes. See `docs/onnx.md`."""

from __future__ import annotations

import contextlib
import contextvars
import enum
import inspect
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from treadle import _C, Tensor, jit
from treadle.jit._trace import _leaves, _parameter_names
from treadle.nn.modules.module import Module
from treadle.serialization import _PATHS, _binary_file, _FileLike

__all__ = ["TrainingMode", "export", "is_in_onnx_export"]

_DEFAULT_OPSET = 17
#: Options of PyTorch's exporters that change nothing in what a model computes.
_HINTS = frozenset(
    {"verbose", "do_constant_folding", "dynamo", "optimize", "external_data", "fallback", "autograd_inlining", "report"}
)
_is_exporting = contextvars.ContextVar("is_exporting", default=False)


class TrainingMode(enum.Enum):
    """The mode that a module is exported in."""

    EVAL, PRESERVE, TRAINING = range(3)


def is_in_onnx_export() -> bool:
    """Whether `export` is running the model."""
    return _is_exporting.get()


@contextlib.contextmanager
def _exporting(model: Any, training: TrainingMode) -> Iterator[None]:
    is_switched = isinstance(model, Module) and training is not TrainingMode.PRESERVE
    modes = [(module, module.training) for module in model.modules()] if is_switched else []
    token = _is_exporting.set(True)
    try:
        if is_switched:
            model.train(training is TrainingMode.TRAINING)
        yield
    finally:
        _is_exporting.reset(token)
        for module, mode in modes:
            module.training = mode


def _has_tensors(value: Any) -> bool:
    if isinstance(value, (Mapping, tuple, list)):
        return any(map(_has_tensors, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, Tensor)


def _trace(model: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The program, and its arguments by name: those that hold tensors. The others are constants."""
    known = _parameter_names(model)
    positional = [*known, *(f"input_{index}" for index in range(len(known), len(args)))][: len(args)]
    keywords = sorted(kwargs, key=lambda key: known.index(key) if key in known else len(known))
    given = dict(zip(positional, args)) | {key: kwargs[key] for key in keywords}
    inputs = {name: value for name, value in given.items() if _has_tensors(value)}

    def call(**tensors: Any) -> Any:
        values = given | tensors
        return model(*(values[name] for name in positional), **{key: values[key] for key in keywords})

    call.__name__ = getattr(model, "__name__", type(model).__name__)
    return jit.trace(call, example_kwarg_inputs=inputs, check_trace=False), inputs


def _labels(axes: Any) -> dict[int, str]:
    """From a dict of dimensions, whose values are names, `Dim`s or None. A name may be empty."""
    return {dim: getattr(label, "__name__", label) or "" for dim, label in axes.items() if label is not None}


def _flat_shapes(value: Any, shapes: Any) -> Iterator[dict[int, str]]:
    """For each tensor of `value`, its dynamic axes in `shapes`, which is nested alike."""
    if isinstance(value, Tensor):
        yield _labels(shapes if isinstance(shapes, Mapping) else dict(enumerate(shapes or ())))
    elif isinstance(value, Mapping) and isinstance(shapes, Mapping):
        for key, item in value.items():
            yield from _flat_shapes(item, shapes.get(key))
    elif value is not None:
        items = value.values() if isinstance(value, Mapping) else value
        for item, shape in zip(items, itertools.chain(shapes or (), itertools.repeat(None))):
            yield from _flat_shapes(item, shape)


def export(
    model: Callable[..., Any],
    args: Any = (),
    f: _FileLike | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    dynamic_shapes: Any = None,
    training: TrainingMode = TrainingMode.EVAL,
    export_params: bool = True,
    keep_initializers_as_inputs: bool | None = False,
    **hints: Any,
) -> None:
    """Traces a module or a function on `args` and `kwargs`, or takes a `Program`, and writes it to `f` as ONNX.

    `f` is a path or a binary file object. Arguments that hold no tensors become constants. Sizes are fixed, but for
    `dynamic_axes`, as in `{"ids": {0: "batch"}}`, or `dynamic_shapes`, which gives the same for each argument.
    Ops that have no mapping raise `NotImplementedError`, which names them.
    """
    if unknown := sorted(hints.keys() - _HINTS):
        raise TypeError(f"onnx.export: the argument `{unknown[0]}` is not supported")
    if not export_params or keep_initializers_as_inputs:
        raise NotImplementedError("onnx.export: weights are always stored in the model, and are no inputs")
    if f is None:
        raise TypeError("onnx.export: give `f`, a path or a binary file object to write to")
    file = os.fsencode(f) if isinstance(f, _PATHS) else _binary_file("onnx.export", f, "write")
    opset = opset_version or _DEFAULT_OPSET
    if opset < _C.oldest_onnx_opset:
        opset = _C.oldest_onnx_opset
        warnings.warn(f"onnx.export: writing opset {opset}, the oldest that Treadle has", stacklevel=2)

    args = args if isinstance(args, tuple) else (args,)
    if isinstance(model, jit.Program):
        program, inputs = model, model._current().ordered(args, dict(kwargs or {})) if args or kwargs else ()
    else:
        if kwargs is None and args and isinstance(args[-1], dict) and args[-1].keys() <= {*_keywords(model)}:
            args, kwargs = args[:-1], args[-1]
        with _exporting(model, training):
            program, inputs = _trace(model, args, kwargs or {})

    names = [*(input_names or ()), *program.input_names[len(input_names or ()) :]]
    axes = {
        name: _labels(given) if isinstance(given, Mapping) else dict.fromkeys(given, "")
        for name, given in (dynamic_axes or {}).items()
    }
    axes.update((name, found) for name, found in zip(names, _flat_shapes(inputs, dynamic_shapes)) if found)
    examples = [tensor for _, tensor in _leaves("args", inputs)[1]]
    _C.save_onnx(program, file, examples, names, list(output_names or ()), axes, opset)


def _keywords(model: Callable[..., Any]) -> list[str]:
    """A dict of these at the end of `args` holds keyword arguments, as in PyTorch's older exporter."""
    try:
        return list(inspect.signature(model.forward if isinstance(model, Module) else model).parameters)
    except (TypeError, ValueError):
        return []

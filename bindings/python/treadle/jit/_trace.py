"""`trace`: the part of it that is Python by nature. It nests inputs and outputs, names things, and finds lines."""

from __future__ import annotations

import contextlib
import inspect
import os
import sys
import warnings
from _thread import get_ident
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import treadle
from treadle import _C, Tensor
from treadle.jit._program import Program
from treadle.nn.modules.module import Module, _tracers

_PACKAGE = os.path.dirname(treadle.__file__) + os.sep
_PARAMETER, _BUFFER, _CONSTANT = range(3)


class TracerWarning(Warning):
    """The traced function did something that its program cannot follow for every input."""


class TracingCheckError(RuntimeError):
    """A program does not give what the function that it was traced from gives."""


def _map(convert: Callable[[str, Tensor], Any], name: str, value: Any) -> Any:
    """`value`, as plain tuples, lists and dicts, with `convert(name, tensor)` for each tensor."""
    if value is None or isinstance(value, Tensor):
        return value if value is None else convert(name, value)
    if isinstance(value, _C.TracedNumber):
        return convert(name, treadle.tensor(value))
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise TypeError(f"jit.trace: the keys of '{name}' must be strings")
        return {key: _map(convert, f"{name}.{key}", item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        items = [_map(convert, f"{name}.{index}", item) for index, item in enumerate(value)]
        if hasattr(value, "_make"):
            return value._make(items)
        return items if isinstance(value, list) else tuple(items)
    raise TypeError(
        f"jit.trace: '{name}' must be a tensor, None, or a tuple, list or dict of those, not {type(value).__name__}"
    )


def _leaves(name: str, value: Any) -> tuple[Any, list[tuple[str, Tensor]]]:
    """`value` in plain containers, and its tensors with their names."""
    found: list[tuple[str, Tensor]] = []

    def note(path: str, tensor: Tensor) -> Tensor:
        found.append((path, tensor))
        return tensor

    return _map(note, name, value), found


def _as_arguments(examples: Any) -> tuple[Any, ...]:
    return tuple(examples) if isinstance(examples, (tuple, list)) else (examples,)


def _parameter_names(func: Callable[..., Any]) -> list[str]:
    """Of the parameters that have names of their own, in order."""
    try:
        parameters = inspect.signature(func.forward if isinstance(func, Module) else func).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def _users_frame() -> tuple[FrameType, int]:
    """The innermost frame outside Treadle, and its `stacklevel` for the caller of this function."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    return frame, level


class Session:
    """One call of `trace`. The extension calls `run`, `locate` and `warn`, and reads `examples` and `result`."""

    def __init__(self, func: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        self._func = func
        known = _parameter_names(func)
        self._keywords = sorted(kwargs, key=lambda key: known.index(key) if key in known else len(known))
        numbered = [f"input_{index}" if len(args) > 1 else "input" for index in range(len(args))]
        self._names = [*known[: len(args)], *numbered[len(known) :], *self._keywords]
        self.examples, self.inputs = self.flatten(args, kwargs)
        self.result: Any = None
        #: The modules that have been met, with their scopes.
        self._modules: dict[int, tuple[Module, str]] = {}
        self._scope = ""
        #: The tensors that the modules held when they were met.
        self._members: list[tuple[Module, str, Tensor]] = []
        #: Those of them that the function replaced, and whether it used them.
        self._replaced: list[tuple[Module, str, Tensor, bool]] = []

    def flatten(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, list[tuple[str, Tensor]]]:
        values = (*args, *(kwargs[key] for key in self._keywords))
        if len(values) != len(self._names):
            raise TypeError(f"jit.trace: a check has {len(values)} arguments, but the example {len(self._names)}")
        pairs = [_leaves(name, value) for name, value in zip(self._names, values)]
        return tuple(plain for plain, _ in pairs), [leaf for _, leaves in pairs for leaf in leaves]

    def _call(self, tensors: Sequence[Tensor]) -> Any:
        remaining = iter(tensors)
        values = _map(lambda _name, _example: next(remaining), "", self.examples)
        count = len(values) - len(self._keywords)
        return self._func(*values[:count], **dict(zip(self._keywords, values[count:])))

    def run(self, tensors: Sequence[Tensor]) -> list[tuple[str, Tensor]]:
        thread = get_ident()
        outer, _tracers[thread] = _tracers.get(thread), self._call_module
        try:
            owner = getattr(self._func, "__self__", None)
            with self._inside(owner) if isinstance(owner, Module) else contextlib.nullcontext():
                self.result, outputs = _leaves("output", self._call(tensors))
        finally:
            del _tracers[thread]
            if outer:
                _tracers[thread] = outer
        self._replaced = [
            (module, name, old, _C.trace_uses(old))
            for module, name, old in self._members
            if vars(module).get(name) is not old
        ]
        return outputs

    def check_assignments(self) -> None:
        """A program assigns to no attribute, so each of its runs would start from the tensor that was replaced."""
        for module, name, old, is_used in self._replaced:
            if _is_same_view(old, vars(module).get(name)):  # as after `self.table = self.table.to(x.dtype)`
                continue
            problem = (
                f"jit.trace: {type(module).__name__} assigns a new tensor to '{name}', which a program cannot do; "
                "write to it in place, as with copy_(), or if it happens only once, run the model before tracing it"
            )
            if is_used:
                raise NotImplementedError(problem)
            if name in module._buffers:
                self.warn(problem)

    def run_original(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Leaves the modules with the tensors that they had."""
        members = [(module, name, vars(module).get(name)) for module, name, _ in self._members]
        try:
            result = self._call(tensors)
        finally:
            for module, name, tensor in members:
                module.__dict__[name] = tensor
        return [tensor for _, tensor in _leaves("output", _with_sizes_as_tensors(result, self.result))[1]]

    def _call_module(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with self._inside(module) if _C.is_tracing() else contextlib.nullcontext():
            return module._call_with_hooks(args, kwargs)

    @contextlib.contextmanager
    def _inside(self, module: Module) -> Iterator[None]:
        if id(module) not in self._modules:
            self._adopt(module)
        self._scope = self._modules[id(module)][1]
        outer = _C.trace_scope(self._scope)
        try:
            yield
        finally:
            self._scope = outer
            _C.trace_scope(outer)

    def _adopt(self, root: Module) -> None:
        """Names the weights and the scopes of a module that is no part of any met so far."""
        kind = type(root).__name__
        prefix = f"{kind}_{len(self._modules)}" if self._modules else ""
        scope = f"{self._scope}/{kind}" if self._scope else kind
        for path, module in root.named_modules(remove_duplicate=False):
            self._modules.setdefault(id(module), (module, f"{scope}/{path.replace('.', '/')}" if path else scope))
            stem = "".join(f"{part}." for part in (prefix, path) if part)
            for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
                _C.trace_weight(stem + name, parameter, _PARAMETER)
            for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
                _C.trace_weight(
                    stem + name, buffer, _CONSTANT if name in module._non_persistent_buffers_set else _BUFFER
                )
            self._members += [(module, name, each) for name, each in vars(module).items() if isinstance(each, Tensor)]

    @staticmethod
    def locate() -> str:
        frame, _ = _users_frame()
        return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"

    @staticmethod
    def warn(message: str) -> None:
        warnings.warn(message, TracerWarning, stacklevel=_users_frame()[1])


def _is_same_view(old: Tensor, new: Any) -> bool:
    if not isinstance(new, Tensor) or not _C.shares_storage(old, new):
        return False
    return len({(each.dtype, each.shape, each.stride(), each.storage_offset()) for each in (old, new)}) == 1


def _with_sizes_as_tensors(result: Any, traced: Any) -> Any:
    """A size or an item that a function returns is a tensor from its program."""
    if isinstance(traced, Tensor) and isinstance(result, (int, float)):
        return treadle.tensor(result)
    if isinstance(traced, (tuple, list)) and isinstance(result, (tuple, list)) and len(result) == len(traced):
        return list(map(_with_sizes_as_tensors, result, traced))
    if isinstance(traced, dict) and isinstance(result, Mapping):
        return {key: _with_sizes_as_tensors(item, traced.get(key)) for key, item in result.items()}
    return result


def trace(
    func: Callable[..., Any],
    example_inputs: Any = None,
    optimize: None = None,
    check_trace: bool = True,
    check_inputs: Sequence[Any] | None = None,
    check_tolerance: float = 1e-5,
    strict: bool = True,
    *,
    example_kwarg_inputs: Mapping[str, Any] | None = None,
) -> Program:
    """Runs a module or a function once, on copies of the examples, and gives the ops that it called as a `Program`.

    `example_inputs` is a tensor or a tuple of arguments, and `example_kwarg_inputs` a dict of them by name. Arguments
    and results are tensors, None, and tuples, lists and dicts of those. Any other tensor that `func` uses becomes a
    weight that the program shares with it. Sizes may differ when the program runs; one that it cannot serve is refused.

    `check_trace` replays the program against `func`, on the examples or on each of `check_inputs`, and raises
    `TracingCheckError` where they differ by more than `check_tolerance`. `optimize` and `strict` change nothing.
    """
    if not callable(func):
        raise TypeError(f"jit.trace: expected a module or a function, but got {type(func).__name__}")
    if example_inputs is None and example_kwarg_inputs is None:
        raise TypeError("jit.trace: give `example_inputs` or `example_kwarg_inputs`")
    args = () if example_inputs is None else _as_arguments(example_inputs)
    session = Session(func, args, example_kwarg_inputs or {})
    owner = getattr(func, "__self__", func)
    name = type(owner).__name__ if isinstance(owner, Module) else getattr(func, "__name__", type(func).__name__)
    examples = [tensor for _, tensor in session.inputs]
    program = _C.trace(name.strip("<>"), examples, [port for port, _ in session.inputs], session)
    session.check_assignments()
    if isinstance(owner, Module):
        program.train(owner.training)

    for check in (check_inputs or [None]) if check_trace else ():
        if check is not None:
            by_name = example_kwarg_inputs is not None and isinstance(check, Mapping)
            _, leaves = session.flatten((), check) if by_name else session.flatten(_as_arguments(check), {})
            examples = [tensor for _, tensor in leaves]
        if cause := _C.trace_compare(program, session.run_original, examples, check_tolerance):
            raise TracingCheckError(f"check_trace: {cause}")
    return program

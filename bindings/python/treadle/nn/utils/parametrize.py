"""Tensors of a module that are computed from others, each time that they are read."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import treadle
from treadle import Tensor
from treadle.nn.modules.container import ModuleDict, ModuleList
from treadle.nn.modules.module import Module
from treadle.nn.parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]

_M = TypeVar("_M", bound=Module)


class _Cache(threading.local):
    #: None outside `cached`.
    values: dict[ParametrizationList, Tensor] | None = None


_cache = _Cache()


@contextmanager
def cached() -> Iterator[None]:
    """Computes each parametrized tensor only once within the block, as a recurrent layer wants."""
    outer = _cache.values
    _cache.values = {} if outer is None else outer
    try:
        yield
    finally:
        _cache.values = outer


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _require_like(result: Any, model: Tensor, source: str) -> None:
    if not isinstance(result, Tensor):
        raise ValueError(f"{source} must return a tensor, not a {type(result).__name__}")
    if (result.shape, result.dtype) != (model.shape, model.dtype):
        raise ValueError(
            f"{source} gives {result.dtype} {list(result.shape)} for {model.dtype} {list(model.shape)}; "
            "only `unsafe=True` allows that"
        )


def _preimage(parametrization: Module, value: Any) -> Any:
    """One that has no `right_inverse` starts from the value as it is."""
    try:
        with treadle.no_grad():
            return parametrization.right_inverse(value) if hasattr(parametrization, "right_inverse") else value
    except NotImplementedError:
        return value


class ParametrizationList(ModuleList):
    """The parametrizations of one tensor, and what they start from: `original`, or `original0`, `original1`, ..."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList: needs at least one module")
        super().__init__(modules)
        self.unsafe = unsafe
        before = original.detach()
        sources: Any = original
        for parametrization in reversed(modules):
            sources = _preimage(parametrization, sources)
        self.is_tensor = isinstance(sources, Tensor)
        if not (self.is_tensor or (isinstance(sources, Sequence) and all(map(treadle.is_tensor, sources)))):
            raise ValueError(f"`right_inverse` must return a tensor or a sequence of them, not {sources!r}")
        self.ntensors = 1 if self.is_tensor else len(sources)
        if self.is_tensor:
            if sources.dtype != original.dtype:
                raise ValueError(f"`right_inverse` must keep the dtype {original.dtype}, but gives {sources.dtype}")
            original.data = sources  # The same object stays, so that an optimizer still has it.
            _register(self, "original", original)
        for number, source in enumerate(() if self.is_tensor else sources):
            tensor = Parameter(source.detach()) if isinstance(original, Parameter) else source.detach()
            _register(self, f"original{number}", tensor.requires_grad_(original.requires_grad))
        if not unsafe:
            try:
                _require_like(self(), before, "the parametrization")
            except Exception:
                original.data = before
                raise

    def _sources(self) -> list[Tensor]:
        return [self.original] if self.is_tensor else [getattr(self, f"original{i}") for i in range(self.ntensors)]

    def forward(self) -> Tensor:
        first, *others = self
        value = first(*self._sources())
        for parametrization in others:
            value = parametrization(value)
        return value

    @treadle.no_grad()
    def right_inverse(self, value: Any) -> None:
        """Sets the originals so that they give `value`."""
        for parametrization in reversed(list(self)):
            if not hasattr(parametrization, "right_inverse"):
                raise RuntimeError(f"cannot assign through {type(parametrization).__name__}: it has no `right_inverse`")
            value = parametrization.right_inverse(value)
        sources, values = self._sources(), [value] if isinstance(value, Tensor) else list(value)
        if [getattr(new, "dtype", None) for new in values] != [source.dtype for source in sources]:
            raise ValueError(f"`right_inverse` must return tensors of {[source.dtype for source in sources]}")
        for source, new in zip(sources, values):
            source.data = new


def _parametrized_tensor(name: str) -> property:
    def get(module: Module) -> Tensor:
        chain = module.parametrizations[name]
        if _cache.values is None:
            return chain()
        if chain not in _cache.values:
            _cache.values[chain] = chain()
        return _cache.values[chain]

    return property(get, lambda module, value: module.parametrizations[name].right_inverse(value))


def _refuse_pickling(module: Module) -> None:
    raise RuntimeError(f"a {type(module).__name__} cannot be pickled; save its state_dict()")


def _deep_copy(module: Module, memo: dict[int, Any]) -> Module:
    twin = memo[id(module)] = object.__new__(type(module))
    vars(twin).update(copy.deepcopy(vars(module), memo))
    return twin


def _give_class(module: Module, plain: type) -> None:
    """A class of its own, with a property for each parametrized tensor. Copies share it, so it never changes."""
    members: dict[str, Any] = {name: _parametrized_tensor(name) for name in module.parametrizations}
    members.update(__getstate__=_refuse_pickling, __deepcopy__=getattr(plain, "__deepcopy__", _deep_copy))
    module.__class__ = type(f"Parametrized{plain.__name__}", (plain,), members)


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether the tensor `tensor_name` is, or without a name whether any is."""
    chains = getattr(module, "parametrizations", None)
    return isinstance(chains, ModuleDict) and (len(chains) > 0 if tensor_name is None else tensor_name in chains)


def type_before_parametrizations(module: Module) -> type:
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def register_parametrization(module: _M, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> _M:
    """Makes `module.tensor_name` give `parametrization(module.parametrizations.tensor_name.original)`.

    If that defines `right_inverse`, the tensor keeps its value and can be assigned to. A further parametrization is
    applied to the result of the earlier ones. Unless `unsafe`, it must keep the shape and the dtype.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            current = getattr(module, tensor_name)
            _require_like(parametrization(current), current, "the parametrization")
            _require_like(_preimage(parametrization, current), current, "`right_inverse`")
        module.parametrizations[tensor_name].append(parametrization)
        module.parametrizations[tensor_name].unsafe |= unsafe
        return module
    if tensor_name not in module._parameters and tensor_name not in module._buffers:
        raise ValueError(f"{type(module).__name__} has no parameter or buffer '{tensor_name}'")
    chain = ParametrizationList([parametrization], getattr(module, tensor_name), unsafe)
    plain = type_before_parametrizations(module)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = chain
    _give_class(module, plain)
    return module


def remove_parametrizations(module: _M, tensor_name: str, leave_parametrized: bool = True) -> _M:
    """Makes the tensor an ordinary one again: with the value that it has now, or else with that of its original."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"the '{tensor_name}' of {type(module).__name__} has no parametrization")
    chain = module.parametrizations[tensor_name]
    if not (chain.is_tensor or leave_parametrized):
        raise ValueError(f"'{tensor_name}' is computed from several tensors, so it needs `leave_parametrized`")
    tensor = chain._sources()[0]
    if leave_parametrized:
        value = getattr(module, tensor_name).detach()
        if chain.is_tensor:
            tensor.data = value
        else:
            tensor = Parameter(value, tensor.requires_grad) if isinstance(tensor, Parameter) else value
    plain = type_before_parametrizations(module)
    del module.parametrizations[tensor_name]
    if is_parametrized(module):
        _give_class(module, plain)
    else:
        del module.parametrizations
        module.__class__ = plain
    _register(module, tensor_name, tensor)
    return module

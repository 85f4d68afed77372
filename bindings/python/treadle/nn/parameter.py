"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import treadle
from treadle import _C, Tensor

__all__ = [
    "Buffer",
    "Parameter",
    "UninitializedBuffer",
    "UninitializedParameter",
    "UninitializedTensorMixin",
    "is_lazy",
]


class _OrMarkedSubclass(type):
    def __instancecheck__(cls, instance: object) -> bool:
        is_marked = cls is Parameter and isinstance(instance, Tensor) and getattr(instance, "_is_param", False)
        return is_marked or super().__instancecheck__(instance)


class Parameter(Tensor, metaclass=_OrMarkedSubclass):
    """A tensor that is trained. It shares the elements of `data`, and keeps its class if that overrides ops."""

    __torch_function__ = _C._disabled_torch_function_impl

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Parameter:
        if cls is Parameter and isinstance(data, Tensor) and _C.has_override(data):
            marked: Any = Tensor._make_subclass(type(data), data, requires_grad)
            vars(marked).update(vars(data), _is_param=True)
            return marked
        return Tensor._make_subclass(cls, treadle.empty(0) if data is None else data, requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        """Unlike a plain tensor's, the copy has a storage of its own even if this one is a view."""
        copy = memo[id(self)] = Tensor._make_subclass(type(self), self.detach().clone(), self.requires_grad)
        vars(copy).update(deepcopy(vars(self), memo))
        return copy

    def __repr__(self) -> str:
        return "Parameter containing:\n" + super().__repr__()


class Buffer(Tensor):
    """A tensor that is moved with its module, and saved with it if it is `persistent`, but not trained."""

    __torch_function__ = _C._disabled_torch_function_impl
    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Buffer:
        data = treadle.empty(0) if data is None else data
        buffer = Tensor._make_subclass(cls, data, data.requires_grad)
        buffer.persistent = persistent
        return buffer


class UninitializedTensorMixin:
    """A tensor that has a dtype and a device, but no shape and no elements until `materialize`."""

    cls_to_become: type[Tensor]
    #: What needs no elements, besides the conversions.
    _usable = frozenset({"__get__", "__set__", "__hash__", "copy_", "is_complex", "is_floating_point", "new_empty"})
    _conversions = frozenset({"bfloat16", "cpu", "cuda", "double", "float", "half", "requires_grad_", "to", "type"})

    def materialize(self: Any, shape: Any, device: Any = None, dtype: Any = None) -> None:
        """Makes this same object an ordinary parameter or buffer, whose elements are still to be set."""
        self.data = treadle.empty(shape, device=self.device if device is None else device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", repr(func))
        if func == Tensor.shape.__get__:  # type: ignore[attr-defined]
            raise RuntimeError(f"an {cls.__name__} has no shape; call its module once, or load a state")
        if name not in cls._usable and name not in cls._conversions:
            raise ValueError(f"{name}: an {cls.__name__} has no elements; call its module once, or load a state")
        result = treadle._C._disabled_torch_function_impl(func, types, args, kwargs)
        if name in cls._conversions and type(result) is Tensor and is_lazy(args[0]):
            result = Tensor._make_subclass(cls, result, result.requires_grad)
            vars(result).update(vars(args[0]))
        return result

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        return type(self), (self.requires_grad, self.device, self.dtype), vars(self) or None

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        cls, arguments, _ = self.__reduce_ex__(None)
        copy = memo[id(self)] = cls(*arguments)
        vars(copy).update(deepcopy(vars(self), memo))
        return copy

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A parameter whose shape a lazy module has still to find."""

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> UninitializedParameter:
        return Tensor._make_subclass(cls, treadle.empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Buffer):
    """A buffer whose shape a lazy module has still to find."""

    cls_to_become = Buffer

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> UninitializedBuffer:
        buffer = Tensor._make_subclass(cls, treadle.empty(0, device=device, dtype=dtype), requires_grad)
        buffer.persistent = persistent
        return buffer


def is_lazy(param: Any) -> bool:
    return isinstance(param, UninitializedTensorMixin)

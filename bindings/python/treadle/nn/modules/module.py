"""The base class of all layers and models."""

from __future__ import annotations

import copy
from _thread import get_ident
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import treadle
from treadle import Tensor
from treadle._C import call_as_one
from treadle._handle import RemovableHandle
from treadle.nn.modules import _state
from treadle.nn.modules._hooks import Hooks, HooksOf
from treadle.nn.modules._members import MembersOf, WeakMembers
from treadle.nn.parameter import Buffer, Parameter

__all__ = ["Module"]

_M = TypeVar("_M", bound="Module")

#: Each mapping of members, and the attribute that lists their names.
_VIEWS = {"_parameters": "_parameter_names", "_buffers": "_buffer_names", "_modules": "_module_names"}
_NAME_LISTS = tuple(_VIEWS.values())

#: By thread: what calls each module while `jit.trace` runs there.
_tracers: dict[int, Callable[[Module, tuple[Any, ...], dict[str, Any]], Any]] = {}


def _unimplemented(self: Module, *args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError(f'Module [{type(self).__name__}] is missing the required "forward" function')


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _add_views(module: Module) -> None:
    vars(module).update({view: WeakMembers(module, names) for view, names in _VIEWS.items()})


class Module(_state.Stateful):
    """A part of a network. Parameters and modules that are assigned to its attributes become its members."""

    training: bool
    _parameter_names: dict[str, None]
    _buffer_names: dict[str, None]
    _module_names: dict[str, None]
    _non_persistent_buffers_set: set[str]
    _call_hooks: Hooks | None
    _parameters = MembersOf("_parameter_names")
    _buffers = MembersOf("_buffer_names")
    _modules = MembersOf("_module_names")
    _forward_pre_hooks = HooksOf("before")
    _forward_hooks = HooksOf("after")
    _backward_hooks = HooksOf("backward")
    _backward_pre_hooks = HooksOf("before_backward")

    forward: Callable[..., Any] = _unimplemented

    def __init__(self) -> None:
        self.__dict__.update(
            {names: {} for names in _NAME_LISTS}, training=True, _call_hooks=None, _non_persistent_buffers_set=set()
        )
        _add_views(self)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._call_hooks is None and not _tracers:
            return call_as_one(self.forward, args, kwargs)
        tracer = _tracers.get(get_ident())
        return tracer(self, args, kwargs) if tracer else call_as_one(self._call_with_hooks, (args, kwargs), {})

    def _call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.forward(*args, **kwargs) if self._call_hooks is None else self._call_hooks.call(self, args, kwargs)

    # Members.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Python reads every attribute of a class with `__getattr__` by a slow path, and this one finds nothing more.
        if cls.__getattr__ is Module.__getattr__ and cls.__getattribute__ is object.__getattribute__:
            treadle._C.bypass_getattr(cls)

    def __getattr__(self, name: str) -> Any:
        """Members are found without this, but programs call it, and subclasses build on it."""
        attributes = self.__dict__
        if name in attributes and any(name in attributes.get(names, ()) for names in _NAME_LISTS):
            return attributes[name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        attributes = self.__dict__
        if isinstance(value, Parameter):
            self._release_name(name, unless="_parameter_names")
            self.register_parameter(name, value)
        elif name in attributes.get("_parameter_names", ()):
            self.register_parameter(name, value)
        elif isinstance(value, Module):
            self._release_name(name, unless="_module_names")
            self._modules[name] = value
        elif name in attributes.get("_module_names", ()):
            self.add_module(name, value)
        elif isinstance(value, Buffer):
            self._release_name(name, unless="_buffer_names")
            self.register_buffer(name, value, value.persistent)
        elif name in attributes.get("_buffer_names", ()):
            self.register_buffer(name, value, name not in self._non_persistent_buffers_set)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        if "_module_names" in self.__dict__:
            self._release_name(name)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name not in _VIEWS}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        _add_views(self)

    def __copy__(self: _M) -> _M:
        twin = type(self).__new__(type(self))
        lists = {names: self.__dict__[names].copy() for names in (*_NAME_LISTS, "_non_persistent_buffers_set")}
        twin.__dict__.update(self.__dict__, **lists, _call_hooks=copy.copy(self._call_hooks))
        _add_views(twin)
        return twin

    def _require_init(self, name: str) -> None:
        if "_module_names" not in self.__dict__:
            raise AttributeError(f"cannot assign '{name}' before Module.__init__() is called")

    def _release_name(self, name: str, unless: str = "") -> None:
        """Frees `name` for another use."""
        self._require_init(name)
        for names in _NAME_LISTS:
            if names != unless:
                self.__dict__[names].pop(name, None)
        self._non_persistent_buffers_set.discard(name)
        if name not in self.__dict__.get(unless, ()):
            self.__dict__.pop(name, None)

    def _check_member(self, name: str, value: Any, kind: Any, names: str) -> None:
        self._require_init(name)
        if not isinstance(name, str):
            raise TypeError(f"a member's name must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"the name '{name}' is empty or has a dot")
        if name not in self.__dict__[names] and hasattr(self, name):
            raise KeyError(f"attribute '{name}' already exists")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"cannot assign a {type(value).__name__} to '{name}': it takes a {kind.__name__} or None")

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self._check_member(name, param, Parameter, "_parameter_names")
        if param is not None and not param.is_leaf:
            raise ValueError(f"the parameter '{name}' must be a leaf, but was computed from other tensors")
        self._parameters[name] = param

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds state that is not trained. It is left out of `state_dict` unless it is `persistent`."""
        self._check_member(name, tensor, Tensor, "_buffer_names")
        self._buffers[name] = tensor
        if persistent:
            self._non_persistent_buffers_set.discard(name)
        else:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self._check_member(name, module, Module, "_module_names")
        self._modules[name] = module

    register_module = add_module

    def _member_at(self, path: str, kind: Any) -> Any:
        member: Any = self
        for name in path.split(".") if path else ():
            member = getattr(member, name)
        if not isinstance(member, kind):
            raise AttributeError(f"'{path}' is a {type(member).__name__}, not a {kind.__name__}")
        return member

    def get_submodule(self, target: str) -> Module:
        return self._member_at(target, Module)

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Puts `module` at a dotted path. With `strict`, there must be one already."""
        if not target or not isinstance(module, Module):
            raise ValueError(f"set_submodule: expected a path and a module, but got {target!r} and {type(module)}")
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Parameter:
        return self._member_at(target, Parameter)

    def get_buffer(self, target: str) -> Tensor:
        return self._member_at(target, Tensor)

    # Walking the tree. What is shared comes once, under its first name.

    def named_children(self) -> Iterator[tuple[str, Module]]:
        seen = set()
        for name, child in self._modules.items():
            if child is not None and id(child) not in seen:
                seen.add(id(child))
                yield name, child

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name in list(self._module_names):
            if (child := self.__dict__.get(name)) is not None:
                yield from child.named_modules(memo, _join(prefix, name), remove_duplicate)

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def _named_tensors(self, names: str, prefix: str, recurse: bool, once: bool) -> Iterator[tuple[str, Any]]:
        seen: dict[int, Tensor] = {}
        for path, module in self.named_modules(prefix=prefix, remove_duplicate=once) if recurse else [(prefix, self)]:
            attributes = module.__dict__
            for name in attributes[names]:
                tensor = attributes[name]
                if tensor is not None and id(tensor) not in seen:
                    if once:
                        seen[id(tensor)] = tensor
                    yield _join(path, name), tensor

    def _named_members(
        self, get_members_fn: Callable[[Module], Any], prefix: str = "", recurse: bool = True
    ) -> Iterator[tuple[str, Any]]:
        """Private in PyTorch too, but libraries call it. `get_members_fn` gives a module's pairs of name and value."""
        seen: dict[int, Any] = {}
        for path, module in self.named_modules(prefix=prefix) if recurse else [(prefix, self)]:
            for name, value in get_members_fn(module):
                if value is not None and id(value) not in seen:
                    seen[id(value)] = value
                    yield _join(path, name), value

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named_tensors("_parameter_names", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named_tensors("_buffer_names", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def apply(self: _M, fn: Callable[[Module], Any]) -> _M:
        """Calls `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Training.

    def train(self: _M, mode: bool = True) -> _M:
        if not isinstance(mode, bool):
            raise ValueError(f"train: the mode must be True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: _M) -> _M:
        return self.train(False)

    def requires_grad_(self: _M, requires_grad: bool = True) -> _M:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad = parameter.grad.detach().zero_()

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Does nothing, since everything is compiled already."""

    # Devices and dtypes. A parameter stays the same object, so optimizers and ties between weights still hold.

    def _apply(self: _M, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> _M:
        for child in self.children() if recurse else ():
            child._apply(fn)
        with treadle.no_grad():
            for parameter in self._parameters.values():
                if parameter is not None and (converted := fn(parameter)) is not parameter:
                    gradient = parameter.grad
                    parameter.data = converted
                    parameter.grad = None if gradient is None else fn(gradient)
        for name, buffer in self._buffers.items():
            if buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(self: _M, *args: Any, memory_format: Any = None, **kwargs: Any) -> _M:
        """Takes the arguments of `Tensor.to`. Only floating and complex tensors change their dtype.

        `memory_format` is for the tensors of 4 and 5 dimensions.
        """
        dtypes = (item.dtype if isinstance(item, Tensor) else item for item in (*args, *kwargs.values()))
        for dtype in dtypes:
            if isinstance(dtype, treadle.dtype) and not (dtype.is_floating_point or dtype.is_complex):
                raise TypeError(f"to: a module needs a floating or complex dtype, not {dtype}")
        if not args and not kwargs and memory_format is None:
            return self

        def convert(tensor: Tensor) -> Tensor:
            wanted = memory_format if tensor.dim() in (4, 5) else None
            if tensor.dtype.is_floating_point or tensor.dtype.is_complex:
                return tensor.to(*args, **kwargs, memory_format=wanted)
            return tensor.to(tensor.new_empty(0).to(*args, **kwargs).device, memory_format=wanted)

        return self._apply(convert)

    def share_memory(self: _M) -> _M:
        """Moves the parameters and buffers to memory that other processes can be given."""
        return self._apply(Tensor.share_memory_)

    def to_empty(self: _M, *, device: Any, recurse: bool = True) -> _M:
        """Gives the tensors new memory on `device`, and copies no value: for a model that was made on "meta"."""
        return self._apply(lambda tensor: treadle.empty_like(tensor, device=device), recurse)

    def cpu(self: _M) -> _M:
        return self._apply(Tensor.cpu)

    def cuda(self: _M, device: Any = None) -> _M:
        return self._apply(lambda tensor: tensor.cuda(device))

    def type(self: _M, dst_type: Any) -> _M:
        return self._apply(lambda tensor: tensor.type(dst_type))

    def _floats_to(self: _M, dtype: treadle.dtype) -> _M:
        return self._apply(lambda tensor: tensor.to(dtype) if tensor.dtype.is_floating_point else tensor)

    def float(self: _M) -> _M:
        return self._floats_to(treadle.float32)

    def double(self: _M) -> _M:
        return self._floats_to(treadle.float64)

    def half(self: _M) -> _M:
        return self._floats_to(treadle.float16)

    def bfloat16(self: _M) -> _M:
        return self._floats_to(treadle.bfloat16)

    # Hooks. What a hook returns, unless it is None, replaces what it was shown.

    def _all_hooks(self) -> Hooks:
        if self._call_hooks is None:
            self._call_hooks = Hooks()
        return self._call_hooks

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args)`, or `hook(module, args, kwargs)`, before `forward`."""
        return self._all_hooks().add("before", hook, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args, output)`, or `hook(module, args, kwargs, output)`, after `forward`."""
        return self._all_hooks().add("after", hook, prepend, with_kwargs, always_call)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_input, grad_output)` with the gradients of the positional inputs and the outputs."""
        return self._all_hooks().add("backward", hook, prepend)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_output)` before the gradients of the outputs go on into the module."""
        return self._all_hooks().add("before_backward", hook, prepend)

    register_backward_hook = register_full_backward_hook

    # Printing.

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def _child_reprs(self) -> Iterable[str]:
        return (f"({name}): {child!r}" for name, child in self._modules.items())

    def __repr__(self) -> str:
        settings, children = self.extra_repr().splitlines(), list(self._child_reprs())
        if len(settings) <= 1 and not children:
            return f"{self._get_name()}({''.join(settings)})"
        body = "\n".join(settings + children).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {body}\n)"

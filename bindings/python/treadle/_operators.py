"""Operators that libraries define in Python, and `ops`, where they are found by namespace and name."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import treadle
from treadle import Tensor
from treadle._absent import absence, compiled_against_pytorch

#: By "namespace::name".
operators: dict[str, Operator] = {}
#: The key of a kernel for every device that has none of its own.
ANY_DEVICE = "any"


def _flattened(values: Any) -> tuple[list[Any], Callable[[Any], tuple[Any, ...]]]:
    """`values` with its lists of tensors spread out, and a function that groups as many other values alike."""
    is_list = [isinstance(each, list | tuple) and any(isinstance(x, Tensor) for x in each) for each in values]

    def grouped(flat: Any) -> tuple[Any, ...]:
        items = iter(flat)
        return tuple([next(items) for _ in range(size)] if many else next(items) for many, size in zip(is_list, sizes))

    sizes = [len(each) if many else 1 for each, many in zip(values, is_list)]
    return [x for each, many in zip(values, is_list) for x in (each if many else [each])], grouped


class Operator:
    """Kernels by type of device, and a derivative. Autograd does not look into a kernel unless it `is_composite`."""

    def __init__(self, name: str) -> None:
        self._name, self.__name__ = name, name.partition("::")[2]
        self._kernels: dict[str, Callable[..., Any]] = {}
        self._is_composite = False
        self._backward: Callable[..., Any] | None = None
        self._setup_context: Callable[..., Any] | None = None
        #: Puts the arguments of a call in order, with their defaults.
        self._signature: Any = None

    @property
    def default(self) -> Operator:
        return self

    def overloads(self) -> list[str]:
        return ["default"]

    def register_kernel(self, device_types: Any, fn: Callable[..., Any] | None = None, /) -> Any:
        if fn is None:
            return lambda fn: self.register_kernel(device_types, fn)
        for kind in [device_types or ANY_DEVICE] if isinstance(device_types, str | None) else device_types:
            self._kernels[kind] = fn
        return fn

    def register_fake(self, fn: Callable[..., Any], /) -> Callable[..., Any]:
        """What works out the results' shapes on the meta device."""
        return self.register_kernel("meta", fn)

    def register_autograd(
        self, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
    ) -> None:
        self._backward, self._setup_context = backward, setup_context

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._signature:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        tensors = [x for x in _flattened([*args, *kwargs.values()])[0] if isinstance(x, Tensor)]
        kinds = {x.device.type for x in tensors} - {"cpu"}
        kind = kinds.pop() if kinds else "cpu"
        kernel = self._kernels.get(kind) or self._kernels.get(ANY_DEVICE)
        if kernel is None:
            raise NotImplementedError(f"{self._name} has no kernel for {kind}")
        if self._is_composite:
            return kernel(*args, **kwargs)
        if treadle.is_grad_enabled() and any(x.requires_grad for x in tensors):
            return self._with_derivative(kernel, args, kwargs)
        with treadle.no_grad():
            return kernel(*args, **kwargs)

    def _with_derivative(self, kernel: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        flat_inputs, as_inputs = _flattened(args)
        is_tuple, as_outputs = False, as_inputs
        sizes = [len(each) if isinstance(each, list) else None for each in as_inputs(flat_inputs)]

        def forward(ctx: Any, *flat: Any) -> tuple[Any, ...]:
            nonlocal is_tuple, as_outputs
            output = kernel(*as_inputs(flat), **kwargs)
            if self._setup_context:
                keywords = {"keyword_only_inputs": kwargs} if kwargs else {}
                self._setup_context(ctx=ctx, inputs=as_inputs(flat), output=output, **keywords)
            is_tuple = isinstance(output, tuple)
            flat_outputs, as_outputs = _flattened(output if is_tuple else [output])
            return tuple(flat_outputs)

        def backward(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
            if self._backward is None:
                raise RuntimeError(f"{self._name} has no derivative; give it one with register_autograd")
            flat_needs, ctx.needs_input_grad = ctx.needs_input_grad, as_inputs(ctx.needs_input_grad)
            try:
                found = self._backward(ctx, *as_outputs(gradients))
            finally:
                ctx.needs_input_grad = flat_needs
            found = found if isinstance(found, tuple) else (found,)
            spread = ([each] if size is None else each or [None] * size for each, size in zip(found, sizes))
            return tuple(gradient for group in spread for gradient in group)

        members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(self.__name__, (treadle.autograd.Function,), members)
        flat_outputs = function.apply(*flat_inputs)
        outputs = as_outputs(flat_outputs)
        return outputs if is_tuple else outputs[0]

    def __repr__(self) -> str:
        return f"<operator {self._name}>"


class NativeOperator(Operator):
    """One of Treadle's own, which has its derivative and its rules for shapes and autocast, and ignores others."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        super().__init__(name)
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


class _Namespace:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Operator:
        found = None if name.startswith("__") else operators.get(f"{self._name}::{name}")
        if found is None:
            raise AttributeError(absence(f"the operator {vars(self).get('_name')}::{name}"))
        return found


class _Ops:
    def __getattr__(self, name: str) -> _Namespace:
        if not any(key.startswith(f"{name}::") for key in operators):
            raise AttributeError(absence(f"operators in the namespace {name}"))
        return vars(self).setdefault(name, _Namespace(name))

    def load_library(self, path: str | os.PathLike[str]) -> None:
        """Loads no file, since each is compiled against PyTorch. Treadle has its own operators for torchvision's."""
        from treadle import _vision_operators

        folder, name = os.path.split(os.fspath(path))
        own = _vision_operators.LIBRARIES.get(name.partition(".")[0]) if folder.endswith("torchvision") else None
        if own is None:
            raise OSError(compiled_against_pytorch(os.fspath(path)))
        operators.update({name: NativeOperator(name, function) for name, function in own.items()})


ops = _Ops()

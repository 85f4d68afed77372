"""What a layer needs to take its sizes from its first input."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import treadle
from treadle.nn.modules.module import Module
from treadle.nn.parameter import is_lazy

__all__ = ["LazyModuleMixin"]

_Base = Module if TYPE_CHECKING else object


class LazyModuleMixin(_Base):  # type: ignore[misc,valid-type]
    """Comes before a module among a class's bases. The class defines `initialize_parameters`.

    That gets the arguments of the first call, and materialises the uninitialised parameters and buffers. Loading a
    state does so too. After the first call the module's class is `cls_to_become`, if there is one.
    """

    cls_to_become: type[Module] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._first_call = self.register_forward_pre_hook(_initialise, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} defines no initialize_parameters()")

    def has_uninitialized_params(self) -> bool:
        return any(map(is_lazy, self._own_tensors().values()))

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()

    def _own_tensors(self) -> dict[str, Any]:
        return {**self._parameters, **self._buffers}

    def _materialise(self, **shapes: tuple[int, ...]) -> None:
        """Gives those of the named tensors that are uninitialised their shapes, and then all their first values."""
        waiting = {name: tensor for name in shapes if is_lazy(tensor := getattr(self, name))}
        for name, tensor in waiting.items():
            tensor.materialize(shapes[name])
        if waiting:
            self.reset_parameters()

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, True)
        for name, tensor in self._own_tensors().items():
            if prefix + name in destination and not (keep_vars or is_lazy(tensor)):
                destination[prefix + name] = tensor.detach()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for name, tensor in self._own_tensors().items():
            given = state_dict.get(prefix + name)
            if is_lazy(tensor) and isinstance(given, treadle.Tensor) and not is_lazy(given):
                tensor.materialize(given.shape)
        # What is still uninitialised on both sides is copied as the empty tensors that they are.
        with treadle._C.DisableTorchFunctionSubclass():
            super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _initialise(module: LazyModuleMixin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"{type(module).__name__}: initialize_parameters() has left some uninitialised")
    module._first_call.remove()
    del module._first_call
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become  # type: ignore[assignment]

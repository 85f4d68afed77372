"""A weight that is computed from other members of its module before each call."""

from __future__ import annotations

from typing import Any

from treadle import Tensor
from treadle.nn.modules.module import Module
from treadle.nn.parameter import Parameter


class ComputedWeight:
    """A hook that sets the attribute `name`, from the members whose names end in `suffixes`."""

    suffixes: tuple[str, ...]

    def __init__(self, name: str) -> None:
        self.name = name

    def compute(self, module: Module, *sources: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, _inputs: Any = None) -> None:
        sources = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        setattr(module, self.name, self.compute(module, *sources))

    def attach(self, module: Module, *sources: Tensor) -> None:
        """Puts `sources` in the place of the weight. Those that are no parameters become buffers."""
        delattr(module, self.name)
        for suffix, source in zip(self.suffixes, sources):
            register: Any = module.register_parameter if isinstance(source, Parameter) else module.register_buffer
            register(self.name + suffix, source)
        module.register_forward_pre_hook(self)

    @classmethod
    def detach(cls, module: Module, name: str) -> None:
        """Makes the weight an ordinary parameter again, with the value that it has now."""
        hooks = module._forward_pre_hooks
        key = next((key for key, hook in hooks.items() if isinstance(hook, cls) and hook.name == name), None)
        if key is None:
            raise ValueError(f"the '{name}' of {type(module).__name__} does not have this normalisation")
        training, module.training = module.training, False
        hooks.pop(key)(module)
        module.training = training
        for suffix in cls.suffixes:
            delattr(module, name + suffix)
        setattr(module, name, Parameter(getattr(module, name)))


def parameter_of(module: Module, name: str) -> Parameter:
    weight = getattr(module, name)
    if not isinstance(weight, Parameter):
        raise RuntimeError(f"the '{name}' of {type(module).__name__} is no parameter; is it normalised already?")
    return weight

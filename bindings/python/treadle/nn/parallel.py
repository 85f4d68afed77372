"""The wrapper that scripts put around a model to use several GPUs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from treadle import Tensor
from treadle.nn.modules.module import Module


class DataParallel(Module):
    """Runs `module` on the one device that holds it, and moves tensor arguments there."""

    def __init__(
        self, module: Module, device_ids: Sequence[Any] | None = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        if device_ids is not None and len(device_ids) > 1:
            raise NotImplementedError(f"DataParallel: `device_ids` may name one device, not {list(device_ids)}")
        if output_device is not None:
            raise NotImplementedError("DataParallel: `output_device` is not supported")
        self.module = module
        self.device_ids = list(device_ids or ())
        self.dim = dim

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        parameter = next(self.module.parameters(), None)

        def moved(value: Any) -> Any:
            return value.to(parameter.device) if parameter is not None and isinstance(value, Tensor) else value

        return self.module(*map(moved, inputs), **{name: moved(value) for name, value in kwargs.items()})

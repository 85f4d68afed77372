"""The wrappers that scripts put around a model to use several GPUs or processes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from treadle import Tensor
from treadle._C import distributed as _native
from treadle._C import is_grad_enabled
from treadle.nn.modules.module import Module

__all__ = ["DataParallel", "DistributedDataParallel"]


def _moved(value: Any, device: Any) -> Any:
    """`value` with its tensors on `device`, also inside tuples, lists and dicts."""
    if isinstance(value, Tensor):
        return value.to(device)
    if type(value) is dict:
        return {key: _moved(item, device) for key, item in value.items()}
    return type(value)(_moved(item, device) for item in value) if type(value) in (tuple, list) else value


def _call_on_own_device(module: Module, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    parameter = next(module.parameters(), None)
    if parameter is not None:
        inputs, keywords = _moved((inputs, keywords), parameter.device)
    return module(*inputs, **keywords)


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
        return _call_on_own_device(self.module, inputs, kwargs)


class DistributedDataParallel(Module):
    """Gives `module` rank 0's weights, and ends each backward pass that reaches it by averaging its gradients.

    A gradient that a rank lacks counts as zero, whatever `find_unused_parameters` says. With `broadcast_buffers`, rank
    0's buffers go to the others along with the gradients. With `device_ids`, tensor arguments are moved to the module.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
        broadcast_buffers: bool = True,
        init_sync: bool = True,
        process_group: Any = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        from treadle.distributed import _groups

        super().__init__()
        self.process_group = _groups._resolved(process_group)
        if device_ids is not None and len(device_ids) > 1:
            raise ValueError(f"DistributedDataParallel: a rank has one device, not {list(device_ids)}")
        self.module = module
        self.device_ids = list(device_ids) if device_ids else None
        self.broadcast_buffers = broadcast_buffers
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.bucket_bytes_cap = int((25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20)
        self._replica = self._replicate(init_sync)

    def _tensors(self) -> tuple[list[Tensor], list[Tensor]]:
        return list(self.module.parameters()), list(self.module.buffers()) if self.broadcast_buffers else []

    def _replicate(self, init_sync: bool) -> _native.DataParallel:
        return _native.DataParallel(*self._tensors(), init_sync, self.bucket_bytes_cap, self.process_group._native)

    def _get_ddp_logging_data(self) -> dict[str, Any]:
        """Lightning looks here for advice on the options, and none of them makes a difference."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_replica": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from treadle.distributed import group

        super().__setstate__({"process_group": group.WORLD} | state)
        self._replica = self._replicate(init_sync=False)

    @property
    def require_backward_grad_sync(self) -> bool:
        """Whether a backward pass averages the gradients."""
        return self._replica.syncs

    @require_backward_grad_sync.setter
    def require_backward_grad_sync(self, enabled: bool) -> None:
        self._replica.syncs = bool(enabled)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients of backward passes in here add up on each rank. The next pass outside averages their sum."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        output = _call_on_own_device(self.module, inputs, kwargs) if self.device_ids else self.module(*inputs, **kwargs)
        if is_grad_enabled():
            self._replica.track(*self._tensors())
        return output

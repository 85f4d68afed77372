"""Layers that normalise each channel over a batch."""

from __future__ import annotations

from typing import Any

import treadle
from treadle import Tensor
from treadle.nn import functional as F
from treadle.nn.modules.lazy import LazyModuleMixin
from treadle.nn.modules.module import Module
from treadle.nn.modules.normalization import _Affine
from treadle.nn.modules.utils import _listed, _settings
from treadle.nn.parameter import UninitializedBuffer, UninitializedParameter

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "SyncBatchNorm",
]


class _NormBase(_Affine):
    _version = 2
    _ranks: tuple[int, ...] = ()

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        self._add_affine((num_features,), affine, bias, device, dtype)
        for name, shape, kind in (
            ("running_mean", (num_features,), dtype),
            ("running_var", (num_features,), dtype),
            ("num_batches_tracked", (), treadle.int64),
        ):
            self.register_buffer(name, treadle.empty(shape, device=device, dtype=kind) if track_running_stats else None)
        self.reset_parameters()

    def reset_running_stats(self) -> None:
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() not in self._ranks:
            ranks = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(f"{type(self).__name__}: expected {ranks} input, not {list(input.shape)}")

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], *args: Any, **kwargs: Any
    ) -> None:
        # The first version had no count.
        if self.num_batches_tracked is not None and local_metadata.get("version", 1) < 2:
            state_dict.setdefault(prefix + "num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, local_metadata, *args, **kwargs)

    def extra_repr(self) -> str:
        return _listed(
            self.num_features,
            _settings(self, "eps", "momentum"),
            self._affine_repr("affine"),
            _settings(self, "track_running_stats"),
        )


class _BatchNorm(_NormBase):
    """Uses the batch's statistics in training, and their running averages otherwise.

    With a `momentum` of None, all batches count equally in those averages.
    """

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var, count, momentum = self.running_mean, self.running_var, self.num_batches_tracked, self.momentum
        if self.training and not self.track_running_stats:
            mean = var = None
        tracking = self.training and mean is not None and count is not None
        if momentum is None:
            # As a tensor, the count stays a value of the program.
            seen = (count.double() if treadle._C.is_tracing() else int(count)) if tracking else None
            momentum = 0.0 if seen is None else 1 / (seen + 1)
        measuring = self.training or mean is None
        output = self._normalize(input, mean, var, measuring, momentum)
        if tracking:
            count.add_(1)
        return output

    def _normalize(self, input: Tensor, mean: Any, var: Any, measuring: bool, momentum: Any) -> Tensor:
        return F.batch_norm(input, mean, var, self.weight, self.bias, measuring, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    _ranks = (5,)


class SyncBatchNorm(_BatchNorm):
    """A batch norm of any rank, whose batch in training is that of all the ranks of `process_group`."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)
        self.process_group = process_group

    def _check_input_dim(self, input: Tensor) -> None:
        if input.dim() < 2:
            raise ValueError(f"SyncBatchNorm: expected at least 2D input, not {list(input.shape)}")

    def _normalize(self, input: Tensor, mean: Any, var: Any, measuring: bool, momentum: Any) -> Tensor:
        distributed = treadle.distributed
        if self.training and distributed.is_initialized() and distributed.get_world_size(self.process_group) > 1:
            group, state = (self.process_group or distributed.group.WORLD)._native, [mean, var, self.weight, self.bias]
            return treadle._C.distributed.batch_norm(input, state, momentum, self.eps, group)
        return super()._normalize(input, mean, var, measuring, momentum)

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: Any = None) -> Module:
        """`module`, with each batch norm replaced by one of these that has the same tensors."""
        converted = module
        if isinstance(module, _BatchNorm):
            settings = module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats
            converted = cls(*settings, process_group, device="meta").train(module.training)
            for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                setattr(converted, name, getattr(module, name))
        for name, child in module.named_children():
            converted.add_module(name, cls.convert_sync_batchnorm(child, process_group))
        return converted


class _LazyNormBase(LazyModuleMixin):
    """Takes the arguments of its norm but `num_features`, which the first input gives."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        for name, empty in self._own_tensors().items():
            if empty is not None and empty.dim() == 1:
                kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
                setattr(self, name, kind(device=empty.device, dtype=empty.dtype))

    def _channels_of(self, input: Tensor) -> int:
        return input.shape[1]

    def initialize_parameters(self, input: Tensor) -> None:
        self._check_input_dim(input)
        self.num_features = self._channels_of(input)
        self._materialise(**dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (self.num_features,)))


class LazyBatchNorm1d(_LazyNormBase, _BatchNorm):
    cls_to_become = BatchNorm1d
    _ranks = BatchNorm1d._ranks


class LazyBatchNorm2d(_LazyNormBase, _BatchNorm):
    cls_to_become = BatchNorm2d
    _ranks = BatchNorm2d._ranks


class LazyBatchNorm3d(_LazyNormBase, _BatchNorm):
    cls_to_become = BatchNorm3d
    _ranks = BatchNorm3d._ranks

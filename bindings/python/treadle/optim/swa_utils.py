"""Running averages of a model's weights: the plain mean of stochastic weight averaging, or an exponential one."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import treadle
from treadle import Tensor
from treadle.nn.modules.batchnorm import _BatchNorm
from treadle.nn.modules.module import Module
from treadle.optim._schedule import LRScheduler, _half_cosine
from treadle.optim.optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

#: Gives the next average from the present one, the model's tensor, and the number of tensors averaged so far.
_Average = Callable[[Tensor, Tensor, Any], Tensor]
#: The same for lists, and in place.
_AverageAll = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def _moved(average: Tensor, current: Tensor, share: Any) -> Tensor:
    if average.is_floating_point() or average.is_complex():
        return average.lerp(current, share)
    return average + (current - average) * share


def _for_lists(average: _Average) -> _AverageAll:
    @treadle.no_grad()
    def update(averages: Sequence[Tensor], currents: Sequence[Tensor], count: Any) -> None:
        for tensor, current in zip(averages, currents, strict=True):
            tensor.copy_(average(tensor, current, count))

    return update


def get_swa_avg_fn() -> _Average:
    return lambda average, current, count: _moved(average, current, 1 / (count + 1))


def get_swa_multi_avg_fn() -> _AverageAll:
    return _for_lists(get_swa_avg_fn())


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    if not 0 <= decay <= 1:
        raise ValueError(f"the `decay` of an average must be in [0, 1], but is {decay}")
    return lambda average, current, _count: _moved(average, current, 1 - decay)


def get_ema_multi_avg_fn(decay: float = 0.999) -> _AverageAll:
    return _for_lists(get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of `model`, as `module`, whose parameters are averages; by default the plain mean.

    With `use_buffers` the buffers are averaged too, and otherwise they are copied.
    """

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _AverageAll | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel: give `avg_fn` or `multi_avg_fn`, but not both")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", treadle.zeros((), dtype=treadle.int64, device=device))
        self.avg_fn = avg_fn
        self.multi_avg_fn = multi_avg_fn
        self.use_buffers = use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @treadle.no_grad()
    def update_parameters(self, model: Module) -> None:
        """Takes the present values of `model` into the averages."""
        count = int(self.n_averaged)
        averaged: list[tuple[Tensor, Tensor]] = list(zip(self.module.parameters(), model.parameters()))
        copied = list(zip(self.module.buffers(), model.buffers()))
        if count == 0:
            averaged, copied = [], averaged + copied
        elif self.use_buffers:
            averaged, copied = averaged + copied, []
        for tensor, current in copied:
            tensor.copy_(current)
        if averaged:
            update = self.multi_avg_fn or _for_lists(self.avg_fn or get_swa_avg_fn())
            averages = [tensor.detach() for tensor, _ in averaged]
            currents = [current.detach().to(tensor.device) for tensor, current in averaged]
            # A caller's function gets the count as a tensor.
            update(
                averages,
                currents,
                self.n_averaged.to(averages[0].device) if self.avg_fn or self.multi_avg_fn else count,
            )
        self.n_averaged += 1


@treadle.no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Measures the batch norms' statistics afresh. A batch is the input, or a sequence that begins with it."""
    momenta = {norm: norm.momentum for norm in model.modules() if isinstance(norm, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    try:
        model.train()
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        for batch in loader:
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else input.to(device))
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Moves the rates to `swa_lr` in `anneal_epochs`, along half a cosine or a line, and keeps them there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | list[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"SWALR: `anneal_strategy` is 'cos' or 'linear', not {anneal_strategy!r}")
        if not isinstance(anneal_epochs, int) or anneal_epochs < 0:
            raise ValueError(f"SWALR: `anneal_epochs` must be an integer of 0 or more, not {anneal_epochs}")
        for group, rate in zip(optimizer.param_groups, self._for_each_group("swa_lr", swa_lr)):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _remaining(self, step: int) -> float:
        progress = max(step, 0) / self.anneal_epochs if step < self.anneal_epochs else 1
        return _half_cosine(progress) if self._anneal_strategy == "cos" else 1 - progress

    def get_lr(self) -> list[float]:
        step = self._step_count - 1
        ratio = self._remaining(step) / self._remaining(step - 1) if step < self.anneal_epochs else 0
        goals = (group["swa_lr"] for group in self.optimizer.param_groups)
        return [goal + (rate - goal) * ratio for rate, goal in zip(self._current_rates(), goals)]

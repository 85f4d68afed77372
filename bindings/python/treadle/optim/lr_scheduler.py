"""Schedules that set an optimizer's learning rates, epoch by epoch or step by step."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from treadle.optim._cycles import CosineAnnealingLR, CosineAnnealingWarmRestarts, CyclicLR, OneCycleLR
from treadle.optim._schedule import LRScheduler, _state_of
from treadle.optim.optimizer import Optimizer

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "CyclicLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]


_LRScheduler = LRScheduler


class _Scaling(LRScheduler):
    """Multiplies the current rates by a ratio at each epoch, so that several schedules on one optimizer compound."""

    def _ratio(self, epoch: int) -> float:
        """From the epoch before to `epoch`."""
        raise NotImplementedError

    def _factor(self, epoch: int) -> float:
        """From the base rate to `epoch`."""
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        # A restored optimizer already has the rates of the epoch at which its schedule resumes.
        resumes = self._step_count == 1 and self.last_epoch > 0
        return [rate * (1 if resumes else self._ratio(self.last_epoch)) for rate in self._current_rates()]

    def _rates_from_start(self) -> list[float]:
        return [base * self._factor(self.last_epoch) for base in self.base_lrs]


class StepLR(_Scaling):
    """Multiplies the rates by `gamma` every `step_size` epochs."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        if step_size <= 0:
            raise ValueError(f"StepLR: `step_size` must be positive, but is {step_size}")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        return self.gamma if epoch > 0 and epoch % self.step_size == 0 else 1

    def _factor(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class MultiStepLR(_Scaling):
    """Multiplies the rates by `gamma` at each of the epochs `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        epochs = list(milestones)
        self.milestones = {epoch: epochs.count(epoch) for epoch in epochs}
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if milestone <= epoch)


class ExponentialLR(_Scaling):
    """Multiplies the rates by `gamma` at every epoch."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        return self.gamma if epoch > 0 else 1

    def _factor(self, epoch: int) -> float:
        return self.gamma**epoch


class LinearLR(_Scaling):
    """Scales the rates by a factor that goes in a line from `start_factor` to `end_factor`, at epoch `total_iters`."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        if not (0 < start_factor <= 1 and 0 <= end_factor <= 1):
            raise ValueError(
                "LinearLR: `start_factor` must be in (0, 1] and `end_factor` in [0, 1], "
                f"but they are {start_factor} and {end_factor}"
            )
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        if epoch == 0:
            return self.start_factor
        return self._factor(epoch) / self._factor(epoch - 1) if epoch <= self.total_iters else 1

    def _factor(self, epoch: int) -> float:
        progress = min(epoch, self.total_iters) / self.total_iters if self.total_iters else 0
        return self.start_factor + (self.end_factor - self.start_factor) * progress


class ConstantLR(_Scaling):
    """Scales the rates by `factor` until the epoch `total_iters`."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        if not 0 <= factor <= 1:
            raise ValueError(f"ConstantLR: `factor` must be in [0, 1], but is {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        if epoch == 0:
            return self.factor
        return 1 / self.factor if epoch == self.total_iters else 1

    def _factor(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1


class PolynomialLR(_Scaling):
    """Scales the rates by (1 - epoch / `total_iters`) ** `power`, until the epoch `total_iters`."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _ratio(self, epoch: int) -> float:
        return self._factor(epoch) / self._factor(epoch - 1) if 0 < epoch <= self.total_iters else 1

    def _factor(self, epoch: int) -> float:
        return (1 - min(epoch, self.total_iters) / self.total_iters) ** self.power


class _ByFunctions(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._for_each_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lr_lambdas": list(map(_state_of, self.lr_lambdas))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"lr_lambdas": self.lr_lambdas})
        for function, attributes in zip(self.lr_lambdas, state_dict["lr_lambdas"]):
            if attributes:
                vars(function).update(attributes)


class LambdaLR(_ByFunctions):
    """Sets each rate to its base times `lr_lambda(epoch)`; there may be one function for each group."""

    def get_lr(self) -> list[float]:
        return [base * factor(self.last_epoch) for base, factor in zip(self.base_lrs, self.lr_lambdas)]


class MultiplicativeLR(_ByFunctions):
    """Multiplies each rate by `lr_lambda(epoch)` at every epoch; there may be one function for each group."""

    def get_lr(self) -> list[float]:
        if self._step_count == 1 or self.last_epoch == 0:
            return self._current_rates()
        return [rate * factor(self.last_epoch) for rate, factor in zip(self._current_rates(), self.lr_lambdas)]


class _Combination(LRScheduler):
    def _hold(self, schedulers: Sequence[LRScheduler]) -> None:
        name = type(self).__name__
        for scheduler in schedulers:
            if isinstance(scheduler, ReduceLROnPlateau):
                raise ValueError(f"{name}: cannot hold a ReduceLROnPlateau, whose step() needs a metric")
            if scheduler.optimizer is not self.optimizer:
                raise ValueError(f"{name}: its {type(scheduler).__name__} belongs to another optimizer")
        self._schedulers = list(schedulers)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)


class ChainedScheduler(_Combination):
    """Steps all its schedules at every epoch, so that their effects compound."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        if not schedulers:
            raise ValueError("ChainedScheduler: needs at least one scheduler")
        self._attach(schedulers[0].optimizer if optimizer is None else optimizer)
        self._hold(schedulers)
        self._last_lr = self._current_rates()

    def step(self) -> None:  # type: ignore[override]
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._current_rates()


class SequentialLR(_Combination):
    """Follows one schedule after another. Each starts from its own epoch 0 at its milestone."""

    def __init__(
        self, optimizer: Optimizer, schedulers: list[LRScheduler], milestones: list[int], last_epoch: int = -1
    ) -> None:
        self._attach(optimizer)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                f"SequentialLR: needs one milestone between each two of its {len(schedulers)} schedulers, "
                f"but got {len(milestones)}"
            )
        self._hold(schedulers)
        self._milestones, self.last_epoch = list(milestones), last_epoch + 1
        # Each schedule set the rates when it was made; only the first should have.
        self._set_rates(group["initial_lr"] for group in optimizer.param_groups)
        for scheduler in schedulers:
            scheduler.last_epoch -= 1
        schedulers[0]._take_first_step()
        self._last_lr = self._current_rates()

    def step(self, epoch: int | None = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        index = bisect_right(self._milestones, self.last_epoch)
        elapsed = self.last_epoch - (self._milestones[index - 1] if index else 0)
        if elapsed == 0 or epoch is not None:
            self._schedulers[index].step(elapsed)
        else:
            self._schedulers[index].step()
        self._last_lr = self._current_rates()


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rates by `factor` when a metric has not improved for more than `patience` epochs."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | list[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        if factor >= 1:
            raise ValueError(f"ReduceLROnPlateau: `factor` must be below 1, but is {factor}")
        if mode not in ("min", "max"):
            raise ValueError(f"ReduceLROnPlateau: `mode` is 'min' or 'max', not {mode!r}")
        if threshold_mode not in ("rel", "abs"):
            raise ValueError(f"ReduceLROnPlateau: `threshold_mode` is 'rel' or 'abs', not {threshold_mode!r}")
        self.mode, self.factor, self.patience, self.cooldown, self.eps = mode, factor, patience, cooldown, eps
        self.threshold, self.threshold_mode = threshold, threshold_mode
        self.min_lrs = self._for_each_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._current_rates()

    def step(self, metrics: Any, epoch: int | None = None) -> None:  # type: ignore[override]
        """Takes the epoch's metric, a number or a tensor of one element."""
        value = float(metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0

        rates = self._current_rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            if len(self.min_lrs) != len(rates):  # The optimizer has gained a group.
                floors = self.min_lrs if self.default_min_lr is None else self.default_min_lr
                self.min_lrs = self._for_each_group("min_lr", floors)
            lowered = [max(rate * self.factor, floor) for rate, floor in zip(rates, self.min_lrs)]
            rates = [new if old - new > self.eps else old for old, new in zip(rates, lowered)]
        self._set_rates(rates)

    def _improves(self, value: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return value < bar if self.mode == "min" else value > bar

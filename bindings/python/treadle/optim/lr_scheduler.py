"""Schedules that set an optimizer's learning rates, epoch by epoch or step by step."""

from __future__ import annotations

import math
import types
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from typing import Any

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


class LRScheduler:
    """The base of all schedules. A subclass defines `get_lr`, the rates for the epoch `last_epoch`.

    To resume, load a `state_dict`; or restore the optimizer first, and pass the last epoch that ran as `last_epoch`.
    """

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", _snapshot(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(f"group {index} has no 'initial_lr'; restore the optimizer before resuming a schedule")
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._take_first_step()

    def get_lr(self) -> list[float]:
        """The rate of each group for the epoch `last_epoch`. Only `step` should call it."""
        raise NotImplementedError(f"{type(self).__name__} defines no get_lr()")

    def get_last_lr(self) -> list[float]:
        """The rates that the last `step` set."""
        return self._last_lr

    def step(self, epoch: int | None = None) -> None:
        """Moves on to the next epoch, or jumps to `epoch`."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set_rates(self.get_lr() if epoch is None else self._rates_from_start())

    def state_dict(self) -> dict[str, Any]:
        """Every attribute but the optimizer."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores the schedule. The current rates belong to the optimizer's own state."""
        vars(self).update(state_dict)

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: expected an Optimizer, but got {type(optimizer).__name__}")
        self.optimizer = optimizer

    def _take_first_step(self) -> None:
        self._step_count = 0
        self.step()

    def _rates_from_start(self) -> list[float]:
        """The rates for `last_epoch`, whatever they were in the epoch before."""
        return self.get_lr()

    def _current_rates(self) -> list[float]:
        return [_snapshot(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            if hasattr(group["lr"], "fill_"):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
        self._last_lr = self._current_rates()

    def _for_each_group(self, name: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        if not isinstance(value, list | tuple):
            return [value] * count
        if len(value) != count:
            raise ValueError(f"{type(self).__name__}: `{name}` has {len(value)} values for {count} groups")
        return list(value)


_LRScheduler = LRScheduler


def _snapshot(rate: Any) -> Any:
    """A rate that is a tensor changes in place, so its value is taken."""
    return float(rate) if hasattr(rate, "fill_") else rate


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


def _half_cosine(progress: float) -> float:
    """Falls from 1 to 0 as `progress` goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


class CosineAnnealingLR(LRScheduler):
    """Lowers the rates to `eta_min` along half a cosine of `T_max` epochs; after that they rise again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self._step_count == 1:
            return self._current_rates()
        before, now = (_half_cosine(epoch / self.T_max) for epoch in (self.last_epoch - 1, self.last_epoch))
        if before == 0:  # No ratio leads up from the floor.
            return [rate + (base - self.eta_min) * now for rate, base in zip(self._current_rates(), self.base_lrs)]
        return [self.eta_min + (rate - self.eta_min) * now / before for rate in self._current_rates()]

    def _rates_from_start(self) -> list[float]:
        height = _half_cosine(self.last_epoch / self.T_max)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Lowers the rates to `eta_min` along half a cosine, again and again. `step` also takes a fraction of an epoch.

    The first descent takes `T_0` epochs, and each later one `T_mult` times as many as the one before.
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        if not all(isinstance(count, int) and count > 0 for count in (T_0, T_mult)):
            raise ValueError(
                f"CosineAnnealingWarmRestarts: `T_0` and `T_mult` must be positive integers, not {T_0} and {T_mult}"
            )
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i, self.T_cur = self._place_of(last_epoch)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        height = _half_cosine(self.T_cur / self.T_i)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        if epoch is not None:
            if epoch < 0:
                raise ValueError(f"CosineAnnealingWarmRestarts: the epoch {epoch} is negative")
            self.T_i, self.T_cur = self._place_of(epoch)
        elif self.T_cur + 1 < self.T_i:
            self.T_cur += 1
        else:
            self.T_i, self.T_cur = self.T_i * self.T_mult, self.T_cur + 1 - self.T_i
        super().step(None if epoch is None else math.floor(epoch))

    def _place_of(self, epoch: float) -> tuple[int, float]:
        """The length of the descent that `epoch` is in, and how much of it has passed."""
        length = self.T_0
        while epoch >= length:
            epoch, length = epoch - length, length * self.T_mult
        return length, epoch


def _state_of(function: Any) -> dict[str, Any] | None:
    """Functions are not saved, but the attributes of callable objects are."""
    stateless = (types.NoneType, types.FunctionType, types.MethodType, types.BuiltinFunctionType)
    return None if isinstance(function, stateless) else dict(getattr(function, "__dict__", {}))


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


class _WithMomentum(LRScheduler):
    def _find_momentum(self, cycle_momentum: bool) -> None:
        defaults = self.optimizer.defaults
        self.cycle_momentum, self.use_beta1 = cycle_momentum, "betas" in defaults
        if cycle_momentum and not self.use_beta1 and "momentum" not in defaults:
            names = type(self).__name__, type(self.optimizer).__name__
            raise ValueError("{}: {} has no momentum; pass cycle_momentum=False".format(*names))

    def _set_momentum(self, group: dict[str, Any], momentum: float) -> None:
        group.update({"betas": (momentum, *group["betas"][1:])} if self.use_beta1 else {"momentum": momentum})


class CyclicLR(_WithMomentum):
    """Raises the rates from `base_lr` to `max_lr` and lowers them again, over and over. Step it at every batch.

    The `mode` "triangular2" halves the height in each cycle, and "exp_range" multiplies it by `gamma` at each step. A
    `scale_fn` of the cycle or, by `scale_mode`, of the step takes its place. Momentum goes the other way.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | list[float],
        max_lr: float | list[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.8,
        max_momentum: float | list[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(f"CyclicLR: `mode` is 'triangular', 'triangular2' or 'exp_range', not {mode!r}")
        self._find_momentum(cycle_momentum)
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self._scale_fn_custom = mode, gamma, scale_fn
        self.scale_mode = scale_mode if scale_fn else "iterations" if mode == "exp_range" else "cycle"
        self.max_lrs = self._for_each_group("max_lr", max_lr)
        self.base_momentums = self._for_each_group("base_momentum", base_momentum)
        self.max_momentums = self._for_each_group("max_momentum", max_momentum)
        self._lowest_rates = self._for_each_group("base_lr", base_lr)
        if last_epoch == -1:
            self._set_rates(self._lowest_rates)
            for group, low, high in zip(optimizer.param_groups, self.base_momentums, self.max_momentums):
                group.update({"base_momentum": low, "max_momentum": high} if cycle_momentum else {})
        super().__init__(optimizer, last_epoch)

    def scale_fn(self, x: float) -> float:
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return self.gamma**x if self.mode == "exp_range" else 0.5 ** (x - 1) if self.mode == "triangular2" else 1

    def get_lr(self) -> list[float]:
        finished, steps = divmod(self.last_epoch, self.total_size)
        place, peak = steps / self.total_size, self.step_ratio
        height = place / peak if place < peak else (1 - place) / (1 - peak)
        height *= self.scale_fn(int(finished) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        groups = self.optimizer.param_groups if self.cycle_momentum else ()
        for group, low, high in zip(groups, self.base_momentums, self.max_momentums):
            self._set_momentum(group, high - (high - low) * height)
        return [low + (high - low) * height for low, high in zip(self._lowest_rates, self.max_lrs)]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_scale_fn_custom": _state_of(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"_scale_fn_custom": self._scale_fn_custom})
        if attributes := state_dict["_scale_fn_custom"]:
            vars(self._scale_fn_custom).update(attributes)


class OneCycleLR(_WithMomentum):
    """Raises the rates to `max_lr` and then lowers them, with momentum going the other way. Step it at every batch."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | list[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.85,
        max_momentum: float | list[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        counts: list[Any] = [epochs, steps_per_epoch] if total_steps is None else [total_steps]
        if not all(isinstance(count, int) and count > 0 for count in counts):
            raise ValueError(
                "OneCycleLR: needs `total_steps`, or `epochs` and `steps_per_epoch`, as positive integers, "
                f"but got {total_steps}, {epochs} and {steps_per_epoch}"
            )
        if not 0 <= pct_start <= 1:
            raise ValueError(f"OneCycleLR: `pct_start` must be in [0, 1], but is {pct_start}")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"OneCycleLR: `anneal_strategy` is 'cos' or 'linear', not {anneal_strategy!r}")
        self._find_momentum(cycle_momentum)
        self.total_steps = math.prod(counts)
        self._anneal_func_type = anneal_strategy

        # The turning points: a step, and the keys under which each group has its rate and its momentum there.
        rise = pct_start * self.total_steps - 1
        points = [(0.0, "initial_lr", "max_momentum"), (rise, "max_lr", "base_momentum")]
        if three_phase:
            points.append((2 * rise, "initial_lr", "max_momentum"))
        self._turning_points = [*points, (self.total_steps - 1, "min_lr", "max_momentum")]

        peaks = self._for_each_group("max_lr", max_lr)
        lows = self._for_each_group("base_momentum", base_momentum)
        highs = self._for_each_group("max_momentum", max_momentum)
        if last_epoch == -1:
            for group, peak, low, high in zip(optimizer.param_groups, peaks, lows, highs):
                group.update(initial_lr=peak / div_factor, max_lr=peak, min_lr=peak / div_factor / final_div_factor)
                if cycle_momentum:
                    group.update(max_momentum=high, base_momentum=low)
        super().__init__(optimizer, last_epoch)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = dict(state_dict)
        if phases := state.pop("_schedule_phases", None):  # PyTorch's form of the turning points
            ends = [(phase["end_step"], phase["end_lr"], phase["end_momentum"]) for phase in phases]
            state["_turning_points"] = [self._turning_points[0], *ends]
        super().load_state_dict(state)

    def get_lr(self) -> list[float]:
        step, points = self.last_epoch, self._turning_points
        if step > self.total_steps:
            raise ValueError(f"OneCycleLR: tried to step {step} times, but the cycle has {self.total_steps} steps")
        phase = next((i for i in range(1, len(points)) if step <= points[i][0]), len(points) - 1)
        (start, start_lr, start_momentum), (end, end_lr, end_momentum) = points[phase - 1 : phase + 1]
        progress = (step - start) / (end - start) if end != start else 1
        remaining = _half_cosine(progress) if self._anneal_func_type == "cos" else 1 - progress
        groups = self.optimizer.param_groups
        for group in groups if self.cycle_momentum else ():
            momentum = group[end_momentum] + (group[start_momentum] - group[end_momentum]) * remaining
            self._set_momentum(group, momentum)
        return [group[end_lr] + (group[start_lr] - group[end_lr]) * remaining for group in groups]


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

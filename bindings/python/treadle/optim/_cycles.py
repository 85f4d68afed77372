"""The schedules whose rates fall and rise again."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from treadle.optim._schedule import LRScheduler, _half_cosine, _state_of
from treadle.optim.optimizer import Optimizer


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

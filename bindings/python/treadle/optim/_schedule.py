"""What all schedules of learning rates share."""

from __future__ import annotations

import math
import types
from collections.abc import Iterable
from typing import Any

from treadle.optim.optimizer import Optimizer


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


def _snapshot(rate: Any) -> Any:
    """A rate that is a tensor changes in place, so its value is taken."""
    return float(rate) if hasattr(rate, "fill_") else rate


def _half_cosine(progress: float) -> float:
    """Falls from 1 to 0 as `progress` goes from 0 to 1."""
    return (1 + math.cos(math.pi * progress)) / 2


def _state_of(function: Any) -> dict[str, Any] | None:
    """Functions are not saved, but the attributes of callable objects are."""
    stateless = (types.NoneType, types.FunctionType, types.MethodType, types.BuiltinFunctionType)
    return None if isinstance(function, stateless) else dict(getattr(function, "__dict__", {}))

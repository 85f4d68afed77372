"""Mixed precision: products in 16 bits, and a scaled loss that keeps small gradients from vanishing."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import treadle
from treadle import _C
from treadle._C import Tensor
from treadle._settings import OWN_DEVICE_TYPES

if TYPE_CHECKING:
    from treadle.optim import Optimizer

__all__ = ["GradScaler", "autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]


class _Scopes(threading.local):
    """The settings to go back to, the innermost last."""

    def __init__(self) -> None:
        self.outer_dtypes: list[_C.dtype | None] = []


_scopes = _Scopes()


def _is_present(device_type: str, name: str) -> bool:
    present = device_type in OWN_DEVICE_TYPES and _C.device_count(device_type) > 0
    if not present:
        warnings.warn(f"{name} is off, since there is no {device_type} device", stacklevel=3)
    return present


class autocast:
    """Within it, matrix products and convolutions run in `dtype`, and ops that need the range run in float32.

    It is a context manager and a decorator, and holds for one thread. `cache_enabled` changes nothing.
    """

    def __init__(
        self, device_type: str, dtype: _C.dtype | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast: `device_type` must be a string such as 'cuda', not {device_type!r}")
        self.device = treadle.device(device_type).type
        self.fast_dtype = dtype or treadle.get_autocast_dtype(self.device)
        self._enabled = bool(enabled) and _is_present(self.device, "autocast")
        if self._enabled and self.fast_dtype not in (treadle.float16, treadle.bfloat16):
            if self.fast_dtype != treadle.float32:
                warnings.warn(f"autocast is off, since it works in float16 or bfloat16, not {dtype}", stacklevel=2)
            self._enabled = False

    def __enter__(self) -> autocast:
        if self.device in OWN_DEVICE_TYPES:
            _scopes.outer_dtypes.append(_C.autocast_dtype(self.device))
            _C.set_autocast_dtype(self.device, self.fast_dtype if self._enabled else None)
        return self

    def __exit__(self, *exception: object) -> None:
        if self.device in OWN_DEVICE_TYPES:
            _C.set_autocast_dtype(self.device, _scopes.outer_dtypes.pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def under_autocast(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        return under_autocast


def is_autocast_available(device_type: str) -> bool:
    return treadle.device(device_type).type != "meta"


def _cast(value: Any, device_type: str, dtype: _C.dtype) -> Any:
    """`value` with its floating tensors on that type of device in `dtype`, unless they are float64."""
    if isinstance(value, Tensor):
        is_eligible = value.is_floating_point() and value.dtype != treadle.float64
        return value.to(dtype) if is_eligible and value.device.type == device_type else value
    if isinstance(value, dict):
        return {key: _cast(item, device_type, dtype) for key, item in value.items()}
    return type(value)(_cast(item, device_type, dtype) for item in value) if type(value) in (list, tuple) else value


def custom_fwd(fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: _C.dtype | None = None) -> Any:
    """Decorates the `forward` of a `Function`. With `cast_inputs`, under autocast it runs without, in that dtype."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        is_on = treadle.is_autocast_enabled(device_type)
        ctx._autocast = autocast(device_type, treadle.get_autocast_dtype(device_type), is_on and cast_inputs is None)
        if is_on and cast_inputs is not None:
            args, kwargs = _cast((args, kwargs), device_type, cast_inputs)
        with ctx._autocast:
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorates the `backward` of a `Function`, which then runs under the autocast that its `custom_fwd` ran under."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *gradients: Any) -> Any:
        with ctx._autocast:
            return bwd(ctx, *gradients)

    return backward


class GradScaler:
    """Scales a loss up for the backward pass, and skips the steps whose gradients overflowed.

        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    An overflow multiplies the scale by `backoff_factor`, and `growth_interval` steps without one by `growth_factor`.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        self._enabled = bool(enabled) and _is_present(treadle.device(device).type, "GradScaler")
        if self._enabled and not backoff_factor < 1 < growth_factor:
            raise ValueError(
                "GradScaler: `growth_factor` must be above 1 and `backoff_factor` below it, "
                f"but they are {growth_factor} and {backoff_factor}"
            )
        self._scale, self._good_steps = float(init_scale), 0
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        # Since the last `update`, by the id of the optimizer.
        self._finite: dict[int, Tensor] = {}
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each of several, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            # A scale of 65,536 is itself beyond float16.
            return (outputs.float() if outputs.dtype == treadle.float16 else outputs) * self._scale
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if isinstance(outputs, list | tuple) else scaled

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divides the gradients by the scale ahead of `step`, so that they can be clipped or looked at."""
        if not self._enabled:
            return
        if id(optimizer) in self._finite:
            raise RuntimeError("GradScaler: this optimizer's gradients were already unscaled since the last update()")
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        self._finite[id(optimizer)] = _C.private.unscale_grad_(parameters, self._scale)

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Unscales the gradients, and calls `optimizer.step` if all of them are finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs:
            raise RuntimeError("GradScaler: step() cannot scale the loss of a closure")
        if id(optimizer) in self._stepped:
            raise RuntimeError("GradScaler: step() was already called for this optimizer since the last update()")
        if id(optimizer) not in self._finite:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        return optimizer.step(*args, **kwargs) if self._finite[id(optimizer)] else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Adapts the scale, once every optimizer has stepped."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = float(new_scale)
        elif not self._finite:
            raise RuntimeError("GradScaler: update() must follow step() or unscale_()")
        elif not all(self._finite.values()):
            self._scale, self._good_steps = self._scale * self._backoff_factor, 0
        elif self._good_steps + 1 < self._growth_interval:
            self._good_steps += 1
        else:
            self._good_steps = 0
            if self._scale * self._growth_factor <= treadle.finfo(treadle.float32).max:
                self._scale *= self._growth_factor
        self._finite.clear()
        self._stepped.clear()

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._scale if self._enabled else 1.0

    def state_dict(self) -> dict[str, Any]:
        """The scale and its settings; empty if the scaler is off."""
        return {key: getattr(self, attribute) for key, attribute in _SAVED.items()} if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("GradScaler: the state is empty, as that of a scaler that was off is")
        vars(self).update({attribute: state_dict[key] for key, attribute in _SAVED.items()})


_SAVED = {
    "scale": "_scale",
    "growth_factor": "_growth_factor",
    "backoff_factor": "_backoff_factor",
    "growth_interval": "_growth_interval",
    "_growth_tracker": "_good_steps",
}

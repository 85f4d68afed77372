"""The optimizers' arguments. Their mathematics, and the loop over the parameters, are in C++."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import treadle
from treadle import _C
from treadle._C import Tensor
from treadle.optim.optimizer import Optimizer, ParamsT, _parameters_of


class _Elementwise(Optimizer):
    """`foreach`, `fused` and `capturable` ask for speed that every update has already, and change nothing."""

    _rule: ClassVar[Any]

    def __init__(self, params: ParamsT, **defaults: Any) -> None:
        if defaults.get("differentiable"):
            raise NotImplementedError(f"{type(self).__name__}: `differentiable` is not supported")
        for name, value in defaults.items():
            if (value is None or isinstance(value, str)) and name not in ("adjust_lr_fn", "foreach", "fused"):
                raise TypeError(f"{type(self).__name__}: `{name}` cannot be the {type(value).__name__} {value!r}")
        self._rule.check(defaults)
        super().__init__(params, defaults)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with treadle.enable_grad():
                loss = closure()
        self._rule.step(self.param_groups, self.state)
        return loss


class SGD(_Elementwise):
    """Stochastic gradient descent, with plain or Nesterov momentum if asked."""

    _rule = _C.optim.SGD

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(**_arguments(locals()))


class Adam(_Elementwise):
    """Steps along the running mean of the gradient, divided by its running root mean square."""

    _rule = _C.optim.Adam

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly."""

    _rule = _C.optim.AdamW

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(**_arguments(locals()), decoupled_weight_decay=True)


class SparseAdam(_Elementwise):
    """Adam for sparse gradients. The rows that one does not name keep their values and their averages."""

    _rule = _C.optim.SparseAdam

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))


class RMSprop(_Elementwise):
    """Divides the gradient by its running root mean square, or if `centered` by its running deviation."""

    _rule = _C.optim.RMSprop

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))


class Adagrad(_Elementwise):
    """Divides the gradient by the root of the sum of all its squares so far."""

    _rule = _C.optim.Adagrad

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(**_arguments(locals()))


class Adadelta(_Elementwise):
    """Scales the gradient by the ratio of the sizes of recent moves and recent gradients."""

    _rule = _C.optim.Adadelta

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))


class Adamax(_Elementwise):
    """Adam with the recent peak of the gradient in place of its root mean square."""

    _rule = _C.optim.Adamax

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))


class NAdam(_Elementwise):
    """Adam with Nesterov's momentum."""

    _rule = _C.optim.NAdam

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))


class RAdam(_Elementwise):
    """Adam that trusts its running root mean square only as far as that has seen enough gradients."""

    _rule = _C.optim.RAdam

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))


class Rprop(_Elementwise):
    """Steps by the sign of the gradient, with a size for each element that grows while the sign stays."""

    _rule = _C.optim.Rprop

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))


class ASGD(_Elementwise):
    """Gradient descent that keeps the mean of the parameters since the step `t0`, as the state "ax"."""

    _rule = _C.optim.ASGD

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))


class Adafactor(_Elementwise):
    """Steps in proportion to each parameter's size, and keeps a matrix's mean squares by rows and columns alone."""

    _rule = _C.optim.Adafactor

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(**_arguments(locals()))


class Muon(_Elementwise):
    """Steps along the momentum of each matrix, made nearly orthogonal."""

    _rule = _C.optim.Muon

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        if adjust_lr_fn not in (None, "original", "match_rms_adamw"):
            raise ValueError(f"Muon: `adjust_lr_fn` is 'original' or 'match_rms_adamw', not {adjust_lr_fn!r}")
        super().__init__(**_arguments(locals()))
        for parameter in _parameters_of(self):
            if parameter.dim() != 2:
                raise ValueError(f"Muon: takes only matrices, but a parameter is {list(parameter.shape)}")


class LBFGS(Optimizer):
    """Limited-memory BFGS over one group of parameters. `step` needs a closure, and calls it several times."""

    def __init__(
        self,
        params: ParamsT,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if max_eval is None:
            max_eval = max_iter * 5 // 4
        defaults = _arguments(locals())
        super().__init__(defaults.pop("params"), defaults)
        _C.optim.LBFGS.check(self._group())

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Runs up to `max_iter` iterations, and returns what the closure returned first."""
        if closure is None:
            raise TypeError("LBFGS: step() needs a closure that computes the loss and its gradients")
        group = self._group()
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError(f"LBFGS: `line_search_fn` is 'strong_wolfe' or None, not {group['line_search_fn']!r}")
        first: list[Any] = []

        def evaluate() -> Tensor:
            loss = closure()
            if not first:
                first.append(loss)
            if loss is None:
                raise TypeError("LBFGS: the closure must return the loss")
            return loss if isinstance(loss, Tensor) else treadle.tensor(loss, dtype=treadle.float64, device="cpu")

        _C.optim.LBFGS.step(group, self.state[group["params"][0]], evaluate)
        return first[0]

    def _group(self) -> dict[str, Any]:
        if len(self.param_groups) != 1:
            raise ValueError(f"LBFGS: takes one group of parameters, but got {len(self.param_groups)}")
        return self.param_groups[0]


def _arguments(scope: dict[str, Any]) -> dict[str, Any]:
    """A constructor's arguments, from its `locals()`."""
    return {name: value for name, value in scope.items() if name not in ("self", "__class__")}

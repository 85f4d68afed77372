"""Checks derivatives against finite differences."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import treadle
from treadle import Tensor

__all__ = ["GradcheckError", "gradcheck"]


class GradcheckError(RuntimeError):
    """A derivative disagrees with finite differences."""


def gradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Whether the Jacobian of `func(*inputs)` from autograd matches central differences of step `eps`.

    It is taken with respect to the inputs that require a gradient, which should be float64 or complex128. Two backward
    passes must agree within `nondet_tol`. The check is always the full one, whatever `fast_mode` says. Autograd itself
    gives a gradient its input's dtype and never sends only undefined gradients to a derivative, so that
    `check_grad_dtypes` and `check_undefined_grad` always hold.
    """
    unsupported = {
        "check_batched_grad": check_batched_grad,
        "check_batched_forward_grad": check_batched_forward_grad,
        "check_forward_ad": check_forward_ad,
        "check_backward_ad=False": not check_backward_ad,
        "masked": masked,
    }
    for name, asked in unsupported.items():
        if asked:
            raise NotImplementedError(f"gradcheck: `{name}` is not supported")
    arguments = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    variables = {i: x for i, x in enumerate(arguments) if isinstance(x, Tensor) and x.requires_grad}
    if not variables:
        raise ValueError("gradcheck: no input has requires_grad=True")

    def outputs() -> Tensor:
        results = func(*arguments)
        return _real_vector(results if isinstance(results, tuple | list) else [results])

    for position, x in variables.items():
        if x.dtype not in (treadle.float64, treadle.complex128):
            warnings.warn(f"gradcheck: input {position} is {x.dtype}, too coarse for finite differences", stacklevel=2)
        numerical = _numerical_jacobian(outputs, x, eps)
        y = outputs()
        analytical, again = _analytical_jacobian(y, x), _analytical_jacobian(y, x)
        if not treadle.allclose(analytical, numerical, rtol, atol):
            problem = f"Jacobian mismatch for input {position}:\nnumerical: {numerical}\nanalytical: {analytical}"
        elif not treadle.allclose(analytical, again, 0, nondet_tol):
            problem = f"two backward passes gave different gradients for input {position}"
        else:
            continue
        if raise_exception:
            raise GradcheckError(f"gradcheck: {problem}")
        return False
    return True


def _real_vector(items: Sequence[Any]) -> Tensor:
    """The elements of the floating and complex tensors in one new row, a complex tensor's real parts first."""
    parts: list[Tensor] = []
    for item in items:
        if isinstance(item, Tensor) and item.is_complex():
            parts += [item.real, item.imag]
        elif isinstance(item, Tensor) and item.is_floating_point():
            parts.append(item)
    return treadle.cat([part.reshape(-1).to("cpu", treadle.float64) for part in parts] or [_matrix([], 0).reshape(0)])


def _matrix(rows: list[Tensor], width: int) -> Tensor:
    return treadle.stack(rows) if rows else treadle.zeros(0, width, dtype=treadle.float64, device="cpu")


def _numerical_jacobian(outputs: Callable[[], Tensor], x: Tensor, eps: float) -> Tensor:
    """Nudges `x` in place, since the function may reach it by other ways than its arguments."""
    data, columns = x.data, []
    for step in (eps, eps * 1j) if x.is_complex() else (eps,):
        for index in itertools.product(*map(range, x.shape)):
            original = data[index].clone()
            try:
                data[index] = original + step
                above = outputs().detach()
                data[index] = original - step
                columns.append((above - outputs().detach()) / (2 * eps))
            finally:
                data[index] = original
    return _matrix(columns, len(outputs())).t()


def _analytical_jacobian(y: Tensor, x: Tensor) -> Tensor:
    rows = []
    for element in y.unbind():
        gradient = None
        if element.requires_grad:
            (gradient,) = treadle.autograd.grad(element, x, retain_graph=True, allow_unused=True)
        rows.append(_real_vector([treadle.zeros_like(x) if gradient is None else gradient]))
    return _matrix(rows, len(_real_vector([x])))

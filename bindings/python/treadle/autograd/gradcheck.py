"""Checks derivatives against finite differences."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import treadle
from treadle import Tensor

__all__ = ["GradcheckError", "gradcheck", "gradgradcheck"]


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
    if masked:
        raise NotImplementedError("gradcheck: `masked` is not supported")
    arguments = _as_tuple(inputs)
    variables = {i: x for i, x in enumerate(arguments) if isinstance(x, Tensor) and x.requires_grad}
    if not variables:
        raise ValueError("gradcheck: no input has requires_grad=True")

    def outputs() -> Tensor:
        return _real_vector(_as_tuple(func(*arguments)))

    for position, x in variables.items():
        if x.dtype not in (treadle.float64, treadle.complex128):
            warnings.warn(f"gradcheck: input {position} is {x.dtype}, too coarse for finite differences", stacklevel=2)
        numerical = _numerical_jacobian(outputs, x, eps)
        y = outputs()
        found = {}
        if check_backward_ad:
            found["analytical"] = _analytical_jacobian(y, x)
        if check_batched_grad:
            found["batched"] = _batched_jacobian(y, x)
        if check_forward_ad:
            found["forward mode"] = _forward_jacobian(func, arguments, position, check_batched_forward_grad, len(y))
        problems = [
            f"Jacobian mismatch for input {position}:\nnumerical: {numerical}\n{how}: {jacobian}"
            for how, jacobian in found.items()
            if not treadle.allclose(jacobian, numerical, rtol, atol)
        ]
        if check_backward_ad and not treadle.allclose(found["analytical"], _analytical_jacobian(y, x), 0, nondet_tol):
            problems.append(f"two backward passes gave different gradients for input {position}")
        if problems and raise_exception:
            raise GradcheckError(f"gradcheck: {problems[0]}")
        if problems:
            return False
    return True


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    grad_outputs: Tensor | Sequence[Tensor] | None = None,
    *,
    gen_non_contig_grad_outputs: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    **options: Any,
) -> bool:
    """`gradcheck` of the gradient of `func`, by `inputs` and by `grad_outputs`, which are random unless given."""
    arguments = _as_tuple(inputs)

    def outputs(given: Sequence[Any]) -> list[Tensor]:
        return [y for y in _as_tuple(func(*given)) if isinstance(y, Tensor) and y.requires_grad]

    def random_like(y: Tensor) -> Tensor:
        pairs = treadle.randn(*y.shape, 2, dtype=y.dtype, device=y.device)[..., 0]
        return (pairs if gen_non_contig_grad_outputs else pairs.contiguous()).requires_grad_()

    def gradients(*both: Any) -> tuple[Tensor, ...]:
        given, weights = both[: len(arguments)], both[len(arguments) :]
        variables = [x for x in given if isinstance(x, Tensor) and x.requires_grad]
        return treadle.autograd.grad(outputs(given), variables, weights, create_graph=True, materialize_grads=True)

    weights = tuple(map(random_like, outputs(arguments))) if grad_outputs is None else _as_tuple(grad_outputs)
    return gradcheck(
        gradients,
        arguments + weights,
        check_forward_ad=check_fwd_over_rev,
        check_backward_ad=check_rev_over_rev,
        **options,
    )


def _as_tuple(items: Any) -> tuple[Any, ...]:
    return tuple(items) if isinstance(items, tuple | list) else (items,)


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


def _batched_jacobian(y: Tensor, x: Tensor) -> Tensor:
    basis = treadle.eye(len(y), dtype=y.dtype, device=y.device)
    (rows,) = treadle.autograd.grad(y, x, basis, retain_graph=True, is_grads_batched=True, materialize_grads=True)
    return _matrix([_real_vector([row]) for row in rows], len(_real_vector([x])))


def _forward_jacobian(
    func: Callable[..., Any], arguments: tuple[Any, ...], position: int, is_batched: bool, height: int
) -> Tensor:
    x = arguments[position]

    def column(direction: Tensor) -> Tensor:
        def of_one(dual: Tensor) -> Tensor:
            return _real_vector(_as_tuple(func(*(dual if given is x else given for given in arguments))))

        return treadle.func.jvp(of_one, (x,), (direction,))[1]

    basis = treadle.eye(x.numel(), dtype=x.dtype, device=x.device).view(x.numel(), *x.shape)
    basis = treadle.cat([basis, basis * 1j]) if x.is_complex() else basis
    return _matrix(list(treadle.vmap(column)(basis) if is_batched else map(column, basis)), height).t()

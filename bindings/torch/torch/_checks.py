"""Assertions that PyTorch's compilers can read, and small private functions of tensors, all at the top of `torch`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import treadle
from treadle import Tensor

_Message = Callable[[], Any] | None


def _check_with(error_type: type[Exception], cond: Any, message: _Message) -> None:
    if not cond:
        raise error_type(str(message()) if message else "a condition that was checked is false")


def _check(cond: Any, message: _Message = None) -> None:
    _check_with(RuntimeError, cond, message)


def _check_tensor_all_with(error_type: type[Exception], cond: Tensor, message: _Message = None) -> None:
    _check_with(error_type, cond.is_meta or cond.all(), message)


def _check_tensor_all(cond: Tensor, message: _Message = None) -> None:
    _check_tensor_all_with(RuntimeError, cond, message)


def _assert(condition: Any, message: str) -> None:
    _check_with(AssertionError, condition, lambda: message)


def _assert_async(input: Tensor, assert_msg: str = "a tensor that was asserted is zero") -> None:
    _check_tensor_all(input, lambda: assert_msg)


def _shape_as_tensor(input: Tensor) -> Tensor:
    return treadle.tensor(input.shape, dtype=treadle.int64, device="cpu")


def _sample_dirichlet(input: Tensor) -> Tensor:
    return treadle.distributions.Dirichlet(input).sample()


def _softmax_backward_data(grad_output: Tensor, output: Tensor, dim: int, input_dtype: treadle.dtype) -> Tensor:
    return (output * (grad_output - (grad_output * output).sum(dim, keepdim=True))).to(input_dtype)


FUNCTIONS = {
    function.__name__: function
    for function in (
        _assert, _assert_async, _check, _check_tensor_all, _check_tensor_all_with, _check_with, _sample_dirichlet,
        _shape_as_tensor, _softmax_backward_data,
    )
}  # fmt: skip

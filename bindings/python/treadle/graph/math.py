"""Arithmetic, comparisons, reductions and products. All of it is in `treadle.graph` too."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from treadle.graph._arrays import cast, zeros_like
from treadle.graph._building import (
    Apart,
    Several,
    apply,
    as_list,
    binary,
    convert_to_tensor,
    either,
    first_element,
    unary,
)
from treadle.graph._dtypes import as_dtype, float32, float64, int64
from treadle.graph._tensors import Tensor

__all__ = [
    "abs", "acos", "add", "add_n", "argmax", "argmin", "asin", "atan", "ceil", "clip_by_global_norm", "clip_by_norm",
    "clip_by_value", "cos", "count_nonzero", "cumsum", "div", "divide", "einsum", "equal", "erf", "exp", "expm1",
    "floor", "floordiv", "floormod", "global_norm", "greater", "greater_equal", "is_finite", "is_inf", "is_nan", "less",
    "less_equal", "log", "log1p", "logical_and", "logical_not", "logical_or", "logical_xor", "matmul",
    "matrix_determinant", "matrix_inverse", "maximum", "minimum", "mod", "multiply", "negative", "norm", "not_equal",
    "pow", "realdiv", "reciprocal", "reduce_all", "reduce_any", "reduce_logsumexp", "reduce_max", "reduce_mean",
    "reduce_min", "reduce_prod", "reduce_sum", "round", "rsqrt", "sigmoid", "sign", "sin", "sqrt", "square",
    "squared_difference", "subtract", "tan", "tanh", "tensordot", "truediv",
]  # fmt: skip

negative, sign, square = unary("Neg", "-x"), unary("Sign", "-1, 0 or 1."), unary("Square", "x * x")
abs, reciprocal = unary("Abs", "|x|"), unary("Reciprocal", "1 / x")
sqrt, rsqrt = unary("Sqrt", "The square root."), unary("Rsqrt", "1 / sqrt(x)")
exp, expm1 = unary("Exp", "e ** x"), unary("Expm1", "exp(x) - 1, exact near 0.")
log, log1p = unary("Log", "The natural logarithm."), unary("Log1p", "log(1 + x), exact near 0.")
sin, cos, tan = unary("Sin", "The sine."), unary("Cos", "The cosine."), unary("Tan", "The tangent.")
asin, acos, atan = unary("Asin", "The arc sine."), unary("Acos", "The arc cosine."), unary("Atan", "The arc tangent.")
tanh, sigmoid = unary("Tanh", "The hyperbolic tangent."), unary("Sigmoid", "1 / (1 + exp(-x))")
erf = unary("Erf", "The error function.")
floor, ceil = unary("Floor", "Rounds down."), unary("Ceil", "Rounds up.")
round = unary("Round", "Rounds to the nearest, and halves to even.")
is_nan, is_inf = unary("IsNan", "Where x is NaN."), unary("IsInf", "Where x is infinite.")
is_finite = unary("IsFinite", "Where x is neither infinite nor NaN.")
logical_not = unary("LogicalNot", "not x")

add, subtract, multiply = binary("AddV2", "x + y", "Add"), binary("Sub", "x - y"), binary("Mul", "x * y")
realdiv, floordiv, pow = binary("RealDiv", "x / y, of floats."), binary("FloorDiv", "x // y"), binary("Pow", "x ** y")
mod = floormod = binary("FloorMod", "x % y")
maximum, minimum = binary("Maximum", "The larger."), binary("Minimum", "The smaller.")
equal, not_equal = binary("Equal", "x == y"), binary("NotEqual", "x != y")
less, less_equal = binary("Less", "x < y"), binary("LessEqual", "x <= y")
greater, greater_equal = binary("Greater", "x > y"), binary("GreaterEqual", "x >= y")
logical_and, logical_or = binary("LogicalAnd", "x and y"), binary("LogicalOr", "x or y")
logical_xor = binary("LogicalXor", "Either x or y.")


def _with_a_tensor(x: Any, y: Any) -> tuple[Any, Any, Any]:
    """Both, of which at least one is or holds a tensor, and its dtype."""
    if first_element([x, y]) is None:
        x = convert_to_tensor(x)
    return x, y, first_element([x, y]).dtype


def truediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """x / y. Integers give float64, or float32 if they are narrower than int32."""
    x, y, dtype = _with_a_tensor(x, y)
    if dtype.is_integer:
        with first_element([x, y]).graph.as_default():
            x, y = (cast(convert_to_tensor(each, dtype), float64 if dtype.size >= 4 else float32) for each in (x, y))
    return realdiv(x, y, name or "truediv")


divide = truediv


def div(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Python 2's x / y, which rounds integers down."""
    x, y, dtype = _with_a_tensor(x, y)
    return (floordiv if dtype.is_integer else realdiv)(x, y, name or "div")


def squared_difference(x: Any, y: Any, name: str | None = None) -> Tensor:
    name = name or "SquaredDifference"
    return square(subtract(x, y, f"{name}/sub"), name)


def add_n(inputs: Iterable[Any], name: str | None = None) -> Tensor:
    """The sum of tensors of one shape."""
    return apply("AddN", [Several(inputs)], name=name)


def cumsum(x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None) -> Tensor:
    return apply("Cumsum", [x], axis, exclusive, reverse, name=name)


def _reduction(kind: str, result: str) -> Callable[..., Tensor]:
    def reduce(
        input_tensor: Any,
        axis: Any = None,
        keepdims: bool | None = None,
        name: str | None = None,
        reduction_indices: Any = None,
        keep_dims: bool | None = None,
    ) -> Tensor:
        return apply(
            kind, [input_tensor], either(axis, reduction_indices), bool(either(keepdims, keep_dims)), name=name
        )

    reduce.__doc__ = f"{result}, along `axis` or over all axes."
    return reduce


reduce_sum, reduce_mean = _reduction("Sum", "The sum"), _reduction("Mean", "The mean")
reduce_max, reduce_min = _reduction("Max", "The maximum"), _reduction("Min", "The minimum")
reduce_all, reduce_any = _reduction("All", "Whether all are true"), _reduction("Any", "Whether any is true")
reduce_prod, reduce_logsumexp = _reduction("Prod", "The product"), _reduction("LogSumExp", "log(sum(exp(x)))")


def count_nonzero(input_tensor: Any, axis: Any = None, keepdims: Any = None, dtype: Any = int64) -> Tensor:
    return reduce_sum(cast(not_equal(input_tensor, zeros_like(input_tensor)), dtype), axis, keepdims)


def _search(kind: str, extreme: str) -> Callable[..., Tensor]:
    def search(
        input: Any, axis: Any = None, name: str | None = None, dimension: Any = None, output_type: Any = int64
    ) -> Tensor:
        return apply(kind, [input], either(axis, dimension, 0), as_dtype(output_type), name=name)

    search.__doc__ = f"Where along `axis`, by default the first, the {extreme} element is."
    return search


argmax, argmin = _search("ArgMax", "greatest"), _search("ArgMin", "least")


def matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False, *, name: str | None = None) -> Tensor:
    """The product of matrices, whose leading axes broadcast."""
    return apply("MatMul", [a, b], bool(transpose_a), bool(transpose_b), name=name)


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    """Contracts the last `axes` of `a` with the first of `b`; or, given two lists, their axes in pairs."""
    return apply("Tensordot", [a, b], *as_list(axes), name=name)


def einsum(equation: str, *inputs: Any, name: str | None = None) -> Tensor:
    """A sum of products in Einstein's notation."""
    return apply("Einsum", [Several(inputs)], equation, name=name)


matrix_inverse = unary("MatrixInverse", "The inverse of each matrix.")
matrix_determinant = unary("MatrixDeterminant", "The determinant of each matrix.")


def _select(condition: Tensor, x: Any, y: Any, name: str | None = None) -> Tensor:
    return apply("SelectV2", [Apart([condition]), x, y], name=name)


def _root(squares: Tensor, name: str | None = None) -> Tensor:
    """The square root, with the gradient 0 at 0."""
    is_zero = equal(squares, 0)
    return _select(is_zero, 0, sqrt(_select(is_zero, 1, squares)), name)


def norm(tensor: Any, ord: Any = "euclidean", axis: Any = None, keepdims: Any = None, name: str = "norm") -> Tensor:
    """The vector norm along one axis or over all, or Frobenius's over two."""
    if ord not in ("euclidean", "fro") and (isinstance(ord, str) or not ord > 0):
        raise ValueError(f"`ord` must be 'euclidean', 'fro' or a positive number, not {ord!r}")
    tensor = convert_to_tensor(tensor)
    if ord in ("euclidean", "fro") or (ord == 2 and len(as_list(axis)) == 1):
        if tensor.dtype.is_complex:
            raise NotImplementedError(f"the norm of {tensor.dtype.name} numbers is not supported")
        return _root(reduce_sum(square(tensor), axis, keepdims), name)
    if len(as_list(axis)) > 1:
        raise NotImplementedError("the only norm of matrices is Frobenius's")
    if ord == float("inf"):
        return reduce_max(abs(tensor), axis, keepdims, name)
    return pow(reduce_sum(abs(tensor) ** ord, axis, keepdims), 1 / ord, name)


def _values(t: Any) -> Tensor:
    """For the gradient of lookups, a row for each id, as `IndexedSlices` has them. Anything else is itself."""
    t = convert_to_tensor(t)
    return t.op.inputs[0] if t.op.type == "UnsortedSegmentSum" else t


def _with_values(t: Any, values: Tensor) -> Tensor:
    """`t` with others in place of its `_values`."""
    if not isinstance(t, Tensor) or t.op.type != "UnsortedSegmentSum":
        return values
    return apply("UnsortedSegmentSum", [values, Apart([t.op.inputs[1]])], t.shape.as_list()[0])


def _shrinkage(length: Tensor, limit: Any) -> Tensor:
    """The factor that brings `length` down to `limit`, which may be 0 or infinite."""
    fits = length <= limit
    return _select(fits, 1, realdiv(limit, _select(fits, 1, length)))


def clip_by_value(t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None) -> Tensor:
    """Where the bounds cross, the lower one wins."""
    name = name or "clip_by_value"
    return _with_values(t, maximum(minimum(_values(t), clip_value_max, f"{name}/Minimum"), clip_value_min, name))


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str = "clip_by_norm") -> Tensor:
    """Scales `t` down, if need be, to a Euclidean norm of `clip_norm`."""
    values = _values(t)
    return _with_values(t, multiply(values, _shrinkage(norm(values, axis=axes, keepdims=True), clip_norm), name))


def global_norm(t_list: Iterable[Any], name: str = "global_norm") -> Tensor:
    """The Euclidean norm of all the tensors together. None is skipped."""
    return _root(add_n(reduce_sum(square(_values(t))) for t in t_list if t is not None), name)


def clip_by_global_norm(t_list: Iterable[Any], clip_norm: Any, use_norm: Any = None) -> tuple[list[Any], Tensor]:
    """The tensors, scaled down together if need be, and the norm that they had. If that is infinite, all are NaN."""
    tensors = list(t_list)
    values = [None if t is None else _values(t) for t in tensors]
    dtype = next((each.dtype for each in values if each is not None), None)
    total = global_norm(values) if use_norm is None else convert_to_tensor(use_norm, dtype)
    scale = _select(is_finite(total), _shrinkage(total, clip_norm), float("nan"))
    return [None if t is None else _with_values(t, multiply(each, scale)) for t, each in zip(tensors, values)], total

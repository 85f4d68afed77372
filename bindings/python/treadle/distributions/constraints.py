"""The sets that parameters and values must lie in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import treadle
from treadle import Tensor

__all__ = [
    "Constraint",
    "boolean",
    "cat",
    "corr_cholesky",
    "dependent",
    "dependent_property",
    "greater_than",
    "greater_than_eq",
    "half_open_interval",
    "independent",
    "integer_interval",
    "interval",
    "is_dependent",
    "less_than",
    "lower_cholesky",
    "lower_triangular",
    "multinomial",
    "nonnegative",
    "nonnegative_integer",
    "one_hot",
    "positive",
    "positive_definite",
    "positive_integer",
    "positive_semidefinite",
    "real",
    "real_vector",
    "simplex",
    "square",
    "stack",
    "symmetric",
    "unit_interval",
]

#: How far a sum may be from 1, or a matrix from its transpose.
_SLACK = 1e-6


class Constraint:
    """A set of events, each of which has `event_dim` dimensions."""

    is_discrete = False
    event_dim = 0
    #: What ends the sentence "It must be ...". It may name the attributes in braces.
    _rule = ""

    def check(self, value: Tensor) -> Tensor:
        """For each event of `value`, whether it is in the set."""
        raise NotImplementedError(f"{type(self).__name__} defines no check()")

    def _described(self) -> str:
        return self._rule.format_map(vars(self)) or f"within {self!r}"

    def __repr__(self) -> str:
        bounds = ", ".join(f"{name}={value}" for name, value in vars(self).items() if name.endswith("_bound"))
        return f"{type(self).__name__.lstrip('_')}({bounds})"


class _Dependent(Constraint):
    """Stands for a set that depends on a distribution's parameters. Calling it says what is known all the same."""

    def __init__(self, *, is_discrete: Any = NotImplemented, event_dim: Any = NotImplemented) -> None:
        self._known = {"is_discrete": is_discrete, "event_dim": event_dim}

    def _fact(self, name: str) -> Any:
        if self._known[name] is NotImplemented:
            raise NotImplementedError(f"the `{name}` of a dependent constraint is not known")
        return self._known[name]

    is_discrete = property(lambda self: self._fact("is_discrete"))
    event_dim = property(lambda self: self._fact("event_dim"))

    def __call__(self, **facts: Any) -> Any:
        return _Dependent(**self._known | facts)

    def check(self, value: Tensor) -> Tensor:
        raise ValueError("a dependent constraint cannot be checked")


class _DependentProperty(property, _Dependent):
    """A property that, on the class, is a dependent constraint."""

    def __init__(self, fn: Callable[[Any], Constraint] | None = None, **facts: Any) -> None:
        property.__init__(self, fn)
        _Dependent.__init__(self, **facts)

    def __call__(self, fn: Callable[[Any], Constraint]) -> Any:  # type: ignore[override]
        return _DependentProperty(fn, **self._known)


def is_dependent(constraint: Constraint) -> bool:
    return isinstance(constraint, _Dependent)


class _IndependentConstraint(Constraint):
    """Takes the last dimensions of a batch of events as one event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims

    is_discrete = property(lambda self: self.base_constraint.is_discrete)
    event_dim = property(lambda self: self.base_constraint.event_dim + self.reinterpreted_batch_ndims)

    def check(self, value: Tensor) -> Tensor:
        holds, count = self.base_constraint.check(value), self.reinterpreted_batch_ndims
        if holds.dim() < count:
            raise ValueError(f"an event has {self.event_dim} dimensions, but the value is {list(value.shape)}")
        return holds.flatten(-count).all(-1) if count else holds

    def _described(self) -> str:
        return self.base_constraint._described()

    def __repr__(self) -> str:
        return f"IndependentConstraint({self.base_constraint!r}, {self.reinterpreted_batch_ndims})"


class _Real(Constraint):
    _rule = "a number"

    def check(self, value: Tensor) -> Tensor:
        return ~value.isnan()


class _Boolean(Constraint):
    is_discrete, _rule = True, "0 or 1"

    def check(self, value: Tensor) -> Tensor:
        return (value == 0) | (value == 1)


class _Below(Constraint):
    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound


class _Above(Constraint):
    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound


class _Between(Constraint):
    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound


class _LessThan(_Below):
    _rule = "below {upper_bound}"

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class _GreaterThan(_Above):
    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound

    def _described(self) -> str:
        return "positive" if self is positive else f"above {self.lower_bound}"


class _GreaterThanEq(_Above):
    _rule = "at least {lower_bound}"

    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class _IntegerGreaterThan(_Above):
    is_discrete, _rule = True, "an integer of at least {lower_bound}"

    def check(self, value: Tensor) -> Tensor:
        return (value % 1 == 0) & (value >= self.lower_bound)


class _Interval(_Between):
    _rule = "between {lower_bound} and {upper_bound}"

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)

    def _described(self) -> str:
        return "between 0 and 1" if self is unit_interval else super()._described()


class _HalfOpenInterval(_Between):
    _rule = "at least {lower_bound} and below {upper_bound}"

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


class _IntegerInterval(_Between):
    is_discrete, _rule = True, "an integer from {lower_bound} to {upper_bound}"

    def check(self, value: Tensor) -> Tensor:
        return (value % 1 == 0) & (value >= self.lower_bound) & (value <= self.upper_bound)


class _Simplex(Constraint):
    event_dim, _rule = 1, "not negative, with a sum of 1"

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < max(_SLACK, _rounding_of(value)))


def _rounding_of(value: Tensor) -> float:
    return 2 * treadle.finfo(value.dtype).eps if value.is_floating_point() else 0


class _OneHot(Constraint):
    is_discrete, event_dim, _rule = True, 1, "zeros and a single 1"

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & (value.sum(-1) == 1)


class _Multinomial(_Below):
    is_discrete, event_dim, _rule = True, 1, "counts whose sum is at most {upper_bound}"

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _Square(Constraint):
    event_dim, _rule = 2, "square"

    def check(self, value: Tensor) -> Tensor:
        return value.new_full(value.shape[:-2], value.shape[-2] == value.shape[-1], dtype=treadle.bool)


class _LowerTriangular(Constraint):
    event_dim, _rule = 2, "lower triangular"

    def check(self, value: Tensor) -> Tensor:
        return (value.tril() == value).flatten(-2).all(-1)


class _LowerCholesky(Constraint):
    event_dim, _rule = 2, "lower triangular, with a positive diagonal"

    def check(self, value: Tensor) -> Tensor:
        return lower_triangular.check(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _CorrCholesky(Constraint):
    event_dim, _rule = 2, "lower triangular, with a positive diagonal and rows of length 1"

    def check(self, value: Tensor) -> Tensor:
        errors = (value.detach().norm(dim=-1) - 1).abs()
        return lower_cholesky.check(value) & (errors <= 5 * _rounding_of(value) * value.shape[-1]).all(-1)


class _Symmetric(_Square):
    _rule = "symmetric"

    def check(self, value: Tensor) -> Tensor:
        if value.shape[-2] != value.shape[-1]:
            return super().check(value)
        is_symmetric = value.isclose(value.mT, atol=_SLACK).flatten(-2).all(-1)
        return self._among_symmetric(value.detach()) if is_symmetric.all() else is_symmetric

    def _among_symmetric(self, value: Tensor) -> Tensor:
        return super().check(value)


class _PositiveSemidefinite(_Symmetric):
    _rule = "symmetric and positive semidefinite"

    def _among_symmetric(self, value: Tensor) -> Tensor:
        return (treadle.linalg.eigvalsh(value) >= 0).all(-1)


class _PositiveDefinite(_Symmetric):
    _rule = "symmetric and positive definite"

    def _among_symmetric(self, value: Tensor) -> Tensor:
        return treadle.linalg.cholesky_ex(value).info == 0


class _Cat(Constraint):
    """One constraint for each of the parts along `dim` that have the `lengths`."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.lengths = [1] * len(self.cseq) if lengths is None else list(lengths)
        self.is_discrete = any(part.is_discrete for part in self.cseq)
        self.event_dim = max(part.event_dim for part in self.cseq)

    def check(self, value: Tensor) -> Tensor:
        parts = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return treadle.cat([constraint.check(part) for constraint, part in parts], self.dim)


class _Stack(Constraint):
    """One constraint for each index of `dim`."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim = list(cseq), dim
        self.is_discrete = any(part.is_discrete for part in self.cseq)
        self.event_dim = max(part.event_dim for part in self.cseq)
        self.event_dim += self.event_dim + dim < 0

    def check(self, value: Tensor) -> Tensor:
        parts = zip(self.cseq, value.unbind(self.dim), strict=True)
        return treadle.stack([constraint.check(part) for constraint, part in parts], self.dim)


dependent = _Dependent()
dependent_property: Any = _DependentProperty
independent, cat, stack, multinomial = _IndependentConstraint, _Cat, _Stack, _Multinomial
greater_than, greater_than_eq, less_than = _GreaterThan, _GreaterThanEq, _LessThan
interval, half_open_interval, integer_interval = _Interval, _HalfOpenInterval, _IntegerInterval

real = _Real()
real_vector = independent(real, 1)
positive = _GreaterThan(0.0)
nonnegative = _GreaterThanEq(0.0)
unit_interval = _Interval(0.0, 1.0)
boolean = _Boolean()
nonnegative_integer = _IntegerGreaterThan(0)
positive_integer = _IntegerGreaterThan(1)
simplex = _Simplex()
one_hot = _OneHot()
square = _Square()
symmetric = _Symmetric()
lower_triangular = _LowerTriangular()
lower_cholesky = _LowerCholesky()
corr_cholesky = _CorrCholesky()
positive_semidefinite = _PositiveSemidefinite()
positive_definite = _PositiveDefinite()

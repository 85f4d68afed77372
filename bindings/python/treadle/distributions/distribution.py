"""What all distributions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import treadle
from treadle import Size, Tensor
from treadle.distributions import constraints
from treadle.distributions.utils import lazy_property

__all__ = ["Distribution"]


class Distribution:
    """A batch of distributions over values of shape `event_shape`.

    Unless `validate_args` is False, bad parameters and values outside the support raise `ValueError`. Each such check
    reads a value, and so runs pending work.
    """

    #: Whether `rsample` exists.
    has_rsample = False
    #: Whether `enumerate_support` does.
    has_enumerate_support = False
    #: The set that each parameter must lie in. One that is an attribute has the batch's dimensions first.
    arg_constraints: Any = {}
    #: The set that the values lie in.
    support: Any = None
    _validate_args = __debug__

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape = Size(batch_shape)
        self._event_shape = Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self.arg_constraints.items() if self._validate_args else ():
            is_derived = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
            if not (is_derived or constraints.is_dependent(constraint)):
                self._require_within(name, getattr(self, name), constraint)

    @property
    def batch_shape(self) -> Size:
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        return self._event_shape

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        """The same distributions, broadcast to a larger batch without a copy."""
        if _instance is None and not type(self).__init__.__module__.startswith(__package__):
            raise self._lacks("expand")
        twin = object.__new__(type(self)) if _instance is None else _instance
        for name, value in vars(self).items():
            if isinstance(value, Distribution):
                value = value.expand((*batch_shape, *value.batch_shape[len(self.batch_shape) :]))
            elif isinstance(value, Tensor) and name in self.arg_constraints:
                value = value.expand((*batch_shape, *value.shape[len(self.batch_shape) :]))
            vars(twin).setdefault(name, value)
        twin._batch_shape = Size(batch_shape)
        return twin

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        """The object for the `expand` of a subclass `cls` to fill."""
        if _instance is None and type(self).__init__ is not cls.__init__:  # type: ignore[misc]
            raise self._lacks("expand")
        return object.__new__(type(self)) if _instance is None else _instance

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        if value not in (True, False):
            raise ValueError(f"set_default_validate_args: expected True or False, but got {value!r}")
        Distribution._validate_args = value

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return self.variance.sqrt()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws of shape `sample_shape + batch_shape + event_shape`, outside the autograd graph."""
        with treadle.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws that are differentiable by the parameters."""
        raise self._lacks("rsample")

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density or probability of `value`."""
        raise self._lacks("log_prob")

    def entropy(self) -> Tensor:
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw of at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """All the values along a new first dimension. Unless `expand`, the batch's dimensions have size 1."""
        values = self._all_values()
        values = values.reshape(len(values), *[1] * len(self.batch_shape), *self.event_shape)
        return values.expand(self._extended_shape([len(values)])) if expand else values

    def _all_values(self) -> Tensor:
        raise self._lacks("enumerate_support")

    def __repr__(self) -> str:
        parameters = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        shown = (f"{name}: {value if value.numel() == 1 else value.shape}" for name, value in parameters.items())
        return f"{type(self).__name__}({', '.join(shown)})"

    def _uniform(self, sample_shape: Sequence[int], like: Tensor) -> Tensor:
        """Draws in (0, 1)."""
        draws = treadle.rand(self._extended_shape(sample_shape), dtype=like.dtype, device=like.device)
        return draws.clamp(min=treadle.finfo(like.dtype).eps / 4)

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no `{name}`")

    def _require(self, name: str, tensor: Tensor, is_valid: Tensor, rule: str) -> None:
        if not is_valid.all():
            raise ValueError(f"{type(self).__name__}: `{name}` must be {rule}, but is\n{tensor}")

    def _require_within(self, name: str, tensor: Tensor, constraint: constraints.Constraint) -> None:
        if not constraint.check(tensor).all():
            raise ValueError(f"{type(self).__name__}: `{name}` must be {constraint._described()}, but is\n{tensor}")

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _validate_sample(self, value: object) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"{type(self).__name__}: `value` must be a tensor, but is a {type(value).__name__}")
        shape = self._extended_shape()
        has_event = value.shape[max(value.dim() - len(self.event_shape), 0) :] == self.event_shape
        if not has_event or any(a != b and 1 not in (a, b) for a, b in zip(reversed(value.shape), reversed(shape))):
            raise ValueError(
                f"{type(self).__name__}: `value` has the shape {list(value.shape)}, "
                f"which does not broadcast with {list(shape)}"
            )
        if self.support is not None:
            self._require_within("value", value, self.support)

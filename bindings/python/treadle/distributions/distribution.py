"""What all distributions share."""

from collections.abc import Sequence

import treadle
from treadle import Size, Tensor

__all__ = ["Distribution"]


class Distribution:
    """A batch of distributions over values of shape `event_shape`.

    Unless `validate_args` is False, bad parameters and values outside the support raise `ValueError`. Each such check
    reads a value, and so runs pending work.
    """

    #: Whether `rsample` exists.
    has_rsample = False
    _validate_args = __debug__
    #: The attributes that `repr` shows.
    _parameter_names: tuple[str, ...] = ()

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self.batch_shape = Size(batch_shape)
        self.event_shape = Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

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

    def __repr__(self) -> str:
        def shown(tensor: Tensor) -> object:
            return tensor.item() if tensor.numel() == 1 else tensor.shape

        parameters = ", ".join(f"{name}: {shown(getattr(self, name))}" for name in self._parameter_names)
        return f"{type(self).__name__}({parameters})"

    def _extended_shape(self, sample_shape: Sequence[int] = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _lacks(self, name: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no `{name}`")

    def _require(self, name: str, tensor: Tensor, is_valid: Tensor, rule: str) -> None:
        if not is_valid.all():
            raise ValueError(f"{type(self).__name__}: `{name}` must be {rule}, but is\n{tensor}")

    def _require_fitting(self, value: object) -> None:
        if not isinstance(value, Tensor):
            raise ValueError(f"{type(self).__name__}: `value` must be a tensor, but is a {type(value).__name__}")
        shape = self._extended_shape()
        if any(a != b and 1 not in (a, b) for a, b in zip(reversed(value.shape), reversed(shape))):
            raise ValueError(
                f"{type(self).__name__}: `value` has the shape {list(value.shape)}, "
                f"which does not broadcast with {list(shape)}"
            )

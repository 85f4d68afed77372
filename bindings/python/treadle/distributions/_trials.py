import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions.distribution import Distribution
from treadle.distributions.utils import _one_of, broadcast_all, lazy_property, logits_to_probs, probs_to_logits


class Trials(Distribution):
    """A distribution of trials that succeed with the probability `probs`, or the log-odds `logits`."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}

    def __init__(
        self,
        probs: Tensor | float | None = None,
        logits: Tensor | float | None = None,
        validate_args: bool | None = None,
        **others: Tensor | float,
    ) -> None:
        self._given, given = _one_of(self, probs=probs, logits=logits)
        for name, value in zip((self._given, *others), broadcast_all(given, *others.values())):
            setattr(self, name, value.to(given.dtype) if given.is_floating_point() else value)
        super().__init__(self._param.shape, validate_args=validate_args)

    @property
    def _param(self) -> Tensor:
        return getattr(self, self._given)

    @property
    def param_shape(self) -> treadle.Size:
        return self._param.shape

    @lazy_property
    def probs(self) -> Tensor:
        return logits_to_probs(self.logits, is_binary=True)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

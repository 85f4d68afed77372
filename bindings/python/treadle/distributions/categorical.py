import math
from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions.distribution import Distribution
from treadle.distributions.utils import _one_of, lazy_property, probs_to_logits

__all__ = ["Categorical"]


class Categorical(Distribution):
    """A class from 0 on, drawn in proportion to the last dimension of `probs`, or of exp(`logits`)."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        name, given = _one_of(self, probs=probs, logits=logits)
        if given.dim() == 0 or given.shape[-1] == 0:
            raise ValueError(f"Categorical: `{name}` needs a dimension of classes, but has shape {list(given.shape)}")
        # The parameters are checked here, before they are normalised.
        super().__init__(given.shape[:-1], validate_args=validate_args)
        self._given, self._num_events = name, given.shape[-1]
        if name == "probs":
            self.probs = given / given.sum(-1, keepdim=True)
            if self._validate_args:
                self._require(name, given, (given >= 0) & (self.probs >= 0), "finite, not negative, and not all 0")
        else:
            self.logits = given.log_softmax(-1)
            if self._validate_args:
                self._require(name, given, ~self.logits.isnan(), "below infinity, and not all -inf")

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    @property
    def _param(self) -> Tensor:
        return getattr(self, self._given)

    @property
    def param_shape(self) -> treadle.Size:
        return self._param.shape

    @lazy_property
    def probs(self) -> Tensor:
        return self.logits.exp()

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    @property
    def mean(self) -> Tensor:
        """NaN, since classes have no order."""
        return self.probs.new_full(self.batch_shape, math.nan)

    @property
    def variance(self) -> Tensor:
        return self.mean

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        if 0 in shape:
            return treadle.empty(shape, dtype=treadle.int64, device=self.probs.device)
        rows = self.probs.detach().reshape(-1, self._num_events)
        return treadle.multinomial(rows, math.prod(sample_shape), replacement=True).t().reshape(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        classes, logits = treadle.broadcast_tensors(self._checked(value).long().unsqueeze(-1), self.logits)
        return logits.gather(-1, classes.narrow(-1, 0, 1)).squeeze(-1)

    def entropy(self) -> Tensor:
        finite_logits = self.logits.clamp(min=treadle.finfo(self.logits.dtype).min)
        return -(self.probs * finite_logits).sum(-1)

    def _all_values(self) -> Tensor:
        return treadle.arange(self._num_events, device=self._param.device)

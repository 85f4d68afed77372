"""The Kullback-Leibler divergence between two distributions of one kind."""

import math

from treadle import Tensor
from treadle.distributions.categorical import Categorical
from treadle.distributions.distribution import Distribution
from treadle.distributions.independent import Independent
from treadle.distributions.normal import Normal

__all__ = ["kl_divergence"]


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` under `p`, for each member of the batch."""
    if isinstance(p, Normal) and isinstance(q, Normal):
        ratio, shift = (p.scale / q.scale) ** 2, (p.loc - q.loc) / q.scale
        return (ratio + shift**2 - 1 - ratio.log()) / 2
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        terms = (p.probs * (p.logits - q.logits)).masked_fill(q.probs == 0, math.inf)
        return terms.masked_fill(p.probs == 0, 0).sum(-1)
    if isinstance(p, Independent) and isinstance(q, Independent) and len(p.event_shape) == len(q.event_shape):
        return p._summed(kl_divergence(p.base_dist, q.base_dist))
    raise NotImplementedError(f"kl_divergence: there is no rule for {p} and {q}")

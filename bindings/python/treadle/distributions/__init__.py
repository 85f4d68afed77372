"""Probability distributions whose parameters are tensors, and so can be learned."""

from treadle.distributions.bernoulli import Bernoulli
from treadle.distributions.categorical import Categorical
from treadle.distributions.distribution import Distribution
from treadle.distributions.independent import Independent
from treadle.distributions.kl import kl_divergence
from treadle.distributions.normal import Normal
from treadle.distributions.uniform import Uniform

__all__ = ["Bernoulli", "Categorical", "Distribution", "Independent", "Normal", "Uniform", "kl_divergence"]

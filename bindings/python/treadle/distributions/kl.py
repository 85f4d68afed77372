"""The Kullback-Leibler divergence between two distributions."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import treadle
from treadle import Tensor
from treadle._C.functional import logsigmoid
from treadle.distributions._covariance import Gaussian, whitened
from treadle.distributions._trials import Trials
from treadle.distributions.bernoulli import Bernoulli
from treadle.distributions.beta import Beta
from treadle.distributions.binomial import Binomial
from treadle.distributions.categorical import Categorical
from treadle.distributions.cauchy import Cauchy
from treadle.distributions.continuous_bernoulli import ContinuousBernoulli
from treadle.distributions.dirichlet import Dirichlet, _log_beta
from treadle.distributions.distribution import Distribution
from treadle.distributions.exponential import Exponential
from treadle.distributions.gamma import Gamma
from treadle.distributions.geometric import Geometric
from treadle.distributions.gumbel import _EULER, Gumbel
from treadle.distributions.independent import Independent
from treadle.distributions.inverse_gamma import InverseGamma
from treadle.distributions.laplace import Laplace
from treadle.distributions.lowrank_multivariate_normal import LowRankMultivariateNormal
from treadle.distributions.normal import Normal
from treadle.distributions.one_hot_categorical import OneHotCategorical
from treadle.distributions.pareto import Pareto
from treadle.distributions.poisson import Poisson
from treadle.distributions.transformed_distribution import TransformedDistribution
from treadle.distributions.uniform import Uniform
from treadle.distributions.utils import _sum_rightmost
from treadle.distributions.wishart import Wishart

__all__ = ["kl_divergence", "register_kl"]


_Rule = Callable[[Any, Any], Tensor]
_rules: dict[tuple[type, type], _Rule] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Rule], _Rule]:
    """Decorates the function that gives `kl_divergence` for two classes, and for their subclasses."""
    for kind in (type_p, type_q):
        if not (isinstance(kind, type) and issubclass(kind, Distribution)):
            raise TypeError(f"register_kl: expected a class of distributions, but got {kind!r}")

    def register(rule: _Rule) -> _Rule:
        _rules[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` under `p`, for each member of the batch."""
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if pair in _rules:
            return _rules[pair](p, q)
    raise NotImplementedError(f"kl_divergence: there is no rule for {type(p).__name__} and {type(q).__name__}")


def _register_all(types_p: Sequence[type], type_q: type) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _rules.update({(type_p, type_q): rule for type_p in types_p})
        return rule

    return register


def _terms(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """p * log(p / q), where either may be 0."""
    return (p * log_ratio).masked_fill(q == 0, math.inf).masked_fill(p == 0, 0)


# Within one family.


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio, shift = (p.scale / q.scale) ** 2, (p.loc - q.loc) / q.scale
    return (ratio + shift**2 - 1 - ratio.log()) / 2


@register_kl(Gaussian, Gaussian)
def _normal_vectors(p: Gaussian, q: Gaussian) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ValueError(f"kl_divergence: the events are {list(p.event_shape)} and {list(q.event_shape)}")
    trace = whitened(q._unbroadcasted_scale_tril, p._unbroadcasted_scale_tril).square().sum((-2, -1))
    return q._half_log_det - p._half_log_det + (trace + q._squared_distance(p.loc - q.loc) - p.event_shape[0]) / 2


@register_kl(LowRankMultivariateNormal, LowRankMultivariateNormal)
def _low_rank_normals(p: LowRankMultivariateNormal, q: LowRankMultivariateNormal) -> Tensor:
    """Forms no matrix of the covariance's size."""
    explaining = whitened(q._capacitance_tril, q._scaled_factor.mT) / q._deviations.unsqueeze(-2)
    explained = (explaining @ p._factor).square().sum((-2, -1)) + (explaining.square().sum(-2) * p.cov_diag).sum(-1)
    trace = (p.variance / q.cov_diag).sum(-1) - explained
    return q._half_log_det - p._half_log_det + (trace + q._squared_distance(p.loc - q.loc) - p.event_shape[0]) / 2


@register_kl(Wishart, Wishart)
def _wisharts(p: Wishart, q: Wishart) -> Tensor:
    return p._cross_entropy(q) - p.entropy()


@register_kl(Categorical, Categorical)
def _categoricals(p: Categorical, q: Categorical) -> Tensor:
    return _terms(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(OneHotCategorical, OneHotCategorical)
def _one_hot_categoricals(p: OneHotCategorical, q: OneHotCategorical) -> Tensor:
    return _categoricals(p._categorical, q._categorical)


@register_kl(Bernoulli, Bernoulli)
def _single_trials(p: Trials, q: Trials) -> Tensor:
    success = _terms(p.probs, q.probs, logsigmoid(p.logits) - logsigmoid(q.logits))
    return success + _terms(1 - p.probs, 1 - q.probs, logsigmoid(-p.logits) - logsigmoid(-q.logits))


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    if (p.total_count < q.total_count).any():
        raise NotImplementedError("kl_divergence: there is no rule for a Binomial `q` with more trials than `p`")
    return treadle.where(p.total_count > q.total_count, math.inf, p.total_count * _single_trials(p, q))


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _single_trials(p, q) / p.probs


@register_kl(Poisson, Poisson)
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return treadle.xlogy(p.rate, p.rate / q.rate) - p.rate + q.rate


@register_kl(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs * q.rate.log() - p.entropy()


@register_kl(Dirichlet, Dirichlet)
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    tilt = ((p.concentration - q.concentration) * p._mean_logs).sum(-1)
    return tilt + _log_beta(q.concentration) - _log_beta(p.concentration)


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._dirichlet, q._dirichlet)


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale - q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale)).log1p()


@register_kl(Laplace, Laplace)
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    distance = (p.loc - q.loc).abs()
    return (distance + p.scale * (-distance / p.scale).exp()) / q.scale - (p.scale / q.scale).log() - 1


@register_kl(Pareto, Pareto)
def _paretos(p: Pareto, q: Pareto) -> Tensor:
    ratio = q.alpha / p.alpha
    return treadle.where(p.scale < q.scale, math.inf, q.alpha * (p.scale / q.scale).log() - ratio.log() + ratio - 1)


@register_kl(InverseGamma, InverseGamma)
def _inverse_gammas(p: InverseGamma, q: InverseGamma) -> Tensor:
    return kl_divergence(*(Gamma(each.concentration, each.rate, validate_args=False) for each in (p, q)))


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError(f"kl_divergence: there is no rule for {p} and {q}")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("kl_divergence: two transformed distributions need equal transforms and events")
    return kl_divergence(p.base_dist, q.base_dist)


# Where the log-density of `q` is linear in a few statistics, the divergence follows from their means under `p`.

_BOUNDED = Beta, ContinuousBernoulli, Uniform
_POSITIVE = Exponential, Gamma, Pareto
_UNBOUNDED = Gumbel, Laplace, Normal


def _ends(distribution: Distribution) -> tuple[Any, Any]:
    support = distribution.support
    return getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)


def _from_cross_entropy(p: Distribution, q: Distribution, cross_entropy: Tensor) -> Tensor:
    (p_low, p_high), (q_low, q_high) = _ends(p), _ends(q)
    escapes = treadle.as_tensor((p_low < q_low) | (p_high > q_high), device=cross_entropy.device)
    return treadle.where(escapes, math.inf, cross_entropy - p.entropy())


def _mean_log(p: Any) -> Tensor:
    if isinstance(p, Beta):
        return p._dirichlet._mean_logs[..., 0]
    if isinstance(p, Uniform):
        return _mean_log_between(p.low, p.high)
    if isinstance(p, Pareto):
        return p.scale.log() + 1 / p.alpha
    return (p.concentration.digamma() if isinstance(p, Gamma) else -_EULER) - p.rate.log()


def _mean_log_between(low: Tensor, high: Tensor) -> Tensor:
    return (treadle.xlogy(high, high) - treadle.xlogy(low, low)) / (high - low) - 1


def _log_mean_exp(p: Any, t: Tensor) -> Tensor:
    """The logarithm of the mean of exp(-t x), for a positive t."""
    if isinstance(p, Normal):
        return (t * p.scale) ** 2 / 2 - t * p.loc
    if isinstance(p, Gumbel):
        return (1 + t * p.scale).lgamma() - t * p.loc
    if isinstance(p, Uniform):
        return (-(-t * p._width).expm1() / (t * p._width)).log() - t * p.low
    return -(t / p.rate).log1p() * (p.concentration if isinstance(p, Gamma) else 1)


@_register_all((*_BOUNDED, *_POSITIVE, Gumbel, Laplace), Normal)
def _to_normal(p: Distribution, q: Normal) -> Tensor:
    return q.entropy() - p.entropy() + ((p.variance + (p.mean - q.loc) ** 2) / q.variance - 1) / 2


@_register_all((*_BOUNDED, *_POSITIVE), Exponential)
def _to_exponential(p: Distribution, q: Exponential) -> Tensor:
    return _from_cross_entropy(p, q, q.rate * p.mean - q.rate.log())


@_register_all((Beta, Uniform, *_POSITIVE), Gamma)
def _to_gamma(p: Distribution, q: Gamma) -> Tensor:
    a = q.concentration
    return _from_cross_entropy(p, q, a.lgamma() - a * q.rate.log() + q.rate * p.mean - (a - 1) * _mean_log(p))


@_register_all((Exponential, Gamma, Gumbel, Normal, Uniform), Gumbel)
def _to_gumbel(p: Distribution, q: Gumbel) -> Tensor:
    tail = (q.loc / q.scale + _log_mean_exp(p, 1 / q.scale)).exp()
    return q.scale.log() + (p.mean - q.loc) / q.scale + tail - p.entropy()


@_register_all(_BOUNDED, Uniform)
def _to_uniform(p: Distribution, q: Uniform) -> Tensor:
    return _from_cross_entropy(p, q, q.entropy())


@_register_all(_BOUNDED, ContinuousBernoulli)
def _to_continuous_bernoulli(p: Distribution, q: ContinuousBernoulli) -> Tensor:
    return _from_cross_entropy(p, q, q._log_normaliser - q.logits * p.mean)


@register_kl(Uniform, Beta)
def _uniform_beta(p: Uniform, q: Beta) -> Tensor:
    tilt = (q.concentration1 - 1) * _mean_log(p) + (q.concentration0 - 1) * _mean_log_between(1 - p.high, 1 - p.low)
    return _from_cross_entropy(p, q, _log_beta(q._dirichlet.concentration) - tilt)


@register_kl(Uniform, Pareto)
def _uniform_pareto(p: Uniform, q: Pareto) -> Tensor:
    return _from_cross_entropy(p, q, (q.alpha + 1) * _mean_log(p) - q.alpha * q.scale.log() - q.alpha.log())


@register_kl(Normal, Laplace)
def _normal_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / p.scale
    mean_distance = p.scale * (math.sqrt(2 / math.pi) * (-(z**2) / 2).exp() + z * (z / math.sqrt(2)).erf())
    return (2 * q.scale).log() + mean_distance / q.scale - p.entropy()


@_register_all((*_POSITIVE, *_UNBOUNDED), Beta)
@_register_all((*_POSITIVE, *_UNBOUNDED), ContinuousBernoulli)
@_register_all((*_POSITIVE, *_UNBOUNDED), Uniform)
@_register_all(_UNBOUNDED, Exponential)
@_register_all(_UNBOUNDED, Gamma)
@_register_all((Beta, ContinuousBernoulli, Exponential, Gamma, *_UNBOUNDED), Pareto)
@register_kl(Poisson, Bernoulli)
@register_kl(Poisson, Binomial)
def _infinite(p: Distribution, q: Distribution) -> Tensor:
    """`p` has values that `q` never gives."""
    return treadle.full_like(p.mean + q.mean, math.inf)

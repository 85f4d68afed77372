from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions.normal import Normal
from treadle.distributions.transformed_distribution import TransformedDistribution
from treadle.distributions.transforms import StickBreakingTransform

__all__ = ["LogisticNormal"]


class LogisticNormal(TransformedDistribution):
    """A vector of normal draws, broken into one more share."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.simplex
    loc = property(lambda self: self.base_dist.base_dist.loc)
    scale = property(lambda self: self.base_dist.base_dist.scale)

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        base = Normal(loc, scale, validate_args)
        super().__init__(base.expand(base.batch_shape or [1]), StickBreakingTransform(), validate_args)

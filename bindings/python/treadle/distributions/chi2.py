from collections.abc import Sequence
from typing import Any

from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions.gamma import Gamma

__all__ = ["Chi2"]


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal draws."""

    arg_constraints = {"df": constraints.positive}

    def __init__(self, df: Tensor | float, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        return 2 * self.concentration

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> Any:
        twin = super().expand(batch_shape, _instance)
        twin.concentration, twin.rate = self.concentration.expand(batch_shape), self.rate.expand(batch_shape)
        return twin

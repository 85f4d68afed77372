import math
from collections.abc import Sequence

import treadle
from treadle import Tensor
from treadle.distributions import constraints
from treadle.distributions.distribution import Distribution
from treadle.distributions.utils import broadcast_all

__all__ = ["VonMises"]


class VonMises(Distribution):
    """An angle near `loc`, with a density in proportion to exp(`concentration` * cos(angle - `loc`))."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real

    def __init__(self, loc: Tensor | float, concentration: Tensor | float, validate_args: bool | None = None) -> None:
        (self.loc, self.concentration) = broadcast_all(loc, concentration)
        super().__init__(self.loc.shape, validate_args=validate_args)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        """The circular one."""
        return 1 - treadle.special.i1e(self.concentration) / treadle.special.i0e(self.concentration)

    def log_prob(self, value: Tensor) -> Tensor:
        height = -2 * self.concentration * ((self._checked(value) - self.loc) / 2).sin() ** 2
        return height - (math.tau * treadle.special.i0e(self.concentration)).log()

    @treadle.no_grad()
    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Best and Fisher's rejection from a wrapped Cauchy distribution, which accepts two draws in three."""
        shape = self._extended_shape(sample_shape)
        kappa = self.concentration.double().expand(shape).flatten()
        r = (1 + (1 + 4 * kappa**2).sqrt()) / (2 * kappa)
        angles, waiting = treadle.empty_like(kappa), treadle.arange(len(kappa), device=kappa.device)
        while len(waiting):
            turn, level = treadle.rand(2, len(waiting), dtype=kappa.dtype, device=kappa.device)
            z = (math.tau * turn).cos()
            cosine = (1 + r * z) / (r + z)
            c = kappa * (r - cosine)
            angles[waiting] = cosine.clamp(-1, 1).acos().copysign(turn - 0.5)
            rejected = ((c / level).log() + 1 < c).nonzero()[:, 0]
            waiting, kappa, r = waiting[rejected], kappa[rejected], r[rejected]
        return ((angles.reshape(shape) + self.loc + math.pi) % math.tau - math.pi).to(self.loc.dtype)

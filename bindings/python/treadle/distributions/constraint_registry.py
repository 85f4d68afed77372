"""Maps from all the real numbers onto a constrained set.

`biject_to(constraint)` is one to one, as a density needs. `transform_to(constraint)` may have spare parameters, and
suits optimisation.
"""

from collections.abc import Callable
from typing import Any

from treadle.distributions import constraints, transforms
from treadle.distributions.transforms import AffineTransform, ComposeTransform, ExpTransform, Transform

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]


class ConstraintRegistry:
    def __init__(self) -> None:
        self._factories: dict[type, Callable[[Any], Transform]] = {}

    def register(self, constraint: Any, factory: Callable[[Any], Transform] | None = None) -> Any:
        """`factory(constraint)` makes the transforms for a class of constraints. Without it, this is a decorator."""
        if factory is None:
            return lambda factory: self.register(constraint, factory)
        kind = type(constraint) if isinstance(constraint, constraints.Constraint) else constraint
        if not (isinstance(kind, type) and issubclass(kind, constraints.Constraint)):
            raise TypeError(f"expected a Constraint or a class of them, but got {constraint!r}")
        self._factories[kind] = factory
        return factory

    def __call__(self, constraint: constraints.Constraint) -> Transform:
        if type(constraint) not in self._factories:
            raise NotImplementedError(f"no transform is registered for {constraint!r}")
        return self._factories[type(constraint)](constraint)


def _onto_interval(interval: Any) -> Transform:
    low, high = interval.lower_bound, interval.upper_bound
    if isinstance(low, int | float) and isinstance(high, int | float) and (low, high) == (0, 1):
        return transforms.SigmoidTransform()
    return ComposeTransform([transforms.SigmoidTransform(), AffineTransform(low, high - low)])


def _registry(onto_simplex: type[Transform]) -> ConstraintRegistry:
    registry = ConstraintRegistry()
    registry.register(constraints.real, lambda _: transforms.identity_transform)
    registry.register(constraints.simplex, lambda _: onto_simplex())
    for above in (constraints.greater_than, constraints.greater_than_eq):
        registry.register(above, lambda c: ComposeTransform([ExpTransform(), AffineTransform(c.lower_bound, 1)]))
    registry.register(
        constraints.less_than, lambda c: ComposeTransform([ExpTransform(), AffineTransform(c.upper_bound, -1)])
    )
    for between in (constraints.interval, constraints.half_open_interval):
        registry.register(between, _onto_interval)
    registry.register(
        constraints.independent,
        lambda c: transforms.IndependentTransform(registry(c.base_constraint), c.reinterpreted_batch_ndims),
    )
    return registry


biject_to = _registry(transforms.StickBreakingTransform)
transform_to = _registry(transforms.SoftmaxTransform)
transform_to.register(constraints.lower_cholesky, lambda _: transforms.LowerCholeskyTransform())
transform_to.register(constraints.positive_definite, lambda _: transforms.PositiveDefiniteTransform())
transform_to.register(constraints.positive_semidefinite, lambda _: transforms.PositiveDefiniteTransform())

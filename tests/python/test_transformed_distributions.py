"""Transforms, constraints, and the distributions that are made of others. PyTorch passes the same tests."""

import math

import numpy as np
import pytest

TRANSFORMS = {
    "exp": lambda t: t.ExpTransform(),
    "sigmoid": lambda t: t.SigmoidTransform(),
    "softplus": lambda t: t.SoftplusTransform(),
    "tanh": lambda t: t.TanhTransform(cache_size=1),
    "affine": lambda t: t.AffineTransform(1.0, -2.5, event_dim=1),
    "power": lambda t: t.ComposeTransform([t.ExpTransform(), t.PowerTransform(-2.0)]),
    "sticks": lambda t: t.StickBreakingTransform(),
    "independent": lambda t: t.IndependentTransform(t.ExpTransform(), 1),
    "mixed": lambda t: t.ComposeTransform([t.ExpTransform(), t.SoftplusTransform().inv, t.StickBreakingTransform()]),
}


def close(actual, expected):
    np.testing.assert_allclose(
        actual.tolist(), expected.tolist() if hasattr(expected, "tolist") else expected, 1e-6, 1e-9
    )


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_knows_its_inverse_and_its_jacobian(name, lib):
    transform = TRANSFORMS[name](lib.distributions.transforms)
    x = lib.tensor([-1.5, 0.3, 2.0], dtype=lib.float64)
    y = transform(x)
    assert transform.codomain.check(y).all()
    assert (transform.forward_shape(x.shape), transform.inverse_shape(y.shape)) == (y.shape, x.shape)
    close(transform.inv(y.clone()), x)
    log_det = lib.autograd.functional.jacobian(transform, x)[:3].det().abs().log()
    close(transform.log_abs_det_jacobian(x, y).sum(), log_det)
    close(transform.inv.log_abs_det_jacobian(y, x).sum(), -log_det)

    base = lib.distributions.Normal(x.new_zeros(2, 3), 1)
    moved = lib.distributions.TransformedDistribution(base, transform)
    assert moved.rsample((4,)).shape == (4, 2, len(y))
    close(moved.expand((5, *moved.batch_shape)).log_prob(y).sum() / 10, base.log_prob(x)[0].sum() - log_det)


def test_a_cache_inverts_what_has_rounded(lib):
    squash = lib.distributions.TanhTransform(cache_size=1)
    x = lib.tensor([30.0])
    assert squash.inv(squash(x)) is x
    assert squash.inv.inv is squash
    assert squash == lib.distributions.TanhTransform() != lib.distributions.ExpTransform()


def test_a_falling_transform_turns_the_cdf_round(lib):
    d = lib.distributions
    negative = d.TransformedDistribution(d.Exponential(lib.tensor(1.0).double()), d.AffineTransform(0, -1))
    close(negative.cdf(lib.tensor(-2.0).double()), math.exp(-2))
    close(negative.icdf(lib.tensor(0.25).double()), math.log(0.25))


@pytest.mark.parametrize(
    "make",
    [
        lambda c: c.positive,
        lambda c: c.less_than(-4),
        lambda c: c.greater_than_eq(7),
        lambda c: c.unit_interval,
        lambda c: c.half_open_interval(8, 9),
        lambda c: c.simplex,
        lambda c: c.independent(c.positive, 2),
        lambda c: c.lower_cholesky,
        lambda c: c.positive_definite,
    ],
)
def test_every_real_tensor_is_mapped_into_a_constraint(make, lib):
    d = lib.distributions
    constraint, x = make(d.constraints), lib.linspace(-2, 2, 18, dtype=lib.float64).reshape(2, 3, 3)
    assert not constraint.check(x).all()
    for registry in (d.transform_to, d.biject_to) if constraint.event_dim < 2 else (d.transform_to,):
        y = registry(constraint)(x)
        assert constraint.check(y).shape == y.shape[: 3 - constraint.event_dim]
        assert constraint.check(y).all()
        close(registry(constraint)(registry(constraint).inv(y)), y)


def test_a_mixture_weighs_its_components(lib):
    d = lib.distributions
    centres = lib.tensor([[-2.0, 0.0], [4.0, 1.0]], dtype=lib.float64)
    mixture = d.MixtureSameFamily(d.Categorical(centres.new_tensor([1, 3])), d.Independent(d.Normal(centres, 1), 1))
    close(mixture.mean, [2.5, 0.75])
    close(mixture.variance, [1 + 36 * 3 / 16, 1 + 3 / 16])
    close(mixture.log_prob(centres[0]), math.log((0.25 + 0.75 * math.exp(-18.5)) / math.tau))
    draws = mixture.expand((3,)).sample((3000,))
    assert draws.shape == (3000, 3, 2)
    assert draws[..., 0].mean().item() == pytest.approx(2.5, abs=0.15)


def test_a_subclass_is_validated_and_gets_its_own_divergence(lib):
    d = lib.distributions

    class Shifted(d.Normal):
        def __init__(self, shift):
            super().__init__(shift, 1.0)

    class Point(d.Distribution):
        arg_constraints = {"place": d.constraints.positive}  # noqa: RUF012

        def __init__(self, place):
            self.place = place
            super().__init__(place.shape)

    d.register_kl(Shifted, d.Normal)(lambda p, q: "own")
    assert d.kl_divergence(Shifted(1.0), Shifted(2.0)) == "own"
    assert d.kl_divergence(d.Normal(0.0, 1.0), Shifted(2.0)).item() == 2
    with pytest.raises(NotImplementedError):
        Shifted(1.0).expand((2,))
    with pytest.raises(ValueError, match="place"):
        Point(lib.zeros(2))

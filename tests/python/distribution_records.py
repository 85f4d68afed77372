"""Each distribution, with the parameters of a batch of two. Lists stand for tensors."""

import pytest

LOC_SCALE = {"loc": [0.5, -1.0], "scale": [1.5, 0.4]}
SHAPE_RATE = {"concentration": [6.5, 9.0], "rate": [2.0, 0.5]}
SHAPES = {"concentration1": [2.0, 3.5], "concentration0": [1.5, 4.0]}
CLASSES = {"probs": [[0.2, 0.5, 0.3], [0.6, 0.3, 0.1]]}
MATRIX = [[2.0, 0.6], [0.6, 1.0]]
POINTS = [[0.5, -1.0], [2.0, 0.0]]

#: Of one real number.
CONTINUOUS = [
    ("Normal", LOC_SCALE),
    ("Uniform", {"low": [0.1, 0.2], "high": [0.9, 0.7]}),
    ("Cauchy", LOC_SCALE),
    ("Laplace", LOC_SCALE),
    ("Gumbel", LOC_SCALE),
    ("LogNormal", {"loc": [0.5, -1.0], "scale": [0.5, 0.4]}),
    ("StudentT", {"df": [7.0, 12.5], **LOC_SCALE}),
    ("VonMises", {"loc": [0.5, -1.0], "concentration": [0.5, 4.0]}),
    ("Exponential", {"rate": [0.5, 3.0]}),
    ("HalfNormal", {"scale": [0.5, 3.0]}),
    ("HalfCauchy", {"scale": [0.5, 3.0]}),
    ("Gamma", SHAPE_RATE),
    ("InverseGamma", SHAPE_RATE),
    ("Chi2", {"df": [3.0, 7.5]}),
    ("FisherSnedecor", {"df1": [3.0, 7.5], "df2": [14.0, 20.0]}),
    ("Pareto", {"scale": [0.05, 2.0], "alpha": [7.0, 9.0]}),
    ("Weibull", {"scale": [0.5, 2.0], "concentration": [1.5, 3.0]}),
    ("Beta", SHAPES),
    ("Kumaraswamy", SHAPES),
    ("ContinuousBernoulli", {"probs": [0.2, 0.5001]}),
    ("RelaxedBernoulli", {"temperature": [1.5], "logits": [-1.0, 0.5]}),
]
DISCRETE = [
    ("Bernoulli", {"probs": [0.2, 0.7]}),
    ("Binomial", {"total_count": 9, "logits": [-1.0, 0.5]}),
    ("Geometric", {"probs": [0.2, 0.7]}),
    ("NegativeBinomial", {"total_count": [2.5, 4.0], "probs": [0.2, 0.7]}),
    ("Poisson", {"rate": [0.5, 14.0]}),
    ("Categorical", CLASSES),
]
VECTORS = [
    ("OneHotCategorical", CLASSES),
    ("OneHotCategoricalStraightThrough", {"logits": CLASSES["probs"]}),
    ("Multinomial", {"total_count": 5, **CLASSES}),
    ("RelaxedOneHotCategorical", {"temperature": [1.5], **CLASSES}),
    ("Dirichlet", {"concentration": [[1.5, 2.0, 4.0], [0.8, 3.0, 1.2]]}),
    ("LogisticNormal", {"loc": POINTS, "scale": [0.5, 1.0]}),
    ("MultivariateNormal", {"loc": POINTS, "covariance_matrix": MATRIX}),
    ("MultivariateNormal", {"loc": POINTS[0], "precision_matrix": [MATRIX, [[1.0, -0.3], [-0.3, 0.5]]]}),
    ("MultivariateNormal", {"loc": POINTS, "scale_tril": [[2.0, 0.0], [0.6, 1.0]]}),
    ("LowRankMultivariateNormal", {"loc": POINTS, "cov_factor": [[1.0], [-0.5]], "cov_diag": [0.5, 1.5]}),
    ("Wishart", {"df": [4.0, 6.5], "covariance_matrix": MATRIX}),
]
ALL = CONTINUOUS + DISCRETE + VECTORS


def make(library, record, device="cpu", stretch=1.0):
    """The distribution in float64, and its tensors. `stretch` multiplies them."""
    name, numbers = record
    tensors = {
        key: (library.tensor(x, dtype=library.float64, device=device) * stretch).requires_grad_()
        for key, x in numbers.items()
        if isinstance(x, list)
    }
    return getattr(library.distributions, name)(**numbers | tensors), list(tensors.values())


def each(records):
    return pytest.mark.parametrize("record", records, ids=lambda record: record[0])

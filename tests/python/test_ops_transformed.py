"""Every op record under `vmap`, against a loop, and under `jvp`, against the backward pass."""

import numpy as np
import pytest

import treadle
from op_harness import TOLERANCES, assert_same, dtype_name, flatten, noise, read, samples, to_tensor
from op_records import all_records
from treadle import func

RECORDS = [op for op in all_records() if not op.random]
#: These refuse a batched argument whose elements decide a shape, or are wanted on the host.
READ_ELEMENTS = [
    "allclose",
    "equal",
    "index_put",
    "masked_select",
    "nonzero",
    "where",
    "nn.functional.one_hot",
    "repeat_interleave",
    "unique",
    "unique_consecutive",
    "bincount",
    "histogram",
    "histogramdd",
    "nn.functional.ctc_loss",
    "nn.functional.grouped_mm",
    *(op.path for op in RECORDS if "_polynomial_" in op.path),
]


def as_function(sample, device, positions):
    def function(*given):
        tensors = sample.tensors(treadle, device)
        for position, x in zip(positions, given):
            tensors[position] = x.clone()  # an op may write to its argument
        return [y for y in flatten(sample.call(treadle, device, tensors)) if isinstance(y, treadle.Tensor)]

    return function


def second_example(x):
    """Other values, but as valid as the first: the same ones, a little nearer to 0."""
    return x * 0.875 if dtype_name(x) in TOLERANCES else x


@pytest.mark.parametrize("op", RECORDS, ids=lambda op: op.name)
def test_vmap_is_a_loop(op, device):
    for sample in samples(op, ["float64"] if "float64" in op.dtypes else op.dtypes[-1:]):
        tensors = sample.tensors(treadle, device)
        everything = tuple(range(len(tensors)))
        for positions in {everything, everything[:1], everything[-1:]} - {()}:
            function = as_function(sample, device, positions)
            examples = [[tensors[i] for i in positions], [second_example(tensors[i]) for i in positions]]
            with sample.named(f"over the tensors {positions}"):
                try:
                    found = treadle.vmap(function, -1, randomness="same")(
                        *(treadle.stack(pair, -1) for pair in zip(*examples))
                    )
                except RuntimeError as error:
                    if op.path in READ_ELEMENTS and "vmap" in str(error):
                        continue
                    raise
                for i, example in enumerate(examples):
                    assert_same([read(y[i]) for y in found], [read(y) for y in function(*example)], op.tolerance)


@pytest.mark.parametrize("op", [op for op in RECORDS if op.derivatives > 1], ids=lambda op: op.name)
def test_jvp_is_the_transpose_of_vjp(op, device):
    rng = np.random.default_rng(0)

    def like(tensors):
        return tuple(to_tensor(treadle, noise(x.shape, dtype_name(x), rng), dtype_name(x), device) for x in tensors)

    def inner(left, right):
        return sum(np.vdot(read(a).values, read(b).values).real for a, b in zip(left, right, strict=True))

    for sample in samples(op, ("float64", "complex128")):
        if not (sample.case.differentiable and sample.differentiable):
            continue
        everything = as_function(sample, device, sample.differentiable)

        def function(*given, everything=everything):
            return tuple(y for y in everything(*given) if dtype_name(y) in TOLERANCES)

        point = tuple(sample.tensors(treadle, device)[i] for i in sample.differentiable)
        if not function(*point):
            continue
        with sample.named():
            directions = like(point)
            values, tangents = func.jvp(function, point, directions)
            weights = like(values)
            gradients = func.vjp(function, *point)[1](weights)
            is_narrow = any(dtype_name(x) not in ("float64", "complex128") for x in point + values)
            bound = op.tolerance * (1e-2 if is_narrow else 1e-9)
            assert inner(weights, tangents) == pytest.approx(inner(gradients, directions), bound, bound, nan_ok=True)

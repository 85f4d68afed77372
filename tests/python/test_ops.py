"""Every op record against NumPy and finite differences."""

import inspect
from dataclasses import replace

import pytest

import treadle
from op_harness import (
    Derivatives,
    Sample,
    assert_matches_finite_differences,
    assert_same,
    failing_sample,
    flatten,
    gradients,
    read,
    resolve,
    samples,
)
from op_records import T, all_records

RECORDS = all_records()


def records(condition=lambda op: True):
    return pytest.mark.parametrize("op", [pytest.param(op, id=op.name) for op in RECORDS if condition(op)])


@pytest.fixture(autouse=True)
def full_precision(device):
    if device == "cpu":
        yield
        return
    treadle.backends.cudnn.allow_tf32 = False
    yield
    treadle.backends.cudnn.allow_tf32 = True


def typical_samples(op):
    """One dtype of each kind is enough where only the way of calling changes."""
    return samples(op, {"float32", "int64", "complex64"} & set(op.dtypes) or op.dtypes[:1])


@records()
def test_values(op, device):
    for sample in samples(op):
        with sample.named():
            results = sample.run(treadle, device)
            if op.reference:
                assert_same(results, sample.expected(), op.tolerance)
        with sample.named("with strided inputs"):
            assert_same(sample.run(treadle, device, strided=True), results, op.tolerance)


@records(lambda op: not op.call)
def test_other_forms(op, device):
    for sample in typical_samples(op):
        expected = sample.run(treadle, device)
        paths, takes_self = list(op.aliases), bool(sample.case.args) and isinstance(sample.case.args[0], T)
        if takes_self and "." not in op.path and op.path != "where" and callable(resolve(treadle.Tensor, op.path)):
            paths.append(f"Tensor.{op.path}")
        for path in paths:
            with sample.named(f"as {path}"):
                assert_same(sample.run(treadle, device, path=path), expected, tolerance=0)
        if takes_self and len(expected) == 1 and not op.random:
            with sample.named("in place"):
                check_in_place(sample, device, expected)
        if "." not in op.path and len(expected) == 1 and takes_out(resolve(treadle, op.path)):
            with sample.named("with out="):
                check_out(sample, device, expected)


def takes_out(function):
    return not inspect.isfunction(function) or "out" in inspect.signature(function).parameters


def check_in_place(sample, device, expected):
    path = sample.op.path + "_" if "." in sample.op.path else f"Tensor.{sample.op.path}_"
    fits = (expected[0].values.shape, expected[0].dtype) == (sample.arrays[0].shape, sample.dtypes[0])
    if not fits or not resolve(treadle, path):
        return
    for strided in (False, True):
        tensors = sample.tensors(treadle, device, strided)
        alias = tensors[0].detach()
        assert sample.call(treadle, device, tensors, path) is tensors[0]
        assert_same([read(tensors[0])], expected, sample.op.tolerance)
        if not path.endswith((".t_", ".transpose_")):  # these change the view, not the elements
            assert_same([read(alias)], expected, sample.op.tolerance)
    if sample.op.derivatives and sample.differentiable:
        in_place = Sample(replace(sample.op, name=path), sample.case, sample.dtype)
        assert_same(gradients(in_place, treadle, device), gradients(sample, treadle, device), sample.op.tolerance)


def check_out(sample, device, expected):
    result = sample.call(treadle, device, sample.tensors(treadle, device))
    if isinstance(result, treadle.Tensor) and not result.requires_grad:
        out = treadle.zeros_like(result)
        assert sample.call(treadle, device, sample.tensors(treadle, device), out=out) is out
        assert_same([read(out)], expected, tolerance=0)


@records(lambda op: op.derivatives > 0 and "float64" in op.dtypes)
def test_derivatives(op, device):
    for sample in samples(op, ("float64", "complex128")):
        if sample.case.differentiable and sample.differentiable:
            for order in range(1, op.derivatives + 1):
                with sample.named(f"at order {order}"):
                    assert_matches_finite_differences(Derivatives(sample, treadle, device, order), op.tolerance)


@records(lambda op: op.errors)
def test_errors(op, device):
    for failure in op.errors:
        sample = failing_sample(op, failure)
        tensors = sample.tensors(treadle, device)
        with pytest.raises(failure.kind, match=failure.pattern or op.path.rpartition(".")[2]):
            results = sample.call(treadle, device, tensors)
            if device != "cpu":  # only the CPU finds bad data at the call
                [read(result) for result in flatten(results)]
                treadle.synchronize()
            pytest.fail(f"{sample} did not raise")

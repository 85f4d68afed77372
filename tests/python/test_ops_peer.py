"""Every op record against PyTorch, but for the differences that the record lists."""

import re

import pytest

import treadle
from op_harness import assert_same, failing_sample, flatten, gradients, samples
from op_records import all_records

pytestmark = [pytest.mark.peer, pytest.mark.filterwarnings("ignore::UserWarning")]

RECORDS = [op for op in all_records() if not op.differs]
#: How PyTorch says that it has no kernel for a dtype, or no derivative.
LACKING = re.compile(r"not implemented for|derivative for .* is not implemented|Low precision dtypes not supported")


def records(condition=lambda op: True):
    return pytest.mark.parametrize("op", [pytest.param(op, id=op.name) for op in RECORDS if condition(op)])


def unless_lacking(function, *args):
    try:
        return function(*args)
    except RuntimeError as error:
        if LACKING.search(str(error)):
            return None
        raise


@records()
def test_values(op, torch):
    compared = 0
    for sample in samples(op):
        with sample.named():
            expected = None if sample.case.difference else unless_lacking(sample.run, torch, "cpu")
            if expected is not None:
                # Each library may be a whole tolerance away from the truth.
                assert_same(sample.run(treadle, "cpu"), expected, 2 * op.tolerance, values=not op.random)
                compared += 1
    assert compared


@records(lambda op: op.derivatives > 0 and not op.random)
def test_gradients(op, torch):
    for sample in samples(op, ("float32", "float64", "complex128")):
        if sample.differentiable and not sample.case.difference:
            with sample.named():
                expected = unless_lacking(gradients, sample, torch, "cpu")
                if expected is not None:
                    assert_same(gradients(sample, treadle, "cpu"), expected, 4 * op.tolerance)


def in_order(x, order):
    """The same tensor, dense, with its dimensions in memory from `order[0]` inwards."""
    return x.permute(order).contiguous().permute([order.index(dim) for dim in range(x.dim())])


ORDERS = {
    "row-major": lambda rank, _position: list(range(rank)),
    "reversed": lambda rank, _position: list(range(rank))[::-1],
    "channels last": lambda rank, _position: [0, *range(2, rank), 1][:rank],
    "only the first reversed": lambda rank, position: list(range(rank))[:: 1 if position else -1],
}


def result_strides(sample, library, order_of):
    """The stride of a dimension of size 1 moves to no other element, and is left out."""
    tensors = [in_order(x, order_of(x.dim(), i)) for i, x in enumerate(sample.tensors(library, "cpu"))]
    results = [y for y in flatten(sample.call(library, "cpu", tensors)) if library.is_tensor(y) and y.numel()]
    return [[stride for size, stride in zip(y.shape, y.stride()) if size > 1] for y in results]


# PyTorch's `lstsq` leaves gaps between the columns of its solution.
@records(lambda op: not op.call and not op.has_own_strides and op.name != "linalg.lstsq")
def test_strides(op, torch):
    for sample in samples(op, ["float32" if "float32" in op.dtypes else op.dtypes[0]]):
        for name, order_of in () if sample.case.difference else ORDERS.items():
            try:
                expected = result_strides(sample, torch, order_of)
            except RuntimeError:  # as `view` does for some orders
                continue
            with sample.named(name):
                assert result_strides(sample, treadle, order_of) == expected


@records(lambda op: op.errors)
def test_exception_types(op, torch):
    """What catches PyTorch's exception catches Treadle's."""
    for failure in op.errors:
        if not failure.call.difference:
            sample = failing_sample(op, failure)
            theirs, ours = exception_types(sample, torch), exception_types(sample, treadle)
            assert theirs, f"{sample}: PyTorch does not raise"
            assert theirs[0] in ours, f"{sample}: PyTorch raises {theirs[0]}, Treadle {ours[:1]}"


def exception_types(sample, library):
    try:
        sample.run(library, "cpu")
    except Exception as error:
        return [kind.__name__.lstrip("_") for kind in type(error).__mro__]
    return []

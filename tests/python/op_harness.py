"""Turns the cases of op records into calls on Treadle or PyTorch, and compares what comes back."""

import contextlib
import functools
import math
from typing import NamedTuple

import numpy as np

from op_records import COMPLEX, FLOATING, Device, DType, T

#: Relative and absolute.
TOLERANCES = {
    "float16": (2e-3, 2e-3),
    "bfloat16": (1.6e-2, 1.6e-2),
    "float32": (1e-5, 1e-5),
    "float64": (1e-10, 1e-10),
    "complex64": (1e-5, 1e-5),
    "complex128": (1e-10, 1e-10),
}


class Result(NamedTuple):
    """A tensor's values, widened as a reference sees them, and the name of its dtype."""

    values: np.ndarray
    dtype: str


def dtype_name(tensor):
    return str(tensor.dtype).split(".")[-1]


def wide_dtype(dtype):
    return np.dtype("float64" if dtype in FLOATING else "complex128" if dtype in COMPLEX else dtype)


def rounded(array, dtype):
    """The values that `dtype` can hold, in its wide dtype."""
    with np.errstate(all="ignore"):
        if dtype != "bfloat16":
            return np.asarray(array).astype(dtype).astype(wide_dtype(dtype))
        bits = np.asarray(array).astype(np.float32).view(np.uint32)
        bits = np.asarray((bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)) & np.uint32(0xFFFF0000))
        return bits.view(np.float32).astype(np.float64)


def draw(spec, dtype, rng):
    """The values of a `T`."""

    def spread():
        count = math.prod(spec.shape)
        fractions = (rng.permutation(count) + rng.uniform(0.2, 0.8, count)) / max(count, 1)
        return (spec.low + (spec.high - spec.low) * fractions).reshape(spec.shape)

    if spec.values is not None:
        values = spec.values
    elif dtype in FLOATING:
        values = spread()
    elif dtype in COMPLEX:
        values = spread() + 1j * spread()
    elif dtype == "bool":
        values = (rng.random(spec.shape) < 0.5) | (spec.low > 0)
    else:
        low = math.ceil(max(spec.low, 0) if dtype == "uint8" else spec.low)
        values = rng.integers(low, max(math.ceil(spec.high), low + 1), spec.shape)
    return rounded(spec.then(np.asarray(values)) if spec.then else values, dtype)


def to_tensor(torch, values, dtype, device, strided=False):
    """With `strided`, a view at an offset, with gaps, and with its dimensions in reverse order in memory."""
    if not strided:
        return torch.tensor(np.array(values), dtype=getattr(torch, dtype), device=device)
    base = np.ones([2 * size + 1 for size in values.shape[::-1]] + [2], values.dtype)
    key = (*[slice(1, None, 2)] * values.ndim, 1)
    base[key] = values.T
    return to_tensor(torch, base, dtype, device)[key].permute(list(range(values.ndim))[::-1])


def read(value):
    if not hasattr(value, "requires_grad"):
        array = np.asarray(value)
        return Result(array, str(array.dtype))
    dtype = dtype_name(value)
    return Result(np.array(value.tolist(), wide_dtype(dtype)).reshape(tuple(value.shape)), dtype)


def flatten(value):
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in flatten(item)]
    return [] if value is None else [value]


def resolve(torch, path):
    """The function at `path`, or None."""
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), torch)


class Sample:
    """A case in one dtype, with its values drawn."""

    def __init__(self, op, case, dtype):
        self.op, self.case, self.dtype = op, case, dtype
        self.specs = [item for item in flatten([case.args, list(case.kwargs.values())]) if isinstance(item, T)]
        self.dtypes = [spec.dtype or dtype for spec in self.specs]
        rng = np.random.default_rng(0)
        self.arrays = [draw(spec, name, rng) for spec, name in zip(self.specs, self.dtypes)]
        self.differentiable = [i for i, spec in enumerate(self.specs) if spec.grad and self.dtypes[i] in TOLERANCES]

    def __str__(self):
        arguments = [*map(repr, self.case.args), *(f"{key}={value!r}" for key, value in self.case.kwargs.items())]
        return f"{self.op.name}({', '.join(arguments)}) in {self.dtype}"

    @contextlib.contextmanager
    def named(self, form=""):
        """Says which sample an exception came from."""
        try:
            yield
        except Exception as error:
            raise AssertionError(f"{self} {form}: {type(error).__name__}: {error}") from error

    def arguments(self, tensors, dtype_of, device):
        remaining = iter(tensors)

        def fill(item):
            if isinstance(item, tuple | list):
                return type(item)(map(fill, item))
            if isinstance(item, DType):
                return dtype_of(item.name or self.dtype)
            return next(remaining) if isinstance(item, T) else device if isinstance(item, Device) else item

        return fill(self.case.args), {key: fill(value) for key, value in self.case.kwargs.items()}

    def tensors(self, torch, device, strided=False):
        return [to_tensor(torch, array, dtype, device, strided) for array, dtype in zip(self.arrays, self.dtypes)]

    def call(self, torch, device, tensors, path=None, **more):
        args, kwargs = self.arguments(tensors, lambda name: getattr(torch, name), device)
        if self.op.random:
            torch.manual_seed(0)
        if self.op.call and not path:
            return self.op.call(torch, *args, **kwargs)
        return resolve(torch, path or self.op.path)(*args, **kwargs, **more)

    def run(self, torch, device, strided=False, path=None):
        return [read(item) for item in flatten(self.call(torch, device, self.tensors(torch, device, strided), path))]

    def expected(self):
        args, kwargs = self.arguments([array.copy() for array in self.arrays], wide_dtype, "cpu")
        with np.errstate(all="ignore"):
            arrays = [np.asarray(item) for item in flatten(self.op.reference(*args, **kwargs))]
        dtypes = [self._dtype_for(array) for array in arrays]
        asked = self.case.kwargs.get("dtype")
        if self.case.result_dtype or isinstance(asked, DType):
            dtypes[0] = self.case.result_dtype or asked.name or self.dtype
        return [Result(rounded(array, dtype), dtype) for array, dtype in zip(arrays, dtypes)]

    def _dtype_for(self, array):
        double = self.dtype in ("float64", "complex128")
        if array.dtype.kind == "c":
            return "complex128" if double else "complex64"
        if array.dtype.kind == "f":
            return self.dtype if self.dtype in FLOATING else "float64" if double else "float32"
        return "int64" if array.dtype == np.uint64 else str(array.dtype)


def samples(op, dtypes=None):
    for dtype in op.dtypes:
        if dtypes is None or dtype in dtypes:
            yield from (Sample(op, case, dtype) for case in op.cases if case.dtypes is None or dtype in case.dtypes)


def failing_sample(op, failure):
    return Sample(op, failure.call, "float32" if "float32" in op.dtypes else op.dtypes[-1])


def assert_same(actual, expected, tolerance=1, values=True):
    """Compares two lists of results."""
    assert len(actual) == len(expected), f"{len(actual)} results, expected {len(expected)}"
    for got, want in zip(actual, expected):
        assert got.dtype == want.dtype, f"dtype {got.dtype}, expected {want.dtype}"
        assert got.values.shape == want.values.shape, f"shape {got.values.shape}, expected {want.values.shape}"
        if not values or np.array_equal(got.values, want.values):
            continue
        if want.dtype not in TOLERANCES:
            np.testing.assert_array_equal(got.values, want.values)
            continue
        rtol, atol = (tolerance * bound for bound in TOLERANCES[want.dtype])
        if not np.allclose(got.values, want.values, rtol, atol, equal_nan=True):
            np.testing.assert_allclose(got.values, want.values, rtol, atol)


def noise(shape, dtype, rng):
    return draw(T(*shape, low=-1, high=1), dtype, rng)


class Derivatives:
    """A sample as a function of its differentiable tensors, at `order` 0. At each higher order the function is the
    vector-Jacobian product of the one below, and takes that product's vectors as further inputs."""

    def __init__(self, sample, torch, device, order):
        self.sample, self.torch, self.device = sample, torch, device
        self.below = Derivatives(sample, torch, device, order - 1) if order else None
        if self.below is None:
            self.point = [Result(sample.arrays[i], sample.dtypes[i]) for i in sample.differentiable]
        else:
            rng = np.random.default_rng(order)
            vectors = [Result(noise(r.values.shape, r.dtype, rng), r.dtype) for r in self.below.at(self.below.point)]
            self.point = self.below.point + vectors

    def at(self, point):
        leaves = [to_tensor(self.torch, *item, self.device).requires_grad_() for item in point]
        return [read(output) for output in self._apply(leaves, create_graph=False)]

    def _apply(self, leaves, create_graph):
        if self.below is None:
            tensors = self.sample.tensors(self.torch, self.device)
            for position, leaf in zip(self.sample.differentiable, leaves):
                tensors[position] = leaf.clone()  # an op may write to its argument
            outputs = flatten(self.sample.call(self.torch, self.device, tensors))
            return [y for y in outputs if hasattr(y, "requires_grad") and dtype_name(y) in TOLERANCES]
        inputs, vectors = leaves[: len(self.below.point)], leaves[len(self.below.point) :]
        pairs = [(y, v) for y, v in zip(self.below._apply(inputs, create_graph=True), vectors) if y.requires_grad]
        gradients = [None] * len(inputs)
        if pairs:
            outputs, vectors = zip(*pairs)
            gradients = self.torch.autograd.grad(outputs, inputs, vectors, allow_unused=True, create_graph=create_graph)
        return [self.torch.zeros_like(x) if gradient is None else gradient for x, gradient in zip(inputs, gradients)]


def gradients(sample, torch, device):
    product = Derivatives(sample, torch, device, order=1)
    return product.at(product.point)


def assert_matches_finite_differences(product, tolerance, step=1e-6):
    """Checks a vector-Jacobian product along one random direction for each input."""
    function, rng = product.below, np.random.default_rng(7)
    vectors = product.point[len(function.point) :]

    def weighted(position, shift):
        point = list(function.point)
        point[position] = Result(point[position].values + shift, point[position].dtype)
        outputs = (np.where(np.isfinite(y.values), y.values, 0) for y in function.at(point))
        return sum(np.vdot(v.values, y).real for v, y in zip(vectors, outputs))

    for position, (x, gradient) in enumerate(zip(function.point, product.at(product.point))):
        assert (gradient.values.shape, gradient.dtype) == (x.values.shape, x.dtype)
        if x.dtype not in ("float64", "complex128"):
            continue
        direction = noise(x.values.shape, x.dtype, rng)
        numeric = (weighted(position, step * direction) - weighted(position, -step * direction)) / (2 * step)
        analytic = np.vdot(gradient.values, direction).real
        bound = 1e-6 * tolerance * (1 + np.abs(gradient.values * direction).sum())
        assert abs(analytic - numeric) <= bound, f"input {position}: autograd {analytic}, differences {numeric}"

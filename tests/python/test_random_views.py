"""Random programs of views, copies, writes, dtypes and NumPy sharing, held against PyTorch."""

import copy
import math
import pickle
import random

import numpy as np
import pytest

import treadle

pytestmark = [pytest.mark.peer, pytest.mark.filterwarnings("ignore::UserWarning")]

COMPUTING = ["uint8", "int16", "int32", "int64", "float16", "float32", "float64", "complex64", "complex128"]
DTYPES = [*COMPUTING, "bool", "bfloat16", "uint16", "uint32", "uint64", "float8_e4m3fn", "float8_e5m2"]
NOT_IN_NUMPY = ("bfloat16", "float8")


def name_of(x):
    return str(x.dtype).removeprefix("torch.")


def is_plain(x):
    return not x.is_conj() and not x.is_neg()


def fits_numpy(x):
    return is_plain(x) and not name_of(x).startswith(NOT_IN_NUMPY)


class Choices:
    """Picks steps by looking at PyTorch's tensors. A step is a function of a library and its list of tensors."""

    def __init__(self, seed, torch, tensors):
        self.rng, self.torch, self.tensors = random.Random(seed), torch, tensors

    def is_tame(self, x):
        """Bytes of another dtype may be NaNs, -0, huge numbers or bools of 2, on which libraries need not agree."""
        if x.dtype == self.torch.bool:
            return bool((x.view(self.torch.uint8) <= 1).all())
        parts = self.torch.view_as_real(x.to(self.torch.complex128).resolve_conj().resolve_neg())
        return bool(((parts < 100) & (parts == parts.round()) & ~parts.signbit()).all())

    def overlaps_itself(self, x):
        places = self.torch.arange(x.untyped_storage().nbytes()).as_strided(x.shape, x.stride())
        return len(places.unique()) < x.numel()

    def new(self):
        shape = [self.rng.choice([2, 2, 3, 4]) for _ in range(self.rng.randint(1, 4))]
        dtype, shares = self.rng.choice(DTYPES), self.rng.random() < 0.3
        numbers = np.array(self.rng.choices(range(7), k=math.prod(shape))).reshape(shape)
        if shares and not dtype.startswith(NOT_IN_NUMPY):
            return lambda lib, _: lib.from_numpy(numbers.astype(dtype).T)
        return lambda lib, _: lib.tensor(numbers).to(getattr(lib, dtype))

    def view(self, x):
        rng, dtype = self.rng, self.rng.choice(DTYPES)
        order, dim = rng.sample(range(x.dim()), x.dim()), rng.randrange(max(x.dim(), 1))
        key = tuple(rng.choice([slice(None), slice(1, None), slice(None, None, 2), size - 1]) for size in x.shape)
        strided = [rng.randint(2, 3)] * 2, [rng.randint(0, 4), rng.randint(1, 2)], rng.randint(0, 3)
        return rng.choice(
            [
                lambda _, y: y.permute(order),
                lambda _, y: y[key],
                lambda _, y: y.expand(2, *y.shape) if y.dim() < 4 else y,
                lambda _, y: y.view(-1),
                lambda lib, y: y.view(getattr(lib, dtype)),
                lambda lib, y: y.view(getattr(lib, dtype)),
                lambda _, y: y.as_strided(*strided),
                lambda _, y: y.new_empty(0).set_(y.untyped_storage()),
                lambda _, y: y.conj(),
                lambda _, y: y.real if dim % 2 else y.imag,
                lambda lib, y: lib.view_as_real(y) if y.is_complex() else y.detach(),
                lambda lib, y: lib.view_as_complex(y) if name_of(y) in ("float32", "float64") else y.data,
                lambda _, y: copy.deepcopy(y.resolve_conj().resolve_neg()),
                lambda _, y: pickle.loads(pickle.dumps(y)) if name_of(y) in COMPUTING and is_plain(y) else y,
            ]
        )

    def conversion(self, x):
        dtype = self.rng.choice(DTYPES)
        format_name = self.rng.choice(["preserve_format", "contiguous_format", "channels_last"])
        steps = [
            lambda _, y: y.flatten(),
            lambda _, y: y.reshape(-1, *y.shape[-1:]),
            lambda _, y: y.contiguous(),
            lambda lib, y: y.clone(memory_format=getattr(lib, format_name)),
            lambda lib, y: y.to(memory_format=getattr(lib, format_name)),
            lambda lib, y: y.to(getattr(lib, dtype)),
            lambda lib, y: lib.ones_like(y),
        ]
        arithmetic = [
            lambda _, y: y * 2,
            lambda _, y: y == 1,
            lambda _, y: y.contiguous() + y,
            lambda _, y: y + y[..., :1],
        ]
        return self.rng.choice(steps + arithmetic * (name_of(x) in COMPUTING and x.dim() > 0))

    def write(self, x):
        number = self.rng.randint(0, 5)
        numbers = np.array(self.rng.choices(range(5), k=x.numel())).reshape(x.shape)

        def through_numpy(_, y):
            y.numpy()[...] = numbers

        steps = [lambda _, y: y.fill_(number), lambda lib, y: y.copy_(lib.tensor(numbers))]
        if fits_numpy(x):
            steps.append(through_numpy)
        if name_of(x) in [*COMPUTING, "bool"] and x.dim() > 0 and self.is_tame(x):
            steps += [
                lambda lib, y: y.masked_fill_(lib.tensor(numbers > 2), number),
                lambda lib, y: y.index_put_([lib.tensor([len(y) - 1])], lib.ones((), dtype=y.dtype)),
                lambda _, y: y.mul_(y.clone()),
            ]
        return self.rng.choice(steps)

    def step(self):
        kind = self.rng.choices([self.new, self.view, self.conversion, self.write], [1, 6, 3, 4])[0]
        if kind == self.new or not self.tensors:
            return self.new()
        index = self.rng.randrange(len(self.tensors))
        x = self.tensors[index]
        if (kind == self.conversion and not self.is_tame(x)) or (kind == self.write and self.overlaps_itself(x)):
            return self.step()
        action = kind(x)
        return lambda lib, tensors: action(lib, tensors[index])


def describe(x, tensors):
    """All but the elements, which to read would run the pending work."""
    sharing = [y.untyped_storage() is x.untyped_storage() for y in tensors]
    strides = [stride for size, stride in zip(x.shape, x.stride()) if size > 1]
    return name_of(x), tuple(x.shape), strides, x.storage_offset(), sharing, [x is y for y in tensors]


def elements(lib, x):
    return repr((x.view(lib.uint8) != 0 if x.dtype == lib.bool and lib is not treadle else x).tolist())


@pytest.mark.parametrize("seed", range(400))
def test_values_strides_and_aliasing_are_pytorchs(seed, torch):
    ours, theirs, arrays = [], [], []
    choices = Choices(seed, torch, theirs)
    for count in range(40):
        step = choices.step()
        try:
            expected = step(torch, theirs)
        except RuntimeError:
            with pytest.raises(RuntimeError):
                step(treadle, ours)
            continue
        actual = step(treadle, ours)
        if expected is None:
            continue
        assert describe(actual, ours) == describe(expected, theirs), f"step {count}"
        # The stride of a dimension of size 1 means nothing, but it decides which views are refused.
        if expected.numel() and 1 not in expected.shape:
            ours.append(actual)
            theirs.append(expected)
        if choices.rng.random() < 0.2:
            assert elements(treadle, actual) == elements(torch, expected), f"step {count}"
        if choices.rng.random() < 0.05 and fits_numpy(expected):
            arrays.append((actual.numpy(), expected.numpy()))
    for actual, expected in zip(ours, theirs):
        assert elements(treadle, actual) == elements(torch, expected)
        assert actual.untyped_storage().tolist() == expected.untyped_storage().tolist()
    for actual, expected in arrays:
        assert actual.tobytes() == expected.tobytes()

"""The many ways in which programs spell one call."""

import numpy as np
import pytest

#: Expressions and their values, where `x` is [[0, 1, 2], [3, 4, 5]] in float32, and `i` is [2, 0, 1].
SPELLINGS = [
    ("x.sum(axis=0, keepdims=True)", [[3, 5, 7]]),
    ("x.max(dim=1, keepdim=True).indices", [[2], [2]]),
    ("lib.max(x, other=x.flip(0))[0]", [3, 4, 5]),
    ("lib.max(x, 0, out=(lib.empty(3), i))[1]", [1, 1, 1]),
    ("lib.cat([i, i], axis=0, out=lib.empty(0, dtype=lib.long))", [2, 0, 1, 2, 0, 1]),
    ("lib.split(x, split_size_or_sections=[1, 2], dim=1)[0]", [[0], [3]]),
    ("x.split(split_size=i[0], dim=-1)[1]", [[2], [5]]),
    ("x.view(i[0] + 1, np.int64(-1))[2]", [4, 5]),
    ("x.reshape(shape=lib.Size([6]))[-1]", 5),
    ("x.permute(dims=(1, 0))[0]", [0, 3]),
    ("x[None, None].squeeze(0, 1)[1]", [3, 4, 5]),
    ("x[0].add_(2, x[1])", [6, 9, 12]),
    ("x[0].sub(2, x[1])", [-6, -7, -8]),
    ("x[0].addcmul_(2, x[0], x[1])", [0, 9, 22]),
    ("x[0].addcdiv(2, x[1], x[1])", [2, 3, 4]),
    ("x[0].add(x[0], alpha=x[0, 2])", [0, 3, 6]),
    ("np.float32(2) * x[0] + np.ones(3)", [1, 3, 5]),
    ("(i << 2) + (8 >> i) + (1 << i)", [14, 9, 10]),
    ("i.__ilshift__(3).__irshift__(1)", [8, 0, 4]),
    ("lib.arange(0.5, 4, 1.5, dtype=lib.int64)", [0, 1, 2, 3]),
    ("lib.zeros(size=(2,), dtype=int)", [0, 0]),
    ("lib.tensor([x[0, 1], x[1, 1]])", [1, 4]),
    ("lib.LongTensor(range(2))", [0, 1]),
    ("lib.Tensor(np.int64(2)).zero_()", [0, 0]),
    ("lib.Tensor(size=(1, 2), device='cpu').zero_()", [[0, 0]]),
    ("lib.ShortTensor(np.array([3]), device='cpu')", [3]),
    ("x.new(size=(2,)).zero_()", [0, 0]),
    ("np.array(lib.broadcast_shapes((2, 1), 3, ()))", [2, 3]),
    ("np.array([isinstance(each, lib.autograd.Variable) for each in (x, 1)])", [True, False]),
    ("np.array([isinstance(x, kind) for kind in (lib.FloatTensor, lib.cuda.FloatTensor)])", [True, False]),
    ("np.array({(2, 3): 1}[x.shape])", 1),
    ("x.new([7]).type(lib.LongTensor)", [7]),
    ("i[lib.newaxis]", [[2, 0, 1]]),
    ("(x * 1j).mH[0]", [0, -3j]),
    ("np.array([lib.numel(x), x.itemsize, x.get_device()])", [6, 4, -1]),
    ("np.array([lib.is_floating_point(x), lib.is_floating_point(i), lib.is_complex(x)])", [True, False, False]),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("expression", "expected"), SPELLINGS, ids=[spelling[0] for spelling in SPELLINGS])
def test_spelling(lib, expression, expected):
    scope = {"lib": lib, "np": np, "x": lib.arange(6.0).reshape(2, 3), "i": lib.tensor([2, 0, 1])}
    assert eval(expression, scope).tolist() == expected


def test_the_parts_of_a_complex_tensor_can_be_assigned(lib):
    z = lib.tensor([1 + 2j, 3 - 1j])
    z.real = lib.tensor([5.0, 6.0])
    z[1:].imag = 7
    assert z.tolist() == [5 + 2j, 6 + 7j]


def test_writes_to_the_parts_reach_the_complex_tensor(lib):
    z = lib.tensor([[1 + 2j, 3 - 1j], [4j, 5]])
    real, imag = z.t().real, z.imag
    real[1] *= 10
    imag[imag < 0] = 9
    z.real[0, 0] = 7
    assert z.tolist() == [[7 + 2j, 30 + 9j], [4j, 50]]


def test_writes_by_index_to_the_parts_reach_the_complex_tensor(lib):
    z = lib.zeros(3, dtype=lib.complex64)
    z.real[lib.tensor([0, 2])] = 5
    z.imag.index_fill_(0, lib.tensor([1]), 2)
    assert z.tolist() == [5, 2j, 5]


@pytest.mark.filterwarnings("ignore")
def test_a_view_that_out_reshapes_stays_a_view(lib):
    whole = lib.zeros(6)
    lib.add(lib.ones(2, 2), 1, out=whole[1:5])
    assert whole.tolist() == [0, 2, 2, 2, 2, 0]

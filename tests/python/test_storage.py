"""Storages are bytes: views of other dtypes, storages themselves, and memory that comes from elsewhere."""

import array
import copy
import io
import math
import pickle
import struct

import numpy as np
import pytest

import treadle

FLOAT8 = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]


def test_a_view_of_another_dtype_sees_and_makes_writes(device):
    x = treadle.ones(2, 2, device=device)
    bits, octets = x.view(treadle.int32), x.view(treadle.uint8)
    before = bits.clone()
    x[0, 1] = -2
    assert bits.tolist() == [[0x3F800000, -0x40000000], [0x3F800000] * 2]
    octets[1, 3] = 0x40
    bits[1, 1] = 0
    assert x.tolist() == [[1, -2], [4, 0]]
    assert x.view(treadle.float64)[1].item() == struct.unpack("d", struct.pack("2f", 4, 0))[0]
    assert bits.flip(0, 1).tolist() == [[0, 0x40800000], [-0x40000000, 0x3F800000]]
    assert before.unique().tolist() == [0x3F800000]


def test_bytes_that_are_no_whole_number_of_elements_stay(device):
    octets = treadle.arange(7, dtype=treadle.uint8, device=device)
    words = octets[2:6].view(treadle.int16)
    words += 0x101
    words[treadle.tensor([0], device=device)] = -1
    assert octets.tolist() == [0, 1, 255, 255, 5, 6, 6]


def test_views_of_other_dtypes_have_shapes_on_meta():
    x = treadle.ones(2, 4, device="meta")
    x.view(treadle.int16)[0] += 1
    assert (x.view(treadle.complex64) * 2).real.shape == (2, 2)
    assert copy.deepcopy(x[1]).to(treadle.float8_e5m2).float().shape == (4,)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda lib: lib.ones(3).view(lib.float64), "divisible"),
        (lambda lib: lib.ones(3)[1:].view(lib.float64), "divisible"),
        (lambda lib: lib.ones(2, 2).t().view(lib.uint8), "must be 1"),
        (lambda lib: lib.ones(()).view(lib.uint8), "dim"),
        (lambda lib: lib.view_as_complex(lib.ones(2, 2).t()), "stride"),
        (lambda lib: lib.ones(4).as_strided([2, 2], [2, 1], 1), "out of bounds"),
        (lambda lib: lib.ones(4).as_strided([2], [-1], 3), "egative"),
        (lambda lib: lib.ones(4).as_strided([5, 5], [2**62, 2**62]), "stride"),
        (lambda lib: lib.ones(2, requires_grad=True).resize_(3), "require"),
        (lambda lib: lib.from_numpy(np.ones(2)).resize_(3), "cannot grow|not resizable"),
    ],
)
def test_a_view_that_cannot_be_is_refused(lib, make, cause):
    with pytest.raises(RuntimeError, match=cause):
        make(lib)


def test_the_parts_of_complex_numbers_are_views(device):
    z = treadle.zeros(2, 2, dtype=treadle.complex64, device=device)
    real, pairs = z.real, treadle.view_as_real(z)
    z += 1 + 2j
    assert (real.tolist(), pairs[0].tolist()) == ([[1, 1]] * 2, [[1, 2]] * 2)
    z.imag[0] = 5
    pairs[1, 0, 0] = 7
    treadle.view_as_complex(pairs[:, 1]).mul_(1j)
    assert z.tolist() == [[1 + 5j, -5 + 1j], [7 + 2j, -2 + 1j]]
    assert pairs.flatten()[1:4].tolist() == [5, -5, 1]


def test_a_conjugate_is_a_view(device):
    z = treadle.tensor([[1 + 2j, 3 + 4j]], device=device)
    adjoint, parts = z.mH, z.conj().imag
    resolved = adjoint.resolve_conj()
    z += 1j
    assert (adjoint.tolist(), parts.flip(1).tolist()) == ([[1 - 3j], [3 - 5j]], [[-5, -3]])
    adjoint[treadle.tensor([0], device=device)] = 6j
    parts[0, 1] -= 2
    assert (z.tolist(), resolved.tolist()) == ([[-6j, 3 + 7j]], [[1 - 2j], [3 - 4j]])
    z.conj().copy_(z)
    assert (z @ adjoint).item() == 36 + 58
    assert (adjoint.is_conj(), parts.is_neg(), adjoint.conj().is_conj(), resolved.is_conj()) == (
        True,
        True,
        False,
        False,
    )

    treadle.save([z, adjoint], file := io.BytesIO())
    saved = treadle.load(io.BytesIO(file.getvalue()))[1]
    for other in (saved, copy.deepcopy(adjoint), pickle.loads(pickle.dumps(adjoint)), adjoint.numpy(force=True)):
        assert other.tolist() == [[-6j], [3 + 7j]]
    with pytest.raises(RuntimeError, match="resolve_conj"):
        treadle.view_as_real(adjoint)


def test_gradients_follow_writes_through_parts(lib):
    def through_parts(z, w):
        z = z.clone()
        stale = z.conj().imag
        z.real[1:] = w[1:] * 3
        lib.view_as_real(z)[0].mul_(2)
        z.conj()[2].mul_(w[0] * 1j)
        z.conj().imag[0] += w[1]
        pairs = lib.stack([w, stale], -1)
        lib.view_as_complex(pairs)[:2].mul_(z[1:])
        return z, pairs

    z, w = lib.randn(3, dtype=lib.complex128, requires_grad=True), lib.randn(3, dtype=lib.float64, requires_grad=True)
    assert lib.autograd.gradcheck(through_parts, (z, w))


def test_as_strided_has_a_gradient_where_elements_repeat(lib):
    x = lib.randn(6, dtype=lib.float64, requires_grad=True)
    assert lib.autograd.gradcheck(lambda x: (x * 1).as_strided([3, 2], [1, 1], 1), (x,))
    assert lib.autograd.gradcheck(lambda x: (x * 1).expand(2, 6).as_strided([2, 2], [2, 1]), (x,))


def test_set_and_resize_keep_the_storage(lib):
    x = lib.arange(6.0)
    head, y = x[:2], lib.empty(0).set_(x.untyped_storage(), 1, (2, 2), (1, 2))
    assert y.tolist() == [[1, 3], [2, 4]]
    x.resize_(2, 4)[1] = 9
    y.resize_(1).zero_()
    assert (x.tolist(), head.tolist()) == ([[0, 0, 2, 3], [9] * 4], [0, 0])
    assert head.untyped_storage() is x.untyped_storage()
    assert x.untyped_storage().nbytes() == 32
    assert y.set_(x).is_set_to(x)
    assert y.as_strided_([2], [4], 2).tolist() == [2, 9]
    assert y.set_().shape == (0,)
    assert lib.empty_strided([2, 3], [1, 4]).untyped_storage().nbytes() == 40
    assert lib.asarray(x.untyped_storage(), dtype=x.dtype).tolist() == x.flatten().tolist()


def test_a_storage_grows_on_any_device(device):
    x = treadle.tensor([1, 2, 3], dtype=treadle.int16, device=device)
    wide = x[:2].view(treadle.int32).resize_(3)
    wide[2] = 5
    assert (x.tolist(), wide.tolist()) == ([1, 2, 3], [0x20001, 3, 5])


def test_a_slice_of_a_storage_is_a_view(lib):
    x = lib.zeros(3, dtype=lib.int32)
    part = lib.empty(0, dtype=lib.int16).set_(x.untyped_storage()[5:9])
    part += 0x0102
    x[2] += 2
    assert (x.tolist(), part.tolist(), part.storage_offset()) == ([0, 0x02010200, 3], [0x0102, 0x0302], 0)


def test_a_shared_file_gets_the_writes(lib, tmp_path):
    path = str(tmp_path / "numbers")
    lib.from_file(path, shared=True, size=2, dtype=lib.int16).fill_(0x0201)
    assert (tmp_path / "numbers").read_bytes() == b"\1\2\1\2"


def test_a_private_file_is_read_by_slices_that_stay_views(tmp_path):
    path = tmp_path / "numbers"
    path.write_bytes(b"\7" + struct.pack("2f", 1, 2))
    storage = treadle.UntypedStorage.from_file(path, shared=False, nbytes=9)
    numbers = treadle.asarray(storage[1:9], dtype=treadle.uint8).view(treadle.float32)
    numbers[0] = 4
    assert bytes(storage.tolist()) == b"\7" + struct.pack("2f", 4, 2)
    storage[8] = 0xC0
    assert path.read_bytes() == b"\7" + struct.pack("2f", 1, 2)

    unread = treadle.UntypedStorage.from_file(path, shared=False, nbytes=9)
    path.write_bytes(bytes(10))
    assert numbers.tolist() == [4, -2]
    with pytest.raises(RuntimeError, match="has changed"):
        unread[:4]
    with pytest.raises(RuntimeError, match="smaller than 11"):
        treadle.UntypedStorage.from_file(path, shared=False, nbytes=11)


@pytest.mark.parametrize("offset", [0, 1])
def test_frombuffer_shares_at_any_offset(lib, offset):
    data = bytearray(offset) + struct.pack("3f", 1, 2, 3)
    x = lib.frombuffer(data, dtype=lib.float32, offset=offset)
    doubled = x * 2
    x[1:] += 1
    data[offset + 3] = 0xBF
    assert (struct.unpack_from("3f", data, offset), x.tolist()) == ((-1, 3, 4), [-1, 3, 4])
    assert doubled.tolist() == [2, 4, 6]
    with pytest.raises(ValueError, match="buffer"):
        lib.frombuffer(data, dtype=lib.float64, offset=offset)


def test_what_can_be_shared_is(lib):
    makers = [lib.asarray, lib.as_tensor, lib.FloatTensor, lib.Tensor, lib.ones(1).new, lambda a: lib.asarray(a.data)]
    numbers = np.zeros(2, "float32")
    for make in makers:
        make(numbers).add_(1)
    lib.asarray(numbers, copy=True).add_(1)
    lib.asarray(numbers, dtype=lib.float64).add_(1)
    assert numbers.tolist() == [len(makers)] * 2
    assert lib.asarray(array.array("h", [1, 2]), dtype=lib.int16).tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"alias|copy=False"):
        lib.asarray(numbers, dtype=lib.float64, copy=False)


@pytest.mark.filterwarnings("ignore:.*not writable")
def test_a_read_only_view_sees_the_writes_of_its_owner(lib):
    numbers = np.zeros(2, "float32")
    frozen = numbers[:]
    frozen.flags.writeable = False
    tensors = lib.from_numpy(frozen), lib.frombuffer(numbers.data.toreadonly(), dtype=lib.float32)
    numbers[1] = 3
    assert [x.tolist() for x in tensors] == [[0, 3]] * 2


def test_memory_that_cannot_be_written_is_copied():
    data = bytes(2)
    for x in (treadle.frombuffer(data, dtype=treadle.uint8), treadle.from_numpy(np.frombuffer(data, "uint8"))):
        assert (x.add_(1).tolist(), data) == ([1, 1], b"\0\0")


def test_out_is_resized_within_its_storage(lib):
    whole = lib.zeros(4)
    lib.add(lib.ones(2), 1, out=whole[1:1])
    assert whole.tolist() == [0, 2, 2, 0]


def test_copies_of_views_alias_as_in_pytorch(lib):
    x = lib.arange(6.0).view(2, 3)
    whole, column, parameter = copy.deepcopy([x, x[:, 1], lib.nn.Parameter(x[0])])
    column += 10
    assert (whole.tolist(), parameter.tolist()) == ([[0, 11, 2], [3, 14, 5]], [0, 1, 2])
    whole, column = pickle.loads(pickle.dumps([x, x[:, 1]]))
    column += 10
    assert (whole.tolist(), column.stride(), column.storage_offset()) == (x.tolist(), (3,), 1)


def written_later(octets):
    mask = treadle.zeros(4, dtype=treadle.bool)
    mask.numpy().view("uint8")[:] = octets
    return mask


@pytest.mark.parametrize(
    "make",
    [
        lambda octets: treadle.tensor(octets.view(bool)),
        lambda octets: treadle.tensor([octets.view(bool)])[0],
        lambda octets: treadle.from_numpy(octets.view(bool)),
        lambda octets: treadle.from_dlpack(octets.view(bool)),
        lambda octets: treadle.frombuffer(octets, dtype=treadle.bool),
        lambda octets: treadle.frombuffer(bytes(octets), dtype=treadle.bool),
        lambda octets: treadle.tensor(octets).view(treadle.bool),
        lambda octets: pickle.loads(pickle.dumps(treadle.from_numpy(octets.view(bool)))),
        written_later,
    ],
)
def test_any_byte_but_zero_is_one_true(make, device):
    mask = make(np.uint8([255, 0, 2, 1]))
    assert mask[treadle.tensor([0, 2])].sum().item() == 2
    mask = mask.to(device)
    assert (mask.sum().item(), mask.float().tolist(), (~mask).tolist()) == (
        3,
        [1, 0, 1, 1],
        [False, True, False, False],
    )
    assert treadle.arange(4, device=device)[mask].tolist() == [0, 2, 3]
    mask[treadle.tensor([1], device=device)] = True
    mask[3] = False
    assert (mask & mask.flip(0)).tolist() == [False, True, True, False]


@pytest.mark.parametrize("name", ["uint16", "uint32", "uint64"])
def test_wide_unsigned_integers_convert_as_numpys(name, device):
    most = int(np.iinfo(name).max)
    numbers = np.array([0, 1, most // 2, most // 2 + 1, most // 2 + most // 4096 + 2, most], name)
    x = treadle.tensor(numbers).to(device)
    assert (x.dtype, x.tolist(), treadle.iinfo(x.dtype).max) == (getattr(treadle, name), numbers.tolist(), most)
    assert treadle.equal(x, treadle.tensor(numbers.tolist(), dtype=x.dtype, device=device))
    assert str(most) in repr(x)
    for other in ("bool", "int8", "int64", "uint16", "uint32", "uint64", "float32", "float64", "complex128"):
        np.testing.assert_array_equal(x.to(getattr(treadle, other)).cpu().numpy(), numbers.astype(other), strict=True)
    assert x[:4].double().to(x.dtype).tolist() == numbers[:4].astype("float64").astype(name).tolist()


def test_dtypes_for_storing_move_but_refuse_what_they_cannot_compute(device):
    x = treadle.tensor([1.5, -2, 0], device=device).to(treadle.float8_e4m3fn)
    x[2] = 448
    assert treadle.cat([x.flip(0), x[treadle.tensor([1], device=device)]]).tolist() == [448, -2, 1.5, -2]
    assert (x == 1.5).tolist() == [True, False, False]
    for compute in (lambda: x + x, lambda: x @ x, x.sort, treadle.ones(2, device=device).to(treadle.uint64).max):
        with pytest.raises(NotImplementedError, match=r"(float8_e4m3fn|uint64) is not supported"):
            compute()
    with pytest.raises(RuntimeError, match="no dtype that holds both"):
        x + x.float()


@pytest.mark.parametrize("name", FLOAT8)
def test_every_8_bit_float_converts_back_to_itself(name, device):
    codes = treadle.arange(1, 256, device=device).byte()
    numbers = codes.view(getattr(treadle, name)).float()
    assert repr(numbers.tolist()) == repr(codes.view(getattr(treadle, name)).tolist())
    assert numbers[numbers.isfinite()].max().item() == treadle.finfo(getattr(treadle, name)).max
    assert ((numbers.to(getattr(treadle, name)).view(treadle.uint8) == codes) | numbers.isnan()).all()


@pytest.mark.peer
@pytest.mark.parametrize("name", FLOAT8)
def test_8_bit_floats_round_as_pytorchs(name, torch):
    halves = np.arange(1 << 16, dtype="uint32") << 16
    numbers = np.concatenate([halves - 1, halves, halves + 1]).view("float32")
    numbers = np.append(numbers[~np.isnan(numbers)], np.float32(math.nan))
    ours, theirs = (lib.tensor(numbers).to(getattr(lib, name)) for lib in (treadle, torch))
    np.testing.assert_array_equal(ours.view(treadle.uint8).numpy(), theirs.view(torch.uint8).numpy())
    np.testing.assert_array_equal(ours.float().numpy(), theirs.float().numpy())
    assert repr(torch.from_dlpack(ours[::97]).tolist()) == repr(theirs[::97].tolist())
    assert repr(treadle.tensor(numbers[::97].tolist(), dtype=ours.dtype).tolist()) == repr(theirs[::97].tolist())
    assert treadle.finfo(ours.dtype).tiny == torch.finfo(theirs.dtype).tiny


@pytest.mark.parametrize("name", ["uint16", "uint32", "uint64", *FLOAT8])
def test_dtypes_for_storing_are_saved_and_loaded(name, lib, device):
    file = io.BytesIO()
    x = lib.tensor([[1, 2], [4, 128]]).to(getattr(lib, name))
    lib.save([x, x[1], x.dtype], file)
    whole, row, dtype = treadle.load(io.BytesIO(file.getvalue()), map_location=device)
    row[0] = 8
    assert (whole.dtype, whole.float().tolist()) == (dtype, [[1, 2], [8, 128]])


def test_views_of_several_dtypes_are_saved_with_their_elements():
    z, file = treadle.tensor([1 + 2j, 3 + 4j]), io.BytesIO()
    treadle.save([z, z.imag, z.view(treadle.int32)], file)
    loaded = treadle.load(io.BytesIO(file.getvalue()))
    assert [x.tolist() for x in loaded] == [z.tolist(), [2, 4], z.view(treadle.int32).tolist()]


def test_an_array_like_keeps_its_dtype():
    class Column:
        """As a pandas Series, it gives Python's numbers one by one, and NumPy's as an array."""

        def __len__(self):
            return 1

        def __getitem__(self, index):
            return [1700000000.5][index]

        def __array__(self, dtype=None, copy=None):
            return np.array([1700000000.5])

    for make in (treadle.tensor, treadle.as_tensor, treadle.asarray, lambda column: treadle.tensor([column])[0]):
        assert make(Column()).tolist() == [1700000000.5]

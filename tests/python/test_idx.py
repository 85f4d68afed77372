import gzip

import numpy as np
import pytest

import treadle
from idx_files import TYPE_CODES, idx_bytes, idx_header
from treadle.utils.data import read_idx

plain_and_gzipped = pytest.mark.parametrize("pack", [bytes, gzip.compress])
WHOLE = idx_bytes(np.arange(200, dtype=np.uint8).reshape(10, 20))


def read(tmp_path, contents):
    path = tmp_path / "données"
    path.write_bytes(contents)
    return read_idx(path)


@plain_and_gzipped
@pytest.mark.parametrize("dtype", TYPE_CODES)
@pytest.mark.parametrize("shape", [(), (5,), (0, 3), (2, 3, 4), (1,) * 7])
def test_every_type_and_rank(tmp_path, pack, dtype, shape):
    array = np.array(np.random.default_rng(0).integers(-(10**9), 10**9, shape)).astype(dtype)
    tensor = read(tmp_path, pack(idx_bytes(array)))
    assert (tensor.dtype, tensor.shape, tensor.tolist()) == (getattr(treadle, dtype), shape, array.tolist())


@pytest.mark.parametrize("length", [2**20 - 1, 2**20, 2**20 + 1, 5_000_000])
def test_a_file_larger_than_the_first_buffer_in_two_gzip_members(tmp_path, length):
    array = (np.arange(length) % 251).astype(np.uint8)
    contents = idx_bytes(array)
    assert np.array_equal(read(tmp_path, gzip.compress(contents[:99]) + gzip.compress(contents[99:], 1)).numpy(), array)


@plain_and_gzipped
@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "truncated: it ends inside its header"),
        (WHOLE[:10], "truncated: it ends inside its header"),
        (WHOLE[:-1], r"truncated: uint8 elements of shape \[10, 20\] take 200 bytes, but it has 199"),
        (WHOLE + b"\0", "too long: it goes on after the 200 bytes"),
        (b"<html>not found</html>", "not an IDX file: it starts with 0x3c68746d"),
        (b"\0\0\x0a\1" + WHOLE[4:], "not an IDX file"),
        (idx_header((2**31, 2**31)) + b"\0" * 9, "truncated: .* but it has 9"),
        (idx_header((2**32 - 1,) * 3, "float64"), "corrupt: no memory could hold the shape"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_bad_contents_are_refused(tmp_path, pack, contents, message):
    with pytest.raises(RuntimeError, match=f'read_idx: ".*données" is {message}'):
        read(tmp_path, pack(contents))


def test_a_damaged_gzip_stream_is_refused(tmp_path):
    packed = gzip.compress(WHOLE)
    for length in range(len(packed)):
        with pytest.raises(RuntimeError, match="truncated"):
            read(tmp_path, packed[:length])
    with pytest.raises(RuntimeError, match=r"corrupt.*données"):
        read(tmp_path, packed[:-8] + b"\0\0\0\0" + packed[-4:])


def test_paths_that_are_no_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        read_idx(tmp_path / "absent")
    with pytest.raises(OSError, match="directory"):
        read_idx(tmp_path)
    with pytest.raises(ValueError, match="null"):
        read_idx("a\0b")

"""DLPack, in both directions, without a copy."""

import gc
import weakref

import numpy as np
import pytest

import treadle
from treadle.utils.dlpack import to_dlpack

DTYPES = [
    "bool",
    "uint8",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]
VIEWS = [lambda x: x, lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[1, 2, ...], lambda x: x[:0]]


@pytest.mark.parametrize("dtype", DTYPES)
def test_any_dtype_and_layout_goes_both_ways(dtype):
    array = np.arange(12).reshape(3, 4).astype(dtype)
    tensor = treadle.tensor(array)
    for view in VIEWS:
        imported = treadle.from_dlpack(view(array))
        assert (imported.dtype, imported.tolist()) == (tensor.dtype, view(array).tolist())
        np.testing.assert_array_equal(np.from_dlpack(view(tensor)), view(array), strict=True)


def test_an_exported_tensor_stays_live():
    tensor = treadle.arange(4.0) * 2
    array = np.from_dlpack(tensor[1:])
    tensor.add_(1)
    assert array.tolist() == [3, 5, 7]
    earlier = tensor + 0
    array[0] = 50
    assert (earlier.tolist(), tensor.tolist()) == ([1, 3, 5, 7], [1, 50, 5, 7])
    del tensor
    treadle.full((4,), 9.0).tolist()
    assert array.tolist() == [50, 5, 7]


def test_an_imported_array_stays_live_and_is_released():
    array = np.zeros(3)
    tensor = treadle.from_dlpack(array)
    earlier = tensor + 1
    array[:] = 5
    tensor.mul_(2)
    assert (earlier.tolist(), array.tolist()) == ([1, 1, 1], [10, 10, 10])
    watcher = weakref.ref(array)
    del array
    assert watcher() is not None
    del tensor
    treadle.synchronize()
    gc.collect()
    assert watcher() is None


def test_a_capsule_serves_once(device):
    tensor = treadle.zeros(2, device=device)
    capsule = to_dlpack(tensor)
    treadle.from_dlpack(capsule).add_(1)
    assert tensor.tolist() == [1, 1]
    assert tensor.__dlpack_device__() == {"cpu": (1, 0), "cuda": (2, 0)}[device]
    with pytest.raises(RuntimeError, match="only once"):
        treadle.from_dlpack(capsule)


def test_copies_are_made_on_request_and_of_read_only_memory():
    array, tensor = np.zeros(2), treadle.zeros(2)
    treadle.from_dlpack(array, copy=True).add_(1)
    treadle.from_dlpack(tensor.__dlpack__(copy=True)).add_(1)
    assert array.tolist() == tensor.tolist() == [0, 0]
    array = np.frombuffer(bytes(16))
    treadle.from_dlpack(array).add_(1)
    assert array.tolist() == [0, 0]
    with pytest.raises(BufferError, match="read-only"):
        treadle.from_dlpack(array, copy=False)


def test_what_cannot_be_shared_is_named():
    with pytest.raises(BufferError, match="detach"):
        np.from_dlpack(treadle.ones(1, requires_grad=True))
    with pytest.raises(ValueError, match="negative"):
        treadle.from_dlpack(np.arange(3)[::-1])
    with pytest.raises(TypeError, match="list has no __dlpack__"):
        treadle.from_dlpack([1])


@pytest.mark.peer
@pytest.mark.parametrize("dtype", [*DTYPES, "bfloat16"])
def test_memory_is_shared_with_pytorch(dtype):
    import torch

    theirs = torch.zeros(2, 3, dtype=getattr(torch, dtype))
    ours = treadle.from_dlpack(theirs.t())
    ours[2, 0] = 1
    assert (ours.dtype, theirs[0, 2].item()) == (getattr(treadle, dtype), 1)

    ours = treadle.zeros(2, 3, dtype=getattr(treadle, dtype))
    theirs = torch.from_dlpack(ours.t())
    theirs[2, 0] = 1
    assert (theirs.dtype, ours[0, 2].item()) == (getattr(torch, dtype), 1)

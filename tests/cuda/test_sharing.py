"""A GPU's memory, shared through DLPack."""

import ctypes

import pytest
from against_cpu import whole_numbers

import treadle
from treadle.nn import functional as F


class Producer:
    """Another library's array. `version` is that of the protocol."""

    def __init__(self, tensor, version):
        self.tensor, self.version, self.streams = tensor, version, []
        self.__dlpack_device__ = tensor.__dlpack_device__

    def __dlpack__(self, stream=None, **options):
        if options and self.version == 0:
            raise TypeError("an unknown argument")
        self.streams.append(stream)
        return self.tensor.__dlpack__(**options)


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize(("device", "stream"), [("cuda", 1), ("cpu", None)])
def test_a_producer_on_a_gpu_is_told_the_stream(device, stream, version):
    producer = Producer(treadle.ones(2, device=device), version)
    assert treadle.from_dlpack(producer).tolist() == [1, 1] and producer.streams == [stream]


def test_a_library_gets_foreign_memory_aligned(counted, full_precision):
    flat = whole_numbers(1 + 2 * 132 * 9)
    expected = flat[1:].view(2, 132, 3, 3)
    images = treadle.from_dlpack(flat.cuda()[1:].view(2, 132, 3, 3).__dlpack__())
    assert images.data_ptr() % 16 == 4 and images.storage_offset() == 0
    assert treadle.equal(F.conv2d(images, images, padding=1).cpu().round(), F.conv2d(expected, expected, padding=1))
    assert counted("library_calls") == 1


@pytest.mark.parametrize("dtype", [treadle.complex64, treadle.complex128])
def test_complex_numbers_that_are_aligned_only_as_their_parts_are_refused(dtype):
    whole = treadle.zeros(3, dtype=dtype, device="cuda")
    capsule = whole[:2].__dlpack__()
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    # The structure starts with the address of the elements.
    address = ctypes.c_size_t.from_address(pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor"))
    address.value += whole.element_size() // 2
    with pytest.raises(ValueError, match="not aligned"):
        treadle.from_dlpack(capsule)


@pytest.mark.peer
def test_pytorchs_work_on_another_stream_comes_first():
    import torch

    assert (treadle.from_dlpack(torch.ones(2, device="cuda")) * 2).tolist() == [2, 2]  # compiles the kernel
    theirs = torch.zeros(2, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)
        ours = treadle.from_dlpack(theirs.fill_(3))
    assert (ours * 2).tolist() == [6, 6]
    ours.add_(1)
    assert theirs.tolist() == [4, 4] == torch.from_dlpack(ours + 0).tolist()

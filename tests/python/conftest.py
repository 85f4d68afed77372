import os

import pytest

import treadle
from device_fixtures import counted, no_slow_path, seeded  # noqa: F401

MAY_LACK_GPU = not os.environ.get("TREADLE_EXPECT_CUDA")
NO_GPU = pytest.mark.skipif(MAY_LACK_GPU and treadle._C.device_count("cuda") == 0, reason="needs a CUDA device")


#: A device, or a server's address, to test instead of the CPU and CUDA.
CHOSEN_DEVICE = os.environ.get("TREADLE_TEST_DEVICE")


@pytest.fixture(params=[CHOSEN_DEVICE] if CHOSEN_DEVICE else ["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    """Runs a test on each kind of device. Of a server it takes the last, which is an accelerator if there is one."""
    if "://" not in request.param:
        return request.param
    treadle._C.set_current_device(treadle.remote.connect(request.param)[-1])
    return "remote"


@pytest.fixture(scope="session")
def torch():
    """Real PyTorch, for tests marked `peer`."""
    import torch

    return torch


@pytest.fixture(params=["treadle", pytest.param("torch", marks=pytest.mark.peer)])
def lib(request):
    """Treadle, and in the peer run PyTorch, which shows that the test expects what PyTorch does."""
    return treadle if request.param == "treadle" else request.getfixturevalue("torch")


@pytest.fixture(params=[1, 3])
def threads(request):
    previous = treadle.get_num_threads()
    treadle.set_num_threads(request.param)
    yield
    treadle.set_num_threads(previous)

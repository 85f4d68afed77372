"""These tests run on a GPU, and on the stand-in of stand_in/stand_in.hpp. `ctest -R Cuda` runs both."""

import ctypes
import os

import pytest

import treadle
from device_fixtures import empty_cache_folder, seeded  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def cuda():
    if not treadle.cuda.is_available():
        outcome = pytest.fail if os.environ.get("TREADLE_EXPECT_CUDA") else pytest.skip
        outcome(f"needs a CUDA device: {treadle._C.why_unavailable('cuda')}")


@pytest.fixture
def calls():
    """`calls(name)` is how many calls of one kind the stand-in has had since this test last asked."""
    driver = ctypes.CDLL("libcuda.so.1")
    if not hasattr(driver, "stand_in_count"):
        pytest.skip("only the stand-in counts calls")
    seen = {}

    def since_last(name):
        before, seen[name] = seen.get(name, 0), driver.stand_in_count(name.encode())
        return seen[name] - before

    return since_last


@pytest.fixture
def full_precision(monkeypatch):
    monkeypatch.setattr(treadle.backends.cudnn, "allow_tf32", False)

"""These tests run on a GPU, and on the stand-in of stand_in/stand_in.hpp. `ctest -R Cuda` runs both."""

import ctypes
import os

import pytest

import treadle
from device_fixtures import counted, empty_cache_folder, no_slow_path, seeded  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def cuda():
    if not treadle.cuda.is_available():
        outcome = pytest.fail if os.environ.get("TREADLE_EXPECT_CUDA") else pytest.skip
        outcome(f"needs a CUDA device: {treadle._C.why_unavailable('cuda')}")


@pytest.fixture
def stand_in(cuda):
    """The stand-in's library, or None on a GPU."""
    driver = ctypes.CDLL("libcuda.so.1")
    return driver if hasattr(driver, "stand_in_live_events") else None


@pytest.fixture
def full_precision(monkeypatch):
    monkeypatch.setattr(treadle.backends.cudnn, "allow_tf32", False)

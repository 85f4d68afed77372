"""These tests need a PJRT plugin: `PJRT_DEVICE=CPU CPU_NUM_DEVICES=8 pytest tests/xla`.

tests/python/test_xla.py runs them so, in a process of their own, since the other tests expect no XLA device.
"""

import pytest

import treadle
from device_fixtures import counted, empty_cache_folder, seeded  # noqa: F401


@pytest.fixture(scope="session", autouse=True)
def plugin():
    if not treadle.xla.is_available():
        pytest.fail(f"needs an XLA device: {treadle._C.why_unavailable('xla')}")

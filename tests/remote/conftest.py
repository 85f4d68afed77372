"""These tests start real servers on loopback. `ctest -R Remote` runs them."""

import os

import pytest

from device_fixtures import seeded  # noqa: F401
from serving import Server

for name in ("TREADLE_TOKEN", "TREADLE_TOKEN_FILE", "TREADLE_CA_FILE", "TREADLE_TEST_DEVICE"):
    os.environ.pop(name, None)


@pytest.fixture(scope="module")
def server():
    with Server("--client-memory", "256MiB") as server:
        yield server
        assert server.stop() == 0, server.log()


@pytest.fixture(scope="module")
def device(server):
    return server.devices()[0]

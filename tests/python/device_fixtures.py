"""The fixtures that tests/cuda, tests/xla and tests/remote share. Their conftest.py imports them."""

import pytest

import treadle


@pytest.fixture(scope="session", autouse=True)
def empty_cache_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TREADLE_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def seeded():
    treadle.manual_seed(0)

"""The fixtures that the folders of tests share. Their conftest.py imports them."""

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


@pytest.fixture
def counted():
    """`counted(name)` is by how much one of `treadle.stats()` has grown since this test last asked."""
    seen = treadle.stats()

    def since_last(name):
        before, seen[name] = seen[name], treadle.stats()[name]
        return seen[name] - before

    return since_last


@pytest.fixture(autouse=True)
def no_slow_path(counted):
    """Right values must not come from a way round CUDA graphs or libraries. A test that expects one reads its count."""
    yield
    assert [counted("failed_captures"), counted("library_fallbacks")] == [0, 0]

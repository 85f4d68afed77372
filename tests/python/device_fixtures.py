"""The fixtures that tests/cuda, tests/xla and tests/remote share. Their conftest.py imports them."""

import os
import subprocess
import sys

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
def run():
    """Runs a script in a new process, with more variables in its environment. It must succeed."""

    def run_script(script, *, launcher=(), **variables):
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        command = [*launcher, sys.executable, "-c", "import treadle\n" + script]
        result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr[-4000:]
        return result

    return run_script

"""Runs Python, and the programs of the build that the imported Treadle came from, in processes of their own."""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import treadle  # noqa: F401

ROOT = Path(__file__).parents[2]
BUILD = Path(re.search(r"/.*(?=/lib/libtreadle\.so)", Path("/proc/self/maps").read_text())[0])
COMMAND = BUILD / "bin" / "treadle"
JAR = BUILD / "java" / "treadle.jar"


def run(*command, environment=None, check=True):
    """`environment` is added to this process's."""
    added = {name: str(value) for name, value in (environment or {}).items()}
    result = subprocess.run(
        list(map(str, command)), env=os.environ | added, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0 or not check, result.stdout + result.stderr
    return result


def run_python(source, *, launcher=(), **environment):
    """The source may be indented, has `treadle`, and must succeed."""
    return run(*launcher, sys.executable, "-c", "import treadle\n" + textwrap.dedent(source), environment=environment)

"""Runs the archive in a system without the build's packages or a network, with the stand-in as the driver."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from gpu_check.archive import ARCHIVE, BUILD, ROOT, build, host_python, output_of, repository_files

SYSTEM = ROOT / "build" / "bare-system"
PACKAGES = ROOT / "build" / "bare-packages"
#: The stand-in compiles kernels for the host. The libraries are those of Python's own modules.
SYSTEM_PACKAGES = "g++,xz-utils,libffi8,libsqlite3-0,libssl3,libexpat1"
PYTHON_PACKAGES = ("numpy", "pytest", "pytest-xdist", "pillow", "scipy", "safetensors", "tensorboard")
SECONDS = 7200


def rehearse(arguments: argparse.Namespace) -> int:
    python = host_python(arguments)
    if not (arguments.archives / ARCHIVE).exists():
        sys.exit("there is nothing to rehearse; run `tools/gpu-check pack` first")
    build(python, ["cuda_stand_in"])
    subprocess.run([ROOT / "tools" / "setup", "rehearsal"], check=True)
    if not (SYSTEM / "usr" / "bin" / "g++").exists():
        subprocess.run(
            ["debootstrap", "--variant=minbase", f"--include={SYSTEM_PACKAGES}", "bookworm", SYSTEM], check=True
        )
    subprocess.run([python, "-m", "pip", "install", "-qU", "--target", PACKAGES, *PYTHON_PACKAGES], check=True)

    stand_in = BUILD / "tests" / "cuda" / "stand_in"
    nvrtc = re.search(r"^TREADLE_NVRTC_LIBRARY:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)
    prefix = Path(output_of(python, "-c", "import sys; print(sys.base_prefix)"))
    if not nvrtc or prefix == Path("/usr"):
        sys.exit("a rehearsal needs NVRTC, and a Python that is installed in a folder of its own")
    toolkit = Path(nvrtc[1]).parent
    # The stand-in knows the last two by their paths.
    visible = [prefix, PACKAGES, stand_in, toolkit, ROOT / "tests" / "cuda" / "stand_in"]
    logs = Path(os.environ.get("OUT") or ROOT / "build" / "gpu-check-logs")
    logs.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory() as temporary:
        for file in repository_files():
            (copy := temporary / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, copy)
        (Path(temporary) / "build").mkdir()
        for archive in arguments.archives.glob("gpu-check*.tar.xz"):
            shutil.copy(archive, Path(temporary) / "build")
        sandbox = ["bwrap", "--bind", SYSTEM, "/", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
        sandbox += ["--unshare-net", "--unshare-pid", "--die-with-parent", "--bind", logs, "/logs"]
        sandbox += ["--bind", temporary, "/repository", "--chdir", "/repository"]
        sandbox += [word for folder in visible for word in ("--ro-bind", folder, folder)]
        variables = [
            "PATH=/usr/bin:/bin",
            "HOME=/tmp",
            "OUT=/logs",
            f"PYTHONPATH={PACKAGES}",
            f"LD_LIBRARY_PATH={stand_in}:{toolkit}",
        ]
        command = [python, "tools/gpu-check", "--stand-in", f"--within={SECONDS}"]
        only = ["--only", *arguments.only] if arguments.only else []
        return subprocess.run([*sandbox, "env", "-i", *variables, *command, *only]).returncode

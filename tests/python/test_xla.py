"""Finding a PJRT plugin, and the tests of tests/xla on OpenXLA's CPU plugin. Each needs a process of its own."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

from processes import ROOT

CHOICES = ("PJRT_DEVICE", "TREADLE_PJRT_PLUGIN", "TPU_LIBRARY_PATH", "CPU_NUM_DEVICES", "TREADLE_TEST_DEVICE")
QUICK_COMPILING = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
)
HAS_TPU = any(Path("/dev").glob("accel[0-9]*")) or any(Path("/dev/vfio").glob("[0-9]*"))
WITHOUT_TPU = pytest.mark.skipif(HAS_TPU, reason="this machine may have a TPU")


@pytest.fixture
def plugin_folder():
    if find_spec("xla_plugins") is None:
        pytest.skip("needs `pip install xla-cpu-pjrt`")
    return Path(find_spec("xla_plugins.xla_cpu_pjrt").origin).parent


def python(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name not in CHOICES}
    environment |= {name: str(value) for name, value in variables.items()}
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, env=environment, cwd=ROOT, capture_output=True, text=True, timeout=1200)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-4000:]
    return result.stdout


def refusal(before="", **variables):
    """Why there is no XLA device. The process must stay usable."""
    script = f"""{before}
import treadle
assert not treadle.xla.is_available() and treadle.xla.get_xla_supported_devices() == []
assert treadle.ones(2).sum().item() == 2
try:
    treadle.xla.xla_device()
except RuntimeError as error:
    print(error)
"""
    return python("-c", script, **variables)


def library(path, source):
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-xc++", "-", "-o", path], input=source, text=True, check=True, timeout=60
    )
    return path


@WITHOUT_TPU
def test_no_plugin_is_loaded_unasked():
    script = "import treadle; treadle.devices(); assert 'pjrt.so' not in open('/proc/self/maps').read()"
    assert "no TPU" in refusal(script) and "xla-cpu-pjrt" in refusal()


@WITHOUT_TPU
def test_libtpu_is_not_loaded_without_chips(tmp_path):
    (tmp_path / "libtpu").mkdir()
    decoy = library(tmp_path / "libtpu" / "libtpu.so", "#include <cstdlib>\nint loaded = (std::abort(), 0);")
    (tmp_path / "plugin.so").symlink_to(decoy)
    installed = f"import sys; sys.path.insert(0, {str(tmp_path)!r})"
    assert "no TPU" in refusal(installed, TPU_LIBRARY_PATH=decoy)
    for choice in (
        {"PJRT_DEVICE": "TPU"},
        {"TREADLE_PJRT_PLUGIN": decoy},
        {"TREADLE_PJRT_PLUGIN": tmp_path / "plugin.so"},
    ):
        assert "no TPU chips, so libtpu was not loaded" in refusal(installed, TPU_LIBRARY_PATH=decoy, **choice)


def test_a_missing_plugin_says_what_to_install(tmp_path):
    without_packages = "import sys; sys.path[:] = [path for path in sys.path if 'site-packages' not in path]"
    message = refusal(without_packages, PJRT_DEVICE="CPU", VIRTUAL_ENV="", CONDA_PREFIX="")
    assert "not installed; run `pip install --upgrade xla-cpu-pjrt`" in message
    assert "PJRT_DEVICE is 'npu', but must be TPU, CUDA or CPU" in refusal(PJRT_DEVICE="npu")
    assert "No such file" in refusal(TREADLE_PJRT_PLUGIN=tmp_path / "absent.so")


def test_a_file_that_is_no_plugin_or_an_old_one_is_refused(tmp_path):
    assert "is not a PJRT plugin" in refusal(TREADLE_PJRT_PLUGIN=library(tmp_path / "other.so", ""))
    source = 'int table[10] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 40}; extern "C" void* GetPjrtApi() { return table; }'
    message = refusal(TREADLE_PJRT_PLUGIN=library(tmp_path / "xla_cpu_pjrt.so", source))
    assert "version 0.40 of the PJRT API" in message and "pip install --upgrade xla-cpu-pjrt" in message


def test_a_plugin_is_chosen_by_kind_or_by_path(plugin_folder, tmp_path):
    script = "import treadle; print(treadle.xla.device_count(), treadle.ones(2, device='xla').sum().item())"
    link = tmp_path / "un greffon à part.so"
    link.symlink_to(plugin_folder / "xla_cpu_pjrt.so")
    assert python("-c", script, PJRT_DEVICE="cpu", TREADLE_CACHE_DIR=tmp_path) == "1 2.0\n"
    assert python("-c", script, TREADLE_PJRT_PLUGIN=link, CPU_NUM_DEVICES=3, TREADLE_CACHE_DIR=tmp_path) == "3 2.0\n"
    for count in ("0", "8 cores", "99999999999"):
        assert "must be a number from 1 to 256" in refusal(PJRT_DEVICE="CPU", CPU_NUM_DEVICES=count)


def test_the_declared_abi_is_the_plugins(plugin_folder):
    command = ["c++", "-std=c++20", "-fsyntax-only", "-Isrc", "-isystem", plugin_folder / "include"]
    subprocess.run([*command, "tests/xla/abi_layout.cpp"], cwd=ROOT, check=True, timeout=60)


def test_on_eight_cpu_devices(plugin_folder, tmp_path):
    def run(arguments, flags=QUICK_COMPILING):
        variables = {"PJRT_DEVICE": "CPU", "CPU_NUM_DEVICES": 8, "TREADLE_TEST_DEVICE": "xla", "XLA_FLAGS": flags}
        python("-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments, TREADLE_CACHE_DIR=tmp_path, **variables)

    # The many small programs are nearly all compiling, so for them LLVM does not optimise. XLA's own passes still run.
    table = "tests/xla/test_op_table.py"
    shared = ["tests/python/test_repeat.py", "tests/python/test_batch_parallel.py", "-k", "xla"]
    with ThreadPoolExecutor(2) as pool:
        runs = [
            pool.submit(run, [table]),
            pool.submit(run, ["tests/xla", "--ignore", table], ""),
            pool.submit(run, shared),
        ]
    for finished in runs:
        finished.result()

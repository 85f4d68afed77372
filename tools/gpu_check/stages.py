"""What is run on a GPU, in the order of its worth."""

import importlib.util
import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass, field, replace
from pathlib import Path

PACKAGES = Path(sysconfig.get_path("purelib"))


@dataclass(frozen=True)
class Stage:
    name: str
    #: Stages share logs, so that a run leaves few files.
    log: str
    seconds: float
    command: list[str | Path]
    variables: dict[str, str] = field(default_factory=dict)
    #: What the output must hold, where the command could succeed without the GPU.
    prints: str = ""
    #: What it needs that this machine lacks.
    lacks: str = ""


#: Serves the GPU on loopback, and runs its arguments with the address in TREADLE_TEST_DEVICE.
WITH_SERVER = """
exec 3< <(exec treadle serve --port 0)
TREADLE_TEST_DEVICE=$(grep -o -m 1 'grpc://[^ ]*' <&3) && export TREADLE_TEST_DEVICE &&
  treadle devices "$TREADLE_TEST_DEVICE" | grep cuda:0 && "$@"
"""


def missing_program(name: str) -> str:
    return "" if shutil.which(name) else name


def plan(unpacked: Path, on_stand_in: bool) -> list[list[Stage]]:
    """The stages of one inner list run side by side. The stand-in is slow, and gets a sample of each."""
    python = sys.executable

    def pytest(
        *files: str, workers: int = 0, keywords: str = "", marks: str = "not peer", sample: str = ""
    ) -> list[str | Path]:
        chosen = " and ".join(f"({words})" for words in (keywords, sample if on_stand_in else "") if words)
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", "-p", "xdist", f"--numprocesses={min(workers, cores)}"]
        return [python, "-m", "pytest", *options, "-m", marks, "-k", chosen, *files]

    cores = len(os.sched_getaffinity(0))
    few_threads = {"OMP_NUM_THREADS": str(min(2, -(-cores // 4)))}
    no_pytorch = "" if importlib.util.find_spec("torch") else "PyTorch"
    plugin = os.environ.get("TREADLE_PJRT_PLUGIN", f"{PACKAGES}/jax_plugins/xla_cuda13/xla_cuda_plugin.so")
    no_plugin = "" if Path(plugin).exists() else "JAX's CUDA plugin"
    with_plugin = {"TREADLE_PJRT_PLUGIN": plugin}

    op_table, few_ops = "tests/python/test_ops.py", "test_values and (tril or hardtanh)"
    demo = ["--data", unpacked / "data", "--epochs", "10"]
    # The stand-in would train for hours, so there the demo shows on the CPU that the packed images are enough.
    demo_variables = few_threads | ({"CUDA_VISIBLE_DEVICES": ""} if on_stand_in else {})
    demo_device = "device: cpu" if on_stand_in else "device: cuda"
    compare = [python, "bench/compare.py", "--device", "cuda", "--pairs", "1"]
    alone = [python, "bench/measure.py", "treadle", "--device", "cuda", *(["scalar_sgd"] if on_stand_in else [])]
    kernel_tests = [f"tests/cuda/test_{name}.py" for name in ("fused", "calls", "attention", "training", "waves")]
    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
    flops = ["bench/flops.py", "--treadle", unpacked / "bin" / "treadle", "--device", "xla:0", "--peer-device", "cuda"]

    smoke = [python, "tools/gpu_check/smoke.py", *(["--stand-in"] if on_stand_in else [])]
    ops = pytest(op_table, workers=12, sample=few_ops)
    cuda_tests = pytest(
        "tests/cuda",
        "--ignore=tests/cuda/test_nccl.py",
        workers=4,
        marks="not peer and not whole_gpu",
        sample="test_sharing or test_waves",
    )
    python_tests = pytest(
        "tests/python", f"--ignore={op_table}", workers=4, keywords="cuda and not java", sample="front_ends or dlpack"
    )
    graphs = pytest(*(f"tests/python/test_graph_{name}.py" for name in ("ops", "sessions", "training")), sample="fetch")
    remote = pytest(op_table, workers=2, keywords="test_values", sample=few_ops)
    xla_tests = pytest("tests/xla/test_op_table.py", "tests/xla/test_values.py", workers=4)
    cpp_tests = ["treadle_tests", "--gtest_brief=1", *(["--gtest_filter=Indexing*"] if on_stand_in else [])]
    java = pytest("tests/python/test_front_ends.py", keywords="cuda and java")
    no_java = "" if (unpacked / "jre").exists() else "the archive with Java"

    # fmt: off
    rounds = [
        [Stage("smoke", "smoke", 60, smoke)],
        [Stage("op-table", "op-table", 180, ops, few_threads | {"TREADLE_TEST_DEVICE": "cuda"})],
        [
            Stage("demo", "demo", 60, [python, "examples/fashion_mnist.py", *demo, "--out", unpacked / "demo"],
                  demo_variables, demo_device),
            Stage("cpp-demo", "demo", 60, ["fashion_mnist", *demo], demo_variables, demo_device),
        ],
        [Stage("benchmark", "benchmark", 150, alone if no_pytorch else compare)],
        [
            Stage("cuda-tests", "tests", 180, cuda_tests, few_threads),
            Stage("python-tests", "tests", 180, python_tests, few_threads),
            Stage("cpp-tests", "tests", 120, cpp_tests, few_threads),
            Stage("graphs", "tests", 120, graphs, few_threads),
            Stage("pytorch", "tests", 60, pytest("tests/cuda", marks="peer"), lacks=no_pytorch),
            Stage("java", "tests", 60, java, lacks=no_java),
            Stage("nccl", "other-devices", 120, pytest("tests/cuda/test_nccl.py"), lacks=missing_program("mpirun")),
            Stage("remote", "other-devices", 180, ["bash", "-c", WITH_SERVER, "bash", *remote], few_threads),
            Stage("xla", "other-devices", 180, xla_tests, few_threads | with_plugin, lacks=no_plugin),
            Stage("sanitizer", "sanitizer", 180, [*sanitizer, *pytest(*kernel_tests)], few_threads,
                  lacks=missing_program("compute-sanitizer")),
        ],
        [Stage("full-memory", "tests", 60, pytest("tests/cuda", marks="whole_gpu"))],
        [Stage("models", "benchmark", 180, [*compare, "--models", "--profile"], lacks=no_pytorch)],
        [
            Stage("xla-flops", "benchmark", 90, [python, *flops, "--dtype", "bfloat16", "--at-least", "0.95"],
                  with_plugin, lacks=no_plugin or no_pytorch),
        ],
        [Stage("compiled-models", "benchmark", 480, [*compare, "--models", "--compile"], lacks=no_pytorch)],
    ]
    # fmt: on
    patience = 10 if on_stand_in else 1
    return [[replace(stage, seconds=patience * stage.seconds) for stage in stages] for stages in rounds]

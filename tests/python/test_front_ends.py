"""One file, traced in Python, gives the same answer from Python, C++, C, Java and the shell."""

import sys

import numpy as np
import pytest

import treadle
from processes import BUILD, JAR, ROOT, run

EXAMPLES = ROOT / "examples" / "deploy"
STAND_IN = BUILD / "tests" / "cuda" / "stand_in"

IN_PYTHON = """
import sys, treadle
program = treadle.jit.load(*sys.argv[1:])
print(program(treadle.tensor([10.0, 100.0])).tolist(), "on", program.device)
"""
THROUGH_A_WRAPPER = """
import sys, treadle

class Wrapper(treadle.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = treadle.nn.Linear(2, 2, bias=False)
        self.linear.weight.data = treadle.tensor([[1.0, 2.0], [3.0, 4.0]])

    def forward(self, x):
        return self.linear(x.to("cuda")).to("cpu")

treadle.jit.trace(Wrapper().to("cuda"), treadle.tensor([10.0, 100.0])).save(sys.argv[1])
"""
COMMANDS = {
    "Python": [sys.executable, "-c", IN_PYTHON],
    "C++": [BUILD / "bin" / "deploy_cpp"],
    "C": [BUILD / "bin" / "deploy_c"],
    "Java": ["java", "-XX:TieredStopAtLevel=1", "-cp", JAR, EXAMPLES / "Main.java"],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("front ends")


@pytest.fixture(scope="module")
def model(folder):
    run(sys.executable, EXAMPLES / "export.py", folder / "linear.pt")
    return folder / "linear.pt"


def environment_with(device, folder):
    environment = {"TREADLE_CACHE_DIR": str(folder)}
    if device == "xla:0":
        environment |= {"PJRT_DEVICE": "CPU", "VIRTUAL_ENV": sys.prefix}
        pytest.importorskip("xla_plugins.xla_cpu_pjrt")
    if device == "cuda:0" and not treadle.cuda.is_available():
        if not STAND_IN.exists():
            pytest.skip("needs a CUDA device, or the toolkit for its stand-in")
        environment["LD_LIBRARY_PATH"] = str(STAND_IN)
    return environment


@pytest.mark.parametrize("place", ["cpu", "cuda:0", "xla:0"])
class TestOnEachDevice:
    @pytest.mark.parametrize("language", COMMANDS)
    def test_a_program(self, language, place, model, folder):
        result = run(*COMMANDS[language], model, place, environment=environment_with(place, folder))
        assert result.stdout == f"[210.0, 430.0] on {place}\n"

    def test_the_shell(self, place, model, folder, tmp_path):
        np.save(tmp_path / "x.npy", [10.0, 100.0])
        arguments = [model, tmp_path / "x.npy", "-o", tmp_path / "y.npy", "--device", place]
        run(BUILD / "bin" / "treadle", "run", *arguments, environment=environment_with(place, folder))
        assert np.load(tmp_path / "y.npy").tolist() == [210, 430]


def test_weights_on_cuda_make_javas_plain_load_run_there(folder):
    with_gpu = environment_with("cuda:0", folder)
    run(sys.executable, "-c", THROUGH_A_WRAPPER, folder / "wrapped.pt", environment=with_gpu)
    result = run(*COMMANDS["Java"], folder / "wrapped.pt", environment=with_gpu)
    assert (result.stdout, result.stderr) == ("[210.0, 430.0] on cuda:0\n", "")

    without = environment_with("cpu", folder) | {"CUDA_VISIBLE_DEVICES": ""}
    result = run(*COMMANDS["Java"], folder / "wrapped.pt", environment=without)
    assert result.stdout == "[210.0, 430.0] on cpu\n"
    assert "warning" in result.stderr and "cuda" in result.stderr

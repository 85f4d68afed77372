"""`python -m treadle`: PyTorch's names mean Treadle, and all else is as under plain Python."""

import subprocess
import sys
import textwrap

import pytest

RUNNER = ("-m", "treadle")


@pytest.fixture
def run(tmp_path):
    def run(source, *arguments, runner=RUNNER):
        (tmp_path / "job").mkdir(exist_ok=True)
        for name in ("program.py", "__main__.py"):
            (tmp_path / "job" / name).write_text(textwrap.dedent(source))
        command = [sys.executable, *runner, *(arguments or ["job/program.py"])]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        return result.returncode, result.stdout, result.stderr

    return run


def test_every_form_of_import_gives_treadles_own_modules(run):
    source = """
        import importlib, sys
        import torch.nn.functional as F
        import torch, torch.utils.data, torchvision.transforms
        import torch.backends.cudnn as cudnn
        from torch import nn
        from torch.nn.modules.linear import Linear
        from torch.nn.parameter import Parameter
        from torch.optim.lr_scheduler import *
        from torch.utils.data.dataset import Dataset
        from torchvision import datasets
        import treadle

        assert torch.Tensor is treadle.Tensor and torch.add is treadle.add and torch.__name__ == "torch"
        assert nn is treadle.nn and F is treadle.nn.functional and cudnn is treadle.backends.cudnn
        assert (Linear, Parameter, Dataset) == (nn.Linear, nn.Parameter, treadle.utils.data.Dataset)
        assert StepLR is treadle.optim.lr_scheduler.StepLR
        assert torchvision is treadle.vision and datasets is treadle.vision.datasets
        from torch.autograd.gradcheck import gradcheck
        from torch.nn.utils.weight_norm import weight_norm
        assert (gradcheck, weight_norm) == (torch.autograd.gradcheck, nn.utils.weight_norm)
        assert importlib.import_module("torch.linalg") is treadle.linalg
    """
    assert run(source) == (0, "", "")


def test_tensorflow_and_torch_xla_mean_treadle_too(run):
    source = """
        import tensorflow, tensorflow.compat.v1 as tf, tensorflow.compat.v1.nn as nn
        import torch_xla, torch_xla.core.xla_model as xm
        from tensorflow.contrib import tpu
        from tensorflow.examples.tutorials.mnist import input_data
        import treadle.graph.examples.tutorials.mnist.input_data, treadle.xla.core.xla_model

        assert tensorflow is tf is tf.compat.v1 is treadle.graph and nn is tf.nn and tpu.repeat is tf.tpu.repeat
        assert input_data is treadle.graph.examples.tutorials.mnist.input_data
        assert torch_xla is treadle.xla and xm is treadle.xla.core.xla_model
        tf.disable_eager_execution()
        print(tf.placeholder(tf.float32, [None, 2]))
        import tensorflow.contrib.slim
    """
    status, output, errors = run(source)
    assert (status, output) == (1, 'Tensor("Placeholder:0", shape=(None, 2), dtype=float32)\n')
    assert "Treadle does not have tensorflow.contrib.slim; docs/static-graphs.md" in errors


SURROUNDINGS = """
    import atexit, sys
    print(__name__, globals().get("__file__"), __package__, __spec__ and __spec__.name, sys.argv)
    print([entry for entry in sys.path if not entry.endswith(("bindings/torch", "_runner/site"))])
    print(sorted(globals()))
    atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
    sys.exit(3)
"""


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        (SURROUNDINGS, ["job/program.py", "-m", "--help"]),
        (SURROUNDINGS, ["-m", "job.program", "a"]),
        (SURROUNDINGS, ["job", "a"]),
        ("", ["-c", textwrap.dedent(SURROUNDINGS), "a"]),
        ("def f():\n  raise ValueError('no')\nf()", []),
        ("raise ValueError('no')", ["-m", "job"]),
        ("x = (", []),
        ("raise KeyboardInterrupt", []),
        ("", ["absent.py"]),
        ("", ["-m", "absent"]),
    ],
    ids=[
        "script",
        "module",
        "folder",
        "command",
        "error",
        "module-error",
        "syntax",
        "interrupt",
        "no-script",
        "no-module",
    ],
)
def test_a_program_starts_and_ends_as_under_plain_python(run, source, arguments):
    assert run(source, *arguments) == run(source, *arguments, runner=())


def test_children_see_treadle_however_they_start(run):
    source = """
        import torch
        import torch.multiprocessing as mp

        def work(x):
            return torch.__version__.partition("+")[2], (x * 2).tolist()

        if __name__ == "__main__":
            mp.set_sharing_strategy("file_system")
            for method in ("fork", "spawn", "forkserver"):
                with mp.get_context(method).Pool(1) as pool:
                    print(pool.apply(work, [torch.ones(1)]))
    """
    assert run(source) == (0, "('treadle', [2.0])\n" * 3, "")


def test_an_unknown_option_gets_the_usage(run):
    status, _, errors = run("", "--fast", "job/program.py")
    assert status == 2
    assert errors.startswith("usage: python -m treadle")


@pytest.mark.parametrize(("command", "found"), [(["job/program.py"], "False"), (["-m", "probing"], "True")])
def test_an_installed_library_that_probes_for_a_tpu_finds_none(run, tmp_path, monkeypatch, command, found):
    package = tmp_path / "site-packages" / "probing"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "__main__.py").write_text("from probing import tpu")
    (package / "tpu.py").write_text(
        "import contextlib, importlib.util\n"
        "with contextlib.suppress(ImportError): import torch_xla.core.xla_model\n"
        "print(importlib.util.find_spec('torch_xla') is not None)"
    )
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=":")
    assert run("import probing.tpu, torch_xla", *command) == (0, f"{found}\n", "")

"""The `torch` facade without any library: its identity, its honesty about names, and its files."""

import subprocess
import sys
import textwrap

import pytest

import treadle
from processes import ROOT, run, run_python

FACADE = ROOT / "bindings" / "torch"


def under_runner(source, *arguments):
    return run(sys.executable, "-m", "treadle", "-c", textwrap.dedent(source), *arguments).stdout


def test_it_has_pytorchs_version_wherever_libraries_look():
    declared = (FACADE / "pyproject.toml").read_text()
    version = under_runner("""
        import importlib.metadata, importlib.util, torch, treadle
        assert importlib.util.find_spec("torch").origin == torch.__file__
        assert importlib.metadata.version("torch") == torch.version.__version__ == str(torch.__version__)
        assert (2, 6) < torch.__version__ < "2.100" and torch.__version__ >= "2.13.0" and torch.__version__ != "2.1"
        assert treadle.__version__ != torch.__version__
        print(torch.__version__)
    """)
    assert f'version = "{version.strip()}"' in declared and version.endswith("+treadle\n")


def test_a_name_that_treadle_lacks_is_absent_and_says_so():
    under_runner("""
        import importlib.util, pytest, torch, torch.nn.parallel.distributed

        for name in ("torch.nonsense", "torch.nn.nonsense", "torch.nn.functional.treadle", "torch_xla", "tensorflow"):
            assert importlib.util.find_spec(name) is None, name
        assert not hasattr(torch, "npu") and not hasattr(torch.cpu, "empty_cache") and not hasattr(torch, "graph")
        uses = {
            "torch.nonsense": AttributeError,
            "torch.nn.Nonsense": AttributeError,
            "torch._dynamo.nonsense": AttributeError,
            "import torch.nonsense": ModuleNotFoundError,
            "from torch.nn import Nonsense": ImportError,
            "torch.fx.GraphModule()": NotImplementedError,
        }
        for use, error in uses.items():
            with pytest.raises(error, match=r"^Treadle does not have torch\\.[\\w.]+; docs/pytorch.md says .*\\.$"):
                exec(use)
        assert not isinstance(torch.nn.ReLU(), torch.fx.GraphModule)
    """)


def test_every_part_imports():
    files = (path.relative_to(FACADE).with_suffix("") for path in FACADE.glob("torch/**/*.py"))
    modules = [".".join(file.parts).removesuffix(".__init__") for file in files]
    source = """
        import importlib, sys
        from torch import _declared, _regrouped
        for name in [*sys.argv[1:], *_declared._NAMES, *_regrouped._NAMES]:
            parent, _, last = name.rpartition(".")
            replaced = vars(importlib.import_module(parent)).get(last) if parent else None
            module = importlib.import_module(name)
            assert replaced in (None, module), f"importing {name} has replaced a name that Treadle uses"
            for member in _declared.names_in(name) | _regrouped.names_in(name):
                getattr(module, member)
            hasattr(module, "whatever")  # fills a shared module's part
    """
    under_runner(source, *modules)


def test_a_python_that_it_starts_sees_the_facade():
    source = """
        import subprocess, sys
        subprocess.run([sys.executable, "-c", "import torch; print(torch.__version__, torch.ones(2).sum().item())"])
    """
    assert under_runner(source).endswith("+treadle 2.0\n")


def test_a_notebook_sees_the_facade():
    source = """
        import nbclient, nbformat
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell("import torch; print(torch.__version__)")])
        print(nbclient.execute(notebook).cells[0].outputs[0].text)
    """
    assert "+treadle" in under_runner(source)


def test_an_extension_that_needs_libtorch_is_refused_before_it_is_loaded(tmp_path):
    (tmp_path / "empty.c").write_text("")
    (tmp_path / "crash.c").write_text("__attribute__((constructor)) void crash(void) { __builtin_trap(); }")
    run("cc", "-shared", tmp_path / "empty.c", "-o", tmp_path / "libtorch_cpu.so")
    linking = [f"-L{tmp_path}", f"-Wl,--no-as-needed,-rpath,{tmp_path}", "-ltorch_cpu"]
    run("cc", "-shared", "-fPIC", tmp_path / "crash.c", *linking, "-o", tmp_path / "kernels.so")
    source = """
        import pytest, sys, torch
        sys.path.append(sys.argv[1])
        with pytest.raises(ImportError, match="kernels.so was compiled against PyTorch's C"):
            import kernels
        with pytest.raises(OSError, match="kernels.so was compiled against PyTorch's C"):
            torch.ops.load_library(f"{sys.argv[1]}/kernels.so")
    """
    under_runner(source, tmp_path)


def test_without_treadle_the_facade_says_what_it_is():
    command = [sys.executable, "-S", "-c", "import torch"]
    result = subprocess.run(command, env={"PYTHONPATH": str(FACADE)}, capture_output=True, text=True)
    assert "This `torch` is Treadle's facade, but Treadle is not installed" in result.stderr


def test_treadle_alone_never_brings_the_facade():
    run_python("""
        import sys
        treadle.nn.Linear(2, 2)(treadle.ones(2)), treadle.optim, treadle.save
        assert "torch" not in sys.modules and treadle.Tensor.__module__ == "treadle"
    """)


def test_foreach_ops_are_those_of_each_tensor():
    under_runner("""
        import pytest, torch
        xs, ys = [torch.ones(2), torch.full((1,), 3.0)], [torch.full((2,), 2.0), torch.ones(1)]
        torch._foreach_addcmul_(xs, ys, ys, [1, 10])
        torch._foreach_maximum_(xs, 6.0)
        assert [x.tolist() for x in torch._foreach_add(xs, ys, alpha=-1)] == [[4, 4], [12]]
        with pytest.raises(RuntimeError, match="one length"):
            torch._foreach_mul(xs, ys[:1])
    """)


def test_print_options_return_after_a_block():
    under_runner("""
        import torch
        torch.set_printoptions(precision=1)
        with torch._tensor_str.printoptions(precision=3):
            assert str(torch.tensor(0.5)) == "tensor(0.500)"
        assert str(torch.tensor(0.5)) == "tensor(0.5)"
    """)


MODEL = """
    import sys, torch
    from torch import nn
    x = torch.arange(32.0).view(2, 1, 4, 4)
    def new():
        return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 3)).eval()
"""
SAVE = """
    model = new()
    torch.save({"model": model, "output": model(x).detach(), "views": [x, x[1, :, 1:]]}, sys.argv[1])
    torch.save(model.state_dict(), sys.argv[1] + ".state")
"""
LOAD = """
    saved, fresh = torch.load(sys.argv[1], weights_only=False), new()
    fresh.load_state_dict(torch.load(sys.argv[1] + ".state"))
    for model in (saved["model"], fresh):
        torch.testing.assert_close(model(x), saved["output"])
    saved["views"][0].zero_()
    assert not saved["views"][1].any()
"""
RUNNERS = {"facade": ["-m", "treadle"], "pytorch": []}


@pytest.mark.parametrize(
    ("writer", "reader"),
    [
        ("facade", "facade"),
        pytest.param("facade", "pytorch", marks=pytest.mark.peer),
        pytest.param("pytorch", "facade", marks=pytest.mark.peer),
    ],
)
def test_a_whole_model_goes_through_pytorchs_file(tmp_path, writer, reader):
    for who, part in ((writer, SAVE), (reader, LOAD)):
        run(sys.executable, *RUNNERS[who], "-c", textwrap.dedent(MODEL + part), tmp_path / "model.pt")
    with pytest.raises(Exception, match="weights_only"):
        treadle.load(tmp_path / "model.pt")

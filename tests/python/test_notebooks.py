"""Each notebook of examples/ runs from its first cell to its last, and shows what its text says."""

import json
import re

import pytest

import treadle
from processes import BUILD, ROOT

NOTEBOOKS = sorted((ROOT / "examples").glob("*.ipynb"))
EXPECTED = {
    "1_tensors_and_autograd": r"four ops: 0\n.*read: 1\n.*matmul: .*derivatives: 12.0 12.0\n.*y = 3.0 x -1.0",
    "2_cpu_against_gpu": ("CPU against" if treadle.cuda.is_available() else "There is no GPU") + ".*image/png",
    "3_xla_devices_and_flops": r"hardware is: CPU\n.*compiled 1\n.*compiled 0\n.*compiled 1\n.*4 of 4 CPU devices: ",
    "4_graphs_and_tensorboard": r"of the graph: (9[5-9]|100)\..*of the module: (9[5-9]|100)\.",
    "5_trace_save_and_run_from_java": "Java agrees",
}


@pytest.fixture
def examples(tmp_path, monkeypatch):
    """A folder to run in, placed as examples/ is, so that the checkout and the home folder stay as they are."""
    (tmp_path / "build").symlink_to(BUILD)
    (tmp_path / "examples").mkdir()
    for variable in ("TMPDIR", "TREADLE_CACHE_DIR", "IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setenv("PJRT_DEVICE", "CPU")
    monkeypatch.delenv("CPU_NUM_DEVICES", raising=False)
    return tmp_path / "examples"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs(path, examples):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    nbclient.execute(notebook, cwd=str(examples), timeout=300)

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = "".join(output.get("text") or " ".join(output.data) for output in outputs)
    assert re.search(EXPECTED[path.stem], shown, re.DOTALL), shown
    assert "TPU" not in shown


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs(path):
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in json.loads(path.read_text())["cells"])

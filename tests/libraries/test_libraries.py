"""The published libraries on the facade, where PyTorch is not installed. `make test-libraries` runs these."""

import ast
import importlib.metadata
import json
import re
import sysconfig
from pathlib import Path

import pytest
import torch
from torch import _checks, _declared, _regrouped

import jobs
import sweep
import treadle
from job_support import JOBS, RECORDED, difference, recorded

SMALL_JOBS = [name for name, function in JOBS.items() if function.__module__ != jobs.published_jobs.__name__]
#: `sweep.py record tests/libraries/recorded NAME` adds one.
SAMPLE = sorted(RECORDED.parent.glob("*.npz"))
PACKAGES = (
    "accelerate diffusers einops huggingface_hub lightning peft safetensors sentence_transformers stable_baselines3 "
    "timm torchmetrics torchvision transformers"
)
FACADE = Path(torch.__file__).parent


def test_pip_fetched_no_pytorch_and_no_cuda():
    names = [each.name for each in importlib.metadata.distributions()]
    assert not [name for name in names if name.startswith(("nvidia", "triton", "cuda"))]
    assert [each.version for each in importlib.metadata.distributions(name="torch")] == [str(torch.__version__)]


@pytest.mark.parametrize("name", SMALL_JOBS)
def test_a_job_gives_pytorchs_results(name):
    assert difference(json.loads(json.dumps(JOBS[name]())), recorded()[name]) is None


@pytest.mark.parametrize("path", SAMPLE, ids=lambda path: path.stem)
def test_an_architecture_has_pytorchs_outputs_and_gradients(path):
    assert sweep.check(path.stem.replace("-", "/", 1), path) == "matches"


def test_loaded_weights_are_ordinary_values(tmp_path):
    from text_jobs import language_model

    saved = language_model()
    saved.save_pretrained(tmp_path)
    model = type(saved).from_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"")
    assert not any(map(treadle._C.is_exposed, model.parameters()))
    assert all(map(torch.equal, model.parameters(), saved.parameters()))


def private_names():
    """What the facade adds to Treadle under a name that PyTorch keeps private, or that cannot be called."""
    names = {name for row in _declared._NAMES.values() for name in row.split()} | set(_checks.FUNCTIONS)
    names |= {name for module in _regrouped._NAMES for name in _regrouped.names_in(module) if name[0] == "_"}
    for path in FACADE.glob("**/*.py"):
        source = path.read_text()
        is_private = path.parent != FACADE and "/_" in f"/{path.relative_to(FACADE)}".replace("/__init__", "")
        defined = (node.name for node in ast.parse(source).body if isinstance(node, ast.FunctionDef | ast.ClassDef))
        names |= {
            name
            for name in defined
            if path.parent != FACADE and (is_private or name[0] == "_") and len(re.findall(rf"\b{name}\b", source)) == 1
        }
    return names


def test_each_private_name_serves_a_library(record_property):
    waiting = private_names()
    for package in PACKAGES.split():
        for path in Path(sysconfig.get_path("purelib"), package).glob("**/*.py"):
            source = path.read_text()
            for name in [name for name in waiting if name in source]:
                record_property(name, package)
                waiting.remove(name)
    assert not waiting

"""Every name in surface.txt exists, none is public by accident, and every op of the table has a record."""

import importlib
import pkgutil
import types
from pathlib import Path

import pytest

import treadle
from op_harness import resolve
from op_records import all_records
from processes import run_python

LINES = [line.split(":") for line in Path(__file__).with_name("surface.txt").read_text().splitlines() if line[0] != "#"]
PATHS = [f"{prefix}.{name}".removeprefix("treadle.") for prefix, names in LINES for name in names.split()]
#: The namespaces of the table, and where each appears.
PLACES = {"function": "", "functional": "nn.functional.", "linalg": "linalg."}
#: In the table, but no functions of tensors.
SETTINGS = {"set_printoptions", "result_type", "promote_types"}


def test_every_name_exists():
    owners = {"Tensor": treadle.zeros(1, 1)}
    missing = []
    for path in PATHS:
        owner, _, name = path.rpartition(".")
        if not hasattr(owners.get(owner, resolve(treadle, owner) if owner else treadle), name):
            missing.append(path)
    assert not missing


@pytest.mark.parametrize(
    "module",
    [
        "autograd",
        "linalg",
        "nn.functional",
        "nn.init",
        "nn.utils",
        "optim.lr_scheduler",
        "utils.data",
        "cuda.amp",
        "amp",
        "backends.cudnn",
        "distributions",
        "testing",
    ],
)
def test_submodules_are_imported_or_reached_as_attributes(module):
    assert resolve(treadle, module) is importlib.import_module(f"treadle.{module}")


def test_a_module_lists_its_public_names_or_shows_only_treadles():
    found = (module.name for module in pkgutil.walk_packages(treadle.__path__, "treadle."))
    strays = []
    for module in map(importlib.import_module, ["treadle", *(name for name in found if "._" not in name)]):
        if hasattr(module, "__all__"):
            strays += [f"{module.__name__}.{name}" for name in module.__all__ if not hasattr(module, name)]
            continue
        for name, value in vars(module).items():
            home = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", "treadle")
            if not name.startswith("_") and not home.startswith("treadle"):
                strays.append(f"{module.__name__}.{name}")
    assert not strays


def test_names_are_listed_before_they_are_imported():
    run_python("""
        import sys
        assert {"save", "autocast", "jit", "xla", "zeros"} <= set(dir(treadle))
        assert "treadle.serialization" not in sys.modules
    """)


@pytest.mark.peer
def test_methods_and_in_place_forms_exist_where_pytorchs_do(torch):
    functions = [path for path in PATHS if "." not in path]
    forms = [form for name in functions for form in (f"Tensor.{name}", f"Tensor.{name}_", f"{name}_")]
    assert not [form for form in forms if resolve(torch, form) is not None and resolve(treadle, form) is None]


def test_every_op_has_a_record():
    recorded = {path for op in all_records() for path in (op.path, *op.aliases)}
    names = {path.rpartition(".")[2] for path in recorded} | SETTINGS
    table = {name for place in PLACES for name in dir(getattr(treadle._C, place)) if not name.startswith("_")}
    assert not sorted(name for name in table if name not in names and name.removesuffix("_") not in names)

"""Every name in surface.txt exists, none is public by accident, and every op of the table has a record."""

import importlib
import types
from pathlib import Path

import pytest

import treadle
from op_harness import resolve
from op_records import all_records
from processes import run_python
from public_names import beyond_pytorch, defined_in, public_modules


def paths_in(file):
    lines = (line.split(":") for line in Path(__file__).with_name(file).read_text().splitlines() if line[0] != "#")
    return [f"{prefix}.{name}" for prefix, names in lines for name in names.split()]


PATHS = [path.removeprefix("treadle.") for path in paths_in("surface.txt")]
#: The namespaces of the table, and where each appears.
PLACES = {"function": "", "functional": "nn.functional.", "linalg": "linalg.", "fft": "fft.", "special": "special."}
#: In the table, but no functions of tensors.
SETTINGS = {"set_printoptions", "result_type", "promote_types", "can_cast"}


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
    strays = []
    for module in public_modules():
        if hasattr(module, "__all__"):
            missing = [name for name in module.__all__ if not hasattr(module, name)]
            unlisted = [name for name in defined_in(module) if name[0] != "_" and name not in module.__all__]
            strays += [f"{module.__name__}.{name}" for name in missing + unlisted]
            continue
        for name, value in vars(module).items():
            home = value.__name__ if isinstance(value, types.ModuleType) else getattr(value, "__module__", "treadle")
            if not name.startswith("_") and not home.startswith("treadle"):
                strays.append(f"{module.__name__}.{name}")
    assert not strays


@pytest.mark.peer
def test_what_is_public_is_pytorchs_or_listed(torch):
    found, listed = beyond_pytorch(), set(paths_in("extras.txt"))
    assert not sorted(found - listed), "a public name has to stay for ever: make these private, or list them"
    assert not sorted(listed - found), "these are gone, or PyTorch has them now"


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

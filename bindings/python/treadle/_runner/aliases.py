"""Makes every way of importing `torch`, `tensorflow` and their companions give Treadle's own module objects."""

from __future__ import annotations

import importlib
import multiprocessing
import multiprocessing.spawn
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from treadle._runner.absent import Absent

_ROOTS = {
    "torch": "treadle",
    "torchvision": "treadle.vision",
    "torch_xla": "treadle.xla",
    "tensorflow": "treadle.graph",
}

#: `import torch.anything` works. But `torch.name` and `from torch import name` may be a test for a feature, so they
#: give a stand-in only for these: PyTorch's submodules, and names that scripts often import without using them.
_ABSENT = {
    "torch": "_dynamo _inductor ao cpu export fft func futures fx hub library masked mps "
    "nested onnx overrides package quantization signal sparse special types xpu",
    "torch.autograd": "forward_ad function functional graph profiler",
    "torch.backends": "mkl mkldnn openmp opt_einsum quantized",
    "torch.cuda": "nvtx profiler",
    "torch.distributions": "constraints transforms",
    "torch.nn": "attention quantized",
    "torch.nn.utils": "parametrizations parametrize prune",
    "torch.optim": "swa_utils",
    "torch.utils": "benchmark checkpoint cpp_extension model_zoo",
    "torchvision": "io models ops",
    "torchvision.transforms": "functional",
}

#: PyTorch defines names in modules under these prefixes and gathers them in a package. Treadle has just the package.
_GATHERED = {
    "torch.amp.": "treadle.amp",
    "torch.autograd.function": "treadle.autograd",
    "torch.autograd.grad_mode": "treadle",
    "torch.autograd.variable": "treadle.autograd",
    "torch.cuda.amp.": "treadle.cuda.amp",
    "torch.distributions.": "treadle.distributions",
    "torch.multiprocessing.": "treadle.multiprocessing",
    "torch.nn.modules.": "treadle.nn",
    "torch.nn.utils.": "treadle.nn.utils",
    "torch.optim.": "treadle.optim",
    "torch.utils.data.": "treadle.utils.data",
    "torchvision.datasets.": "treadle.vision.datasets",
}


def _own_name(name: str) -> str:
    root, dot, rest = name.replace("tensorflow.compat.v1", "tensorflow").partition(".")
    return _ROOTS[root] + dot + rest


def _stand_in(name: str) -> Absent:
    package = next((package for prefix, package in _GATHERED.items() if name.startswith(prefix)), None)
    module = Absent(name, importlib.import_module(package) if package else None)
    module.__spec__ = ModuleSpec(name, None, is_package=True)
    return module


def _resolve(name: str) -> ModuleType:
    """The module that `name`, in another library's spelling, stands for. Its parent has been imported."""
    parent, _, last = name.rpartition(".")
    if not isinstance(sys.modules.get(parent), Absent):
        own_name = _own_name(name)
        try:
            return importlib.import_module(own_name)
        except ModuleNotFoundError as error:
            if error.name != own_name:
                raise
    attribute = getattr(sys.modules[parent], "__dict__", {}).get(last)
    return attribute if attribute is not None and not isinstance(attribute, Absent) else _stand_in(name)


def _add_stand_ins(module: ModuleType, name: str) -> None:
    """Makes what `module` lacks reachable as its attributes."""
    original = vars(module).get("__getattr__")
    absent = _ABSENT[name].split()

    def lookup(attribute: str) -> Any:
        try:
            if original:
                return original(attribute)
            raise AttributeError(f"module {module.__name__!r} has no attribute {attribute!r}")
        except AttributeError:
            if attribute not in absent:
                raise
        return importlib.import_module(f"{name}.{attribute}")

    vars(module)["__getattr__"] = lookup


class _Importer:
    """Finds and loads the names in the other libraries' spelling."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] in _ROOTS:
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, blank: ModuleType) -> None:
        module = _resolve(blank.__name__)
        if not hasattr(module, "__path__"):
            module.__path__ = []  # or nothing under its name would reach the finder
        sys.modules[blank.__name__] = module  # an import gives what is here once the loader returns
        # Importing `torch.autograd.gradcheck` afresh would put that module in the place of the function of its name.
        for name, value in list(vars(module).items()):
            hidden = sys.modules.get(f"{module.__name__}.{name}")
            if hidden is not None and hidden is not value:
                sys.modules[f"{blank.__name__}.{name}"] = hidden


class _InstallOnUnpickling:
    def __reduce__(self) -> tuple[Any, ...]:
        return install, ()


def _extend_to_children() -> None:
    """A child that `multiprocessing` starts afresh unpickles its preparation before it imports the program."""
    prepare = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: {**prepare(name), "treadle": _InstallOnUnpickling()}
    multiprocessing.set_forkserver_preload([])  # or the server may import the program first


def install() -> None:
    if any(isinstance(finder, _Importer) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _Importer())
    for name in _ABSENT:
        _add_stand_ins(importlib.import_module(_own_name(name)), name)
    _extend_to_children()

"""Layers of neural networks, and the module tree that holds them."""

from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

from treadle.nn import functional as functional
from treadle.nn import init as init
from treadle.nn.modules import *  # noqa: F403
from treadle.nn.parallel import DataParallel as DataParallel
from treadle.nn.parameter import Buffer as Buffer
from treadle.nn.parameter import Parameter as Parameter
from treadle.nn.parameter import UninitializedBuffer as UninitializedBuffer
from treadle.nn.parameter import UninitializedParameter as UninitializedParameter


def __getattr__(name: str) -> _ModuleType:
    if name in ("attention", "utils"):
        return _import_module(f"treadle.nn.{name}")
    raise AttributeError(f"module 'treadle.nn' has no attribute '{name}'")

"""Layers of neural networks, and the module tree that holds them."""

import importlib
from types import ModuleType

from treadle.nn import functional as functional
from treadle.nn import init as init
from treadle.nn.modules import *  # noqa: F403
from treadle.nn.parallel import DataParallel as DataParallel
from treadle.nn.parameter import Buffer as Buffer
from treadle.nn.parameter import Parameter as Parameter


def __getattr__(name: str) -> ModuleType:
    if name == "utils":
        return importlib.import_module("treadle.nn.utils")
    raise AttributeError(f"module 'treadle.nn' has no attribute '{name}'")

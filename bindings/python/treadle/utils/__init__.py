"""Tools around training."""

import importlib
from types import ModuleType

from treadle.utils import data

__all__ = ["data"]


def __getattr__(name: str) -> ModuleType:
    if name in ("checkpoint", "dlpack", "hooks", "tensorboard"):
        return importlib.import_module(f"treadle.utils.{name}")
    raise AttributeError(f"module 'treadle.utils' has no attribute '{name}'")

"""Optimizers, and schedules for their learning rates."""

from importlib import import_module
from types import ModuleType

from treadle.optim import lr_scheduler
from treadle.optim._algorithms import (
    ASGD,
    LBFGS,
    SGD,
    Adadelta,
    Adafactor,
    Adagrad,
    Adam,
    Adamax,
    AdamW,
    Muon,
    NAdam,
    RAdam,
    RMSprop,
    Rprop,
    SparseAdam,
)
from treadle.optim.optimizer import Optimizer

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adafactor",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Muon",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
    "lr_scheduler",
]


def __getattr__(name: str) -> ModuleType:
    if name == "swa_utils":
        return import_module("treadle.optim.swa_utils")
    raise AttributeError(f"module 'treadle.optim' has no attribute '{name}'")

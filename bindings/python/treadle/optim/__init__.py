"""Optimizers, and schedules for their learning rates."""

from treadle.optim import lr_scheduler
from treadle.optim._algorithms import LBFGS, SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from treadle.optim.optimizer import Optimizer

__all__ = ["LBFGS", "SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]

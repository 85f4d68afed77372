"""Optimizers, the global step and checkpoints."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

from treadle._C import graph as native
from treadle.graph._arrays import cast
from treadle.graph._building import as_list, convert_to_tensor, graph_of, plain
from treadle.graph._graphs import Graph, GraphKeys, get_default_graph
from treadle.graph._session import Session
from treadle.graph._tensors import Operation, Tensor, Variable
from treadle.graph._variables import global_variables, gradients
from treadle.graph.math import floor, multiply, pow

__all__ = [
    "AdadeltaOptimizer", "AdagradOptimizer", "AdamOptimizer", "GradientDescentOptimizer", "MomentumOptimizer",
    "Optimizer", "RMSPropOptimizer", "Saver", "exponential_decay", "get_checkpoint_state", "get_global_step",
    "get_or_create_global_step", "global_step", "latest_checkpoint",
]  # fmt: skip


class Optimizer:
    """What the optimizers share. Their settings may be numbers or scalar tensors."""

    def __init__(self, algorithm: str, name: str, *settings: Any) -> None:
        self._native = native.optimizer(algorithm, plain(settings))
        self._native.name = name
        self._graph: Graph | None = None

    def get_name(self) -> str:
        return self._native.name

    def compute_gradients(
        self, loss: Any, var_list: Any = None, *, grad_loss: Any = None
    ) -> list[tuple[Any, Variable]]:
        """The gradient, or None, and the variable, for `var_list` or else the trainable variables."""
        loss = convert_to_tensor(loss)
        variables = loss.graph.get_collection(GraphKeys.TRAINABLE_VARIABLES) if var_list is None else as_list(var_list)
        if not variables:
            raise ValueError(f"No variables to optimize for {loss.name!r}")
        return list(zip(gradients(loss, variables, None if grad_loss is None else [grad_loss]), variables))

    def apply_gradients(
        self,
        grads_and_vars: Iterable[tuple[Any, Variable]],
        global_step: Variable | None = None,
        name: str | None = None,
    ) -> Operation:
        """An operation that updates the variables, and then adds 1 to `global_step`."""
        pairs = list(grads_and_vars)
        graph = self._graph = graph_of([variable for _, variable in pairs])
        with graph.as_default():
            found = [None if g is None else convert_to_tensor(g, variable.dtype)._symbol for g, variable in pairs]
        variables = [variable._symbol for _, variable in pairs]
        return graph._wrap(self._native.apply_gradients(found, variables, plain(global_step), name or ""))

    def minimize(
        self,
        loss: Any,
        global_step: Variable | None = None,
        var_list: Any = None,
        *,
        name: Any = None,
        grad_loss: Any = None,
    ) -> Operation:
        """`compute_gradients`, and then `apply_gradients`."""
        return self.apply_gradients(self.compute_gradients(loss, var_list, grad_loss=grad_loss), global_step, name)

    def get_slot_names(self) -> list[str]:
        return self._native.slot_names()

    def get_slot(self, var: Variable, name: str) -> Variable | None:
        """What the optimizer keeps for a variable, such as Adam's "m"."""
        return var.graph._wrap(self._native.slot(var._symbol, name))

    def variables(self) -> list[Variable]:
        """Those that it has made in the graph that it was last used in."""
        graph = self._graph
        return graph._wrap_all(self._native.variables(graph._native)) if graph else []


class GradientDescentOptimizer(Optimizer):
    def __init__(self, learning_rate: Any, use_locking: bool = False, name: str = "GradientDescent") -> None:
        super().__init__("GradientDescent", name, learning_rate)


class MomentumOptimizer(Optimizer):
    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        use_locking: bool = False,
        name: str = "Momentum",
        use_nesterov: bool = False,
    ) -> None:
        super().__init__("Momentum", name, learning_rate, momentum, bool(use_nesterov))


class AdamOptimizer(Optimizer):
    """`epsilon` is added to the root of the mean square before its bias is corrected, which PyTorch's is not."""

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: Any = 0.9,
        beta2: Any = 0.999,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adam",
    ) -> None:
        super().__init__("Adam", name, learning_rate, beta1, beta2, epsilon)


class AdagradOptimizer(Optimizer):
    def __init__(
        self,
        learning_rate: Any,
        initial_accumulator_value: float = 0.1,
        use_locking: bool = False,
        name: str = "Adagrad",
    ) -> None:
        super().__init__("Adagrad", name, learning_rate, initial_accumulator_value)


class AdadeltaOptimizer(Optimizer):
    def __init__(
        self,
        learning_rate: Any = 0.001,
        rho: Any = 0.95,
        epsilon: Any = 1e-8,
        use_locking: bool = False,
        name: str = "Adadelta",
    ) -> None:
        super().__init__("Adadelta", name, learning_rate, rho, epsilon)


class RMSPropOptimizer(Optimizer):
    def __init__(
        self,
        learning_rate: Any,
        decay: Any = 0.9,
        momentum: Any = 0.0,
        epsilon: Any = 1e-10,
        use_locking: bool = False,
        *,
        name: str = "RMSProp",
    ) -> None:
        super().__init__("RMSProp", name, learning_rate, decay, momentum, epsilon)


def get_global_step(graph: Graph | None = None) -> Variable | None:
    """The variable that counts the steps of training, if there is one."""
    graph = graph or get_default_graph()
    return next(iter(graph.get_collection(GraphKeys.GLOBAL_STEP)), graph._wrap(graph._native.find("global_step:0")))


def get_or_create_global_step(graph: Graph | None = None) -> Variable:
    graph = graph or get_default_graph()
    return graph._wrap(native.global_step(graph._native))


def global_step(sess: Session, global_step_tensor: Tensor) -> int:
    """Its value."""
    return int(sess.run(global_step_tensor))


def exponential_decay(
    learning_rate: Any, global_step: Any, decay_steps: Any, decay_rate: Any, staircase: bool = False, name: Any = None
) -> Tensor:
    """learning_rate * decay_rate ** (global_step / decay_steps), with the exponent rounded down for a `staircase`."""
    rate = convert_to_tensor(learning_rate)
    periods = cast(global_step, rate.dtype) / cast(decay_steps, rate.dtype)
    factor = pow(cast(decay_rate, rate.dtype), floor(periods) if staircase else periods)
    return multiply(rate, factor, name or "ExponentialDecay")


class Saver:
    """Keeps variables, by default all global ones, in checkpoints: one safetensors file each, by name.

    `var_list` may be a dict from the names to use. Only the latest `max_to_keep` files stay; 0 or None keeps all.
    """

    def __init__(self, var_list: Any = None, *, max_to_keep: int | None = 5) -> None:
        if not isinstance(var_list, Mapping):
            var_list = {
                variable.op.name: variable for variable in (global_variables() if var_list is None else var_list)
            }
        self._native = native.Saver({name: variable._symbol for name, variable in var_list.items()}, max_to_keep or 0)

    last_checkpoints = property(lambda self: self._native.last_checkpoints)

    def save(self, sess: Session, save_path: Any, global_step: Any = None, *, write_meta_graph: bool = True) -> str:
        """Writes `save_path`, with "-step" after it if one is given, and gives that name. No graph is written."""
        step = sess.run(global_step) if isinstance(global_step, Tensor) else global_step
        return self._native.save(sess._native, os.fsencode(save_path), None if step is None else int(step))

    def restore(self, sess: Session, save_path: Any) -> None:
        """Sets the variables, which need not be initialised. If one is missing or does not fit, none changes."""
        if save_path is None:
            raise ValueError("Can't load save_path when it is None.")
        self._native.restore(sess._native, os.fsencode(save_path))


@dataclasses.dataclass(frozen=True)
class _CheckpointState:
    model_checkpoint_path: str
    all_model_checkpoint_paths: list[str]


def get_checkpoint_state(checkpoint_dir: Any) -> _CheckpointState | None:
    """The folder's latest checkpoint and all that are kept; None if it has none."""
    paths = native.list_checkpoints(os.fsencode(checkpoint_dir))
    return _CheckpointState(paths[-1], paths) if paths else None


def latest_checkpoint(checkpoint_dir: Any) -> str | None:
    """The path of the folder's latest checkpoint; None if it has none."""
    state = get_checkpoint_state(checkpoint_dir)
    return state.model_checkpoint_path if state else None

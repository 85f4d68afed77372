"""Backward hooks: a call's inputs and outputs are replaced by copies whose gradients can be watched."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import treadle
from treadle import _C, Tensor

Gradients = tuple[Tensor | None, ...]


def as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _like(output: Any, values: tuple[Any, ...]) -> Any:
    """Undoes `as_tuple(output)`."""
    if not isinstance(output, tuple):
        return values[0]
    return type(output)(*values) if hasattr(output, "_fields") else values


def _tap(values: tuple[Any, ...], observe: Callable[[Gradients], Gradients]) -> tuple[Any, ...] | None:
    """`values`, whose gradients pass through `observe` together; None if none of them has a gradient."""
    places = [i for i, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]
    if not places:
        return None
    count = len(values)

    class BackwardHook(treadle.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
            ctx.set_materialize_grads(False)
            return tuple(tensor.clone() for tensor in tensors)

        @staticmethod
        def backward(ctx: Any, *gradients: Tensor) -> Gradients:
            by_place = dict(zip(places, gradients))
            observed = observe(tuple(by_place.get(i) for i in range(count)))
            return tuple(observed[i] for i in places)

    tapped = dict(zip(places, BackwardHook.apply(*(values[i] for i in places))))
    return tuple(tapped.get(i, value) for i, value in enumerate(values))


class GradientWatcher:
    """Runs the backward hooks of one call, once the gradients of its outputs and its inputs are known."""

    def __init__(
        self, module: Any, pre_hooks: Iterable[Callable[..., Any]], hooks: Iterable[Callable[..., Any]]
    ) -> None:
        self._module = module
        self._pre_hooks, self._hooks = list(pre_hooks), list(hooks)
        self._of_outputs: Gradients = ()
        # Set if no input has a gradient to wait for.
        self._of_inputs: Gradients | None = None
        #: The outputs that would have been views of an input, with their versions.
        self._views: list[tuple[Tensor, int]] = []

    def call(self, function: Callable[[tuple[Any, ...]], Any], args: tuple[Any, ...]) -> Any:
        """`function(args)`, with its writes to `args` too."""
        inputs = _tap(args, self._run_hooks)
        if inputs is None:
            inputs, self._of_inputs = args, (None,) * len(args)
        copies = [(given, copy, copy._version) for given, copy in zip(args, inputs) if copy is not given]
        output = function(inputs)
        results = as_tuple(output)
        watched = list(_tap(results, self._note_outputs) or results)

        for given, copy, version in copies:
            if copy._version == version:
                continue
            # A layer in place returns its input, whose gradient then passes both taps.
            place = next((i for i, result in enumerate(results) if result is copy), None)
            given.copy_(copy if place is None else watched[place])
            if place is not None:
                watched[place] = given
        tensors = [each for each in inputs if isinstance(each, Tensor)]
        for result, copy in zip(results, watched):
            is_copy = copy is not result and not any(copy is given for given in args)
            if is_copy and any(_C.shares_storage(result, each) for each in tensors):
                self._views.append((copy.detach(), copy._version))
        return _like(output, tuple(watched))

    def _note_outputs(self, gradients: Gradients) -> Gradients:
        if any(view._version != version for view, version in self._views):
            raise RuntimeError(
                f"{type(self._module).__name__} returns a view of its input, which was then modified inplace. Its "
                "backward hook kept that write from the input; write to a clone instead"
            )
        gradients = self._of_outputs = self._through(self._pre_hooks, gradients)
        if self._of_inputs is not None:
            self._run_hooks(self._of_inputs)
        return gradients

    def _run_hooks(self, gradients: Gradients) -> Gradients:
        return self._through(self._hooks, gradients, self._of_outputs)

    def _through(self, hooks: list[Callable[..., Any]], gradients: Gradients, *more: Gradients) -> Gradients:
        for hook in hooks:
            changed = hook(self._module, gradients, *more)
            if changed is None:
                continue
            if len(changed) != len(gradients):
                raise RuntimeError(f"a backward hook must return {len(gradients)} gradients, not {len(changed)}")
            gradients = tuple(changed)
        return gradients


def with_dropped_hooks(output: Any) -> Any:
    """`output` for a trace, which cannot hold the hooks: a backward pass that reaches it in the program raises."""

    def marked(value: Any) -> Any:
        if not isinstance(value, Tensor) or not (value.dtype.is_floating_point or value.dtype.is_complex):
            return value
        # A weight would keep the mark for ever.
        own = value.view_as(value) if value.is_leaf and value.requires_grad else value
        _C.drop_hook(own)
        return own

    return _like(output, tuple(map(marked, as_tuple(output))))

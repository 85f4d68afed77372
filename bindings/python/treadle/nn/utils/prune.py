"""Masks that hold some elements of a parameter at zero.

Pruning `name` keeps the parameter as `name_orig` and the mask as the buffer `name_mask`, and sets `name` to their
product before each call. An `amount` is a count if it is an int, and otherwise a fraction, of what is not yet pruned.
"""

from __future__ import annotations

import numbers
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import treadle
from treadle import Tensor
from treadle.nn.modules.module import Module

__all__ = [
    "BasePruningMethod",
    "CustomFromMask",
    "Identity",
    "L1Unstructured",
    "LnStructured",
    "PruningContainer",
    "RandomStructured",
    "RandomUnstructured",
    "custom_from_mask",
    "global_unstructured",
    "identity",
    "is_pruned",
    "l1_unstructured",
    "ln_structured",
    "random_structured",
    "random_unstructured",
    "remove",
]

_M = TypeVar("_M", bound=Module)


def _hook_for(module: Module, name: str) -> tuple[int, BasePruningMethod] | None:
    hooks = module._forward_pre_hooks.items()
    return next(((key, h) for key, h in hooks if isinstance(h, BasePruningMethod) and h._tensor_name == name), None)


def _scores_for(tensor: Tensor, importance_scores: Tensor | None) -> Tensor:
    if importance_scores is not None and importance_scores.shape != tensor.shape:
        raise AssertionError(f"prune: the scores {list(importance_scores.shape)} must be {list(tensor.shape)}")
    return tensor if importance_scores is None else importance_scores


class BasePruningMethod(ABC):
    """A subclass defines `compute_mask`, and a `PRUNING_TYPE` that says what it is shown of a tensor that is pruned
    already: the remaining elements ("unstructured"), the remaining slices along its `dim` ("structured"), or all of it
    ("global")."""

    PRUNING_TYPE: str
    _tensor_name: str

    @abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask`, with more zeros, given the scores `t`."""

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    def apply_mask(self, module: Module) -> Tensor:
        original = getattr(module, self._tensor_name + "_orig")
        return original * getattr(module, self._tensor_name + "_mask").to(original.dtype)

    @classmethod
    def apply(
        cls, module: Module, name: str, *args: Any, importance_scores: Tensor | None = None, **kwargs: Any
    ) -> BasePruningMethod:
        """Prunes the parameter `name` by the method `cls(*args, **kwargs)`."""
        method = cls(*args, **kwargs)
        method._tensor_name = name
        current, earlier = getattr(module, name), _hook_for(module, name)
        if earlier is not None:
            method = PruningContainer(
                *(earlier[1] if isinstance(earlier[1], PruningContainer) else earlier[1:]), method
            )
        mask = treadle.ones_like(current) if earlier is None else getattr(module, name + "_mask").clone()
        mask = method.compute_mask(_scores_for(current, importance_scores), mask)
        if earlier is None:
            module.register_parameter(name + "_orig", current)
            delattr(module, name)
        else:
            del module._forward_pre_hooks[earlier[0]]
        module.register_buffer(name + "_mask", mask)
        module.register_forward_pre_hook(method)
        method(module, ())
        return method

    def prune(self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None) -> Tensor:
        """A pruned copy of `t`."""
        mask = treadle.ones_like(t) if default_mask is None else default_mask
        return t * self.compute_mask(_scores_for(t, importance_scores), mask)

    def remove(self, module: Module) -> None:
        """Makes the pruned values the parameter's own."""
        name = self._tensor_name
        parameter = getattr(module, name + "_orig")
        parameter.data = self.apply_mask(module).detach()
        for suffix in ("", "_orig", "_mask"):
            delattr(module, name + suffix)
        setattr(module, name, parameter)


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, one after another."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        if not isinstance(method, BasePruningMethod):
            raise TypeError(f"PruningContainer: a {type(method).__name__} is no pruning method")
        if vars(self).setdefault("_tensor_name", method._tensor_name) != method._tensor_name:
            raise ValueError(f"PruningContainer: it prunes '{self._tensor_name}', not '{method._tensor_name}'")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, idx: int) -> BasePruningMethod:
        return self._pruning_methods[idx]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """`default_mask` is the work of all the methods but the last."""
        return _prune_remainder(self[-1], t, default_mask)


def _prune_remainder(method: Any, scores: Tensor, mask: Tensor) -> Tensor:
    remainder: Any = ...
    if method.PRUNING_TYPE == "unstructured":
        remainder = mask == 1
    elif method.PRUNING_TYPE == "structured":
        remainder = (*[slice(None)] * (method.dim % mask.dim()), _slices(mask, method.dim).any(1))
    elif method.PRUNING_TYPE != "global":
        raise ValueError(f"prune: there is no PRUNING_TYPE {method.PRUNING_TYPE!r}")
    mask = mask.to(scores.dtype).clone()
    mask[remainder] = method.compute_mask(scores[remainder], mask[remainder]).to(mask.dtype)
    return mask


def _slices(tensor: Tensor, dim: int) -> Tensor:
    """A row for each index of `dim`."""
    if tensor.dim() < 2:
        raise ValueError(f"prune: structured pruning needs at least 2 dimensions, not {list(tensor.shape)}")
    return tensor.movedim(dim, 0).flatten(1)


class _ByAmount(BasePruningMethod):
    """Prunes the elements, or the slices, with the lowest scores."""

    PRUNING_TYPE = "unstructured"

    def __init__(self, amount: float) -> None:
        if not isinstance(amount, numbers.Real):
            raise TypeError(f"prune: `amount` must be a number, not a {type(amount).__name__}")
        if not (amount >= 0 and (isinstance(amount, numbers.Integral) or amount <= 1)):
            raise ValueError(f"prune: `amount` must be a count, or a fraction from 0 to 1, not {amount}")
        self.amount: Any = amount

    def _kept(self, scores: Tensor) -> Tensor:
        count = int(self.amount) if isinstance(self.amount, numbers.Integral) else round(self.amount * scores.numel())
        if count > scores.numel():
            raise ValueError(f"prune: `amount` is {count}, but only {scores.numel()} are left")
        lowest = scores.detach().flatten().topk(count, largest=False).indices
        return scores.new_ones(scores.numel(), dtype=treadle.bool).index_fill(0, lowest, False).reshape(scores.shape)


class L1Unstructured(_ByAmount):
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * self._kept(t.abs())


class RandomUnstructured(_ByAmount):
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask * self._kept(treadle.rand_like(t, dtype=treadle.float64))


class _Structured(_ByAmount):
    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim

    def _without_slices(self, mask: Tensor, scores: Tensor) -> Tensor:
        return mask * self._kept(scores).reshape(-1, *[1] * (mask.dim() - 1 - self.dim % mask.dim()))


class RandomStructured(_Structured):
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return self._without_slices(default_mask, treadle.rand(len(_slices(t, self.dim)), device=t.device))


class LnStructured(_Structured):
    def __init__(self, amount: float, n: float | str, dim: int = -1) -> None:
        super().__init__(amount, dim)
        self.n = n

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        norms = t.movedim(self.dim, 0).norm(self.n, (1, 2)) if self.n == "nuc" else _slices(t, self.dim).norm(self.n, 1)
        return self._without_slices(default_mask, norms)


class Identity(BasePruningMethod):
    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


class CustomFromMask(BasePruningMethod):
    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != default_mask.shape:
            raise AssertionError(f"prune: the mask {list(self.mask.shape)} must be {list(default_mask.shape)}")
        return default_mask * self.mask.to(default_mask.dtype)


def identity(module: _M, name: str) -> _M:
    """Adds a mask that prunes nothing."""
    Identity.apply(module, name)
    return module


def custom_from_mask(module: _M, name: str, mask: Tensor) -> _M:
    CustomFromMask.apply(module, name, mask)
    return module


def random_unstructured(module: _M, name: str, amount: float) -> _M:
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(module: _M, name: str, amount: float, importance_scores: Tensor | None = None) -> _M:
    """Prunes the elements whose values, or scores, are the smallest in size."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: _M, name: str, amount: float, dim: int) -> _M:
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: _M, name: str, amount: float, n: float | str, dim: int, importance_scores: Tensor | None = None
) -> _M:
    """Prunes the slices along `dim` with the smallest `n`-norms."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]],
    pruning_method: type[BasePruningMethod],
    importance_scores: Mapping[tuple[Module, str], Tensor] | None = None,
    **kwargs: Any,
) -> None:
    """Prunes several parameters, each given as (module, name), as if they were one vector."""
    if pruning_method.PRUNING_TYPE != "unstructured":
        raise TypeError(f"global_unstructured: {pruning_method.__name__} is not an unstructured method")
    tensors = {(module, name): getattr(module, name) for module, name in parameters}
    scores = [(importance_scores or {}).get(place, tensor).flatten() for place, tensor in tensors.items()]
    masks = [getattr(module, name + "_mask", treadle.ones_like(t)).flatten() for (module, name), t in tensors.items()]
    mask = _prune_remainder(pruning_method(**kwargs), treadle.cat(scores), treadle.cat(masks))
    for (place, tensor), part in zip(tensors.items(), mask.split(list(map(len, masks)))):
        custom_from_mask(*place, part.view_as(tensor))


def remove(module: _M, name: str) -> _M:
    """Makes `name` an ordinary parameter again, which keeps its zeros."""
    found = _hook_for(module, name)
    if found is None:
        raise ValueError(f"the '{name}' of {type(module).__name__} is not pruned")
    found[1].remove(module)
    del module._forward_pre_hooks[found[0]]
    return module


def is_pruned(module: Module) -> bool:
    """Whether any parameter of it, or of a module within it, is."""
    return any(isinstance(hook, BasePruningMethod) for m in module.modules() for hook in m._forward_pre_hooks.values())

"""`torch._foreach_add` and its kin: an op on each tensor of a list. A plain loop, since Treadle batches the work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from treadle import Tensor


def _into_first(op: str) -> Callable[..., Tensor]:
    return lambda x, other: x.copy_(_OWN[op](x, other))


def _with_value(op: str) -> Callable[..., Tensor]:
    return lambda x, a, b, value=1: getattr(x, op)(a, b, value=value)


#: Those whose arguments are not those of the method of the same name.
_OWN: dict[str, Callable[..., Tensor]] = {
    "maximum": lambda x, other: x.maximum(other) if isinstance(other, Tensor) else x.clamp(min=other),
    "minimum": lambda x, other: x.minimum(other) if isinstance(other, Tensor) else x.clamp(max=other),
    "maximum_": _into_first("maximum"),
    "minimum_": _into_first("minimum"),
    "norm": lambda x, ord=2, dtype=None: x.norm(ord, dtype=dtype),
    "pow": lambda base, exponent: base**exponent,
    **{op: _with_value(op) for op in ("addcdiv", "addcdiv_", "addcmul", "addcmul_")},
}
_OPS = "abs add addcdiv addcmul div lerp maximum minimum mul neg pow reciprocal sign sqrt sub"


def _for_each(op: str) -> Callable[..., Any]:
    one = _OWN.get(op) or (lambda x, *args, **kwargs: getattr(x, op)(*args, **kwargs))

    def for_each(*args: Any, **kwargs: Any) -> Any:
        if op.startswith("addc") and len(args) == 4 and isinstance(args[3], Tensor) and args[3].dim():
            args = (*args[:3], args[3].tolist())
        lengths = {len(each) for each in (*args, *kwargs.values()) if isinstance(each, Sequence)}
        if len(lengths) != 1:
            raise RuntimeError(f"_foreach_{op}: the lists must have one length, but have {sorted(lengths)}")
        results = []
        for i in range(lengths.pop()):
            own = [each[i] if isinstance(each, Sequence) else each for each in (*args, *kwargs.values())]
            results.append(one(*own[: len(args)], **dict(zip(kwargs, own[len(args) :]))))
        return args[0] if op.endswith("_") else tuple(results)

    for_each.__name__ = for_each.__qualname__ = f"_foreach_{op}"
    return for_each


_ALL = [*_OPS.split(), *(f"{op}_" for op in _OPS.split()), "copy_", "norm", "zero_"]
FUNCTIONS = {f"_foreach_{op}": _for_each(op) for op in _ALL}

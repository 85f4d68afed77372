"""Objects that are not data, such as modules: a pickle, with its tensors stored beside it."""

from __future__ import annotations

import io
import pickle
from typing import Any, NamedTuple

from treadle._C import Tensor
from treadle._pickling import subclass_of
from treadle._types import strided
from treadle.nn import Parameter


class Pickled(NamedTuple):
    #: What made a pickle necessary, for the user who has to decide whether to trust it.
    reason: str
    program: bytes
    tensors: list[Tensor]


def is_bare_tensor(obj: object) -> bool:
    return type(obj) in (Tensor, Parameter) and not vars(obj)


def pickled(obj: object, reason: str, pickle_module: Any, protocol: int) -> Pickled:
    tensors: list[Any] = []

    class Pickler(pickle_module.Pickler):
        def persistent_id(self, part: object) -> int | None:
            if not is_bare_tensor(part):
                return None
            tensors.append(part)
            return len(tensors) - 1

        def reducer_override(self, part: object) -> Any:
            if not isinstance(part, Tensor) or part.layout is not strided:
                return NotImplemented
            return _subclassed, (subclass_of(part), part.detach(), part.requires_grad), vars(part)

    program = io.BytesIO()
    Pickler(program, protocol).dump(obj)
    return Pickled(reason, program.getvalue(), tensors)


def _subclassed(cls: type | None, data: Tensor, requires_grad: bool) -> Tensor:
    """Saved files call this by name, so it must not move."""
    return Tensor._make_subclass(cls or Tensor, data, requires_grad)


def unpickled(state: Pickled, pickle_module: Any, arguments: dict[str, Any]) -> Any:
    class Unpickler(pickle_module.Unpickler):
        def persistent_load(self, index: int | str) -> Tensor:
            return state.tensors[int(index)]

    return Unpickler(io.BytesIO(state.program), **arguments).load()


def untrusted(name: str, content: str) -> pickle.UnpicklingError:
    return pickle.UnpicklingError(
        f"load: {name} holds {content}, and loading that can run any code. "
        "If you trust the file, pass weights_only=False; if you trust the class, name it to "
        "serialization.safe_globals. Saving a state_dict() avoids the need."
    )

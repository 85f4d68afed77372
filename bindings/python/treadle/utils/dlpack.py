"""DLPack by way of capsules, for libraries that predate `__dlpack__`."""

from treadle._C import Tensor, from_dlpack

__all__ = ["from_dlpack", "to_dlpack"]


def to_dlpack(tensor: Tensor) -> object:
    """A capsule that shares the tensor's memory, and can be consumed once."""
    return tensor.detach().__dlpack__()

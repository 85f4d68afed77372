"""The type of what registering a hook returns."""

from treadle._handle import RemovableHandle

__all__ = ["RemovableHandle"]

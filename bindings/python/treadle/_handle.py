"""What registering a hook returns."""

from __future__ import annotations

from collections.abc import Callable


class RemovableHandle:
    """Takes a hook off again, by `remove()` or at the end of a `with` block."""

    def __init__(self, remove: Callable[[], None]) -> None:
        self._remove = remove

    def remove(self) -> None:
        self._remove()

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.remove()

"""What registering a hook returns."""

from __future__ import annotations

from collections.abc import Callable


class RemovableHandle:
    """Takes a hook off again, by `remove()` or at the end of a `with` block."""

    def __init__(self, remove: Callable[[], None], id: int | None = None) -> None:
        self._remove = remove
        #: Of a module's hook, its key in `_forward_hooks` or the like.
        self.id = id

    def remove(self) -> None:
        self._remove()

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.remove()

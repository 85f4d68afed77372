"""What the data sets share."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from treadle.utils.data import Dataset

Transform = Callable[[Any], Any] | None


class LabelledImages(Dataset[tuple[Any, Any]]):
    """A sample is (image, class), after `transform` and `target_transform`."""

    def __init__(self, root: str | os.PathLike[str], transform: Transform, target_transform: Transform) -> None:
        self.root = os.path.expanduser(os.fsdecode(root))
        self.transform, self.target_transform = transform, target_transform

    def __repr__(self: Any) -> str:
        return f"{type(self).__name__}({len(self)} images from {self.root!r}, transform={self.transform})"

    def _sample(self, image: Any, label: int) -> tuple[Any, Any]:
        return image if self.transform is None else self.transform(image), self._target(label)

    def _target(self, label: int) -> Any:
        return label if self.target_transform is None else self.target_transform(label)

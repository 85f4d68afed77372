"""Pictures in files."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

from treadle.vision.datasets._labelled import LabelledImages, Transform

__all__ = ["IMG_EXTENSIONS", "ImageFolder", "default_loader"]

IMG_EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def default_loader(path: str) -> Any:
    """The picture as an RGB image of Pillow's, which must be installed."""
    from PIL import Image

    with Image.open(path) as image:
        return image.convert("RGB")


def _is_picture(path: str) -> bool:
    return path.lower().endswith(IMG_EXTENSIONS)


def _files_under(folder: str) -> Iterator[str]:
    for parent, _, names in sorted(os.walk(folder, followlinks=True)):
        yield from (os.path.join(parent, name) for name in sorted(names))


class ImageFolder(LabelledImages):
    """The pictures under `root`, which has a folder for each class. Classes are numbered by their sorted names."""

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Transform = None,
        target_transform: Transform = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        super().__init__(root, transform, target_transform)
        self.loader = loader
        self.classes = sorted(entry.name for entry in os.scandir(self.root) if entry.is_dir())
        if not self.classes:
            raise FileNotFoundError(f"ImageFolder: {self.root} has no folder of a class")
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}
        self.samples: list[tuple[str, int]] = []
        for name, index in self.class_to_idx.items():
            paths = list(filter(is_valid_file or _is_picture, _files_under(os.path.join(self.root, name))))
            if not paths and not allow_empty:
                raise FileNotFoundError(f"ImageFolder: the class {name!r} in {self.root} has no picture")
            self.samples += [(path, index) for path in paths]
        self.imgs = self.samples
        self.targets = [index for _, index in self.samples]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, label = self.samples[index]
        return self._sample(self.loader(path), label)

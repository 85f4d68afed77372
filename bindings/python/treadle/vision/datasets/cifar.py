"""CIFAR-10 and CIFAR-100."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, ClassVar

from treadle.vision._pillow import as_image
from treadle.vision.datasets._labelled import LabelledImages, Transform

__all__ = ["CIFAR10", "CIFAR100"]


class CIFAR10(LabelledImages):
    """Photographs of 10 kinds of thing, 32 by 32 in colour: 50,000 to train on and 10,000 to test.

    The files are in `root/cifar-10-batches-py`, and `download=True` fetches them if one is missing or wrong. `data`
    holds the whole set as an array [count, 32, 32, 3], and `targets` as a list.
    """

    base_folder = "cifar-10-batches-py"
    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename = "cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    train_list: ClassVar[list[list[str]]] = [
        ["data_batch_1", "c99cafc152244af753f735de768cd75f"],
        ["data_batch_2", "d4bba439e000b95fd0a9bffe97cbabec"],
        ["data_batch_3", "54ebc095f3ab1f0389bbae665268c751"],
        ["data_batch_4", "634d18415352ddfa80567beed471001a"],
        ["data_batch_5", "482c414d41f54cd18b22e5b47cb7c3cb"],
    ]
    test_list: ClassVar[list[list[str]]] = [["test_batch", "40351d587109b95175f43aff81a1287e"]]
    meta: ClassVar[dict[str, str]] = {
        "filename": "batches.meta",
        "key": "label_names",
        "md5": "5ff9c542aee3614f3951f8cda6e48888",
    }

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        import numpy

        super().__init__(root, transform, target_transform)
        self.train = train
        if download:
            self.download()
        batches = [self._read(name, md5) for name, md5 in (self.train_list if train else self.test_list)]
        self.data = numpy.vstack([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
        self.targets = [label for batch in batches for label in batch.get("labels") or batch["fine_labels"]]
        self.classes = self._read(self.meta["filename"], self.meta["md5"])[self.meta["key"]]
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}

    def download(self) -> None:
        """Unpacks the files that are missing or wrong, from the archive in `root` or else from `url`."""
        import tarfile

        from treadle.vision._download import download

        files = [*self.train_list, *self.test_list, [self.meta["filename"], self.meta["md5"]]]
        folder, archive = Path(self.root, self.base_folder), Path(self.root, self.filename)
        missing = [name for name, md5 in files if _checked(folder / name, md5) is None]
        if not missing:
            return
        folder.mkdir(parents=True, exist_ok=True)
        if _checked(archive, self.tgz_md5) is None:
            download([self.url], str(archive), self.tgz_md5)
        with tarfile.open(archive) as members:
            for member in members:
                name = member.name.removeprefix(f"{self.base_folder}/")
                if name in missing and (contents := members.extractfile(member)):
                    (folder / name).write_bytes(contents.read())

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self._sample(as_image(self.data[index]), self.targets[index])

    def _read(self, name: str, md5: str) -> dict[str, Any]:
        """The files are pickles, which can run code, so only the published ones are read."""
        import pickle

        path = Path(self.root, self.base_folder, name)
        contents = _checked(path, md5)
        if contents is None:
            raise RuntimeError(f"dataset not found; download=True fetches it ({path} is missing or corrupt)")
        return pickle.loads(contents, encoding="latin1")


class CIFAR100(CIFAR10):
    """As `CIFAR10`, with 100 classes, in `root/cifar-100-python`."""

    base_folder = "cifar-100-python"
    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename = "cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    train_list: ClassVar[list[list[str]]] = [["train", "16019d7e3df5f24257cddd939b257f8d"]]
    test_list: ClassVar[list[list[str]]] = [["test", "f0ef6b0ae62326f3e7ffdfab6717acfc"]]
    meta: ClassVar[dict[str, str]] = {
        "filename": "meta",
        "key": "fine_label_names",
        "md5": "7973b15100ade9c7d40fb424638fde48",
    }


def _checked(path: Path, md5: str) -> bytes | None:
    """The file's contents, if it is there and has that checksum."""
    import hashlib

    contents = path.read_bytes() if path.is_file() else None
    return contents if contents and hashlib.md5(contents, usedforsecurity=False).hexdigest() == md5 else None

"""MNIST and Fashion-MNIST."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, ClassVar

import treadle
from treadle._C import Tensor, private
from treadle.vision._pillow import as_image
from treadle.vision.datasets._labelled import LabelledImages, Transform
from treadle.vision.transforms.transforms import _for_grey_batches

__all__ = ["MNIST", "FashionMNIST"]


class MNIST(LabelledImages):
    """Handwritten digits, 28 by 28 in grey: 60,000 to train on and 10,000 to test.

    The four IDX files, gzipped or plain, are in `root/MNIST/raw` or in `root` itself. `download=True` fetches those
    that are missing. A sample is (image, class). Before `transform`, the image is Pillow's if Pillow is installed, and
    else a NumPy array. `data` and `targets` hold the whole set as tensors.
    """

    mirrors: ClassVar[list[str]] = [
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
    ]
    resources: ClassVar[list[tuple[str, str | None]]] = [
        ("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        ("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
        ("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
    ]
    classes: ClassVar[list[str]] = [
        f"{digit} - {word}"
        for digit, word in enumerate(("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"))
    ]

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform, target_transform)
        self.train = train
        if download:
            self.download()
        try:
            self.data, self.targets = private.read_mnist(os.fsencode(self.raw_folder), bool(train))  # type: ignore[arg-type]
        except FileNotFoundError as error:
            raise RuntimeError(f"dataset not found; download=True fetches it ({error})") from None

    # The older names of `data` and `targets`.
    train_data = test_data = property(lambda self: self.data)
    train_labels = test_labels = property(lambda self: self.targets)

    @property
    def raw_folder(self) -> str:
        """Where the files are, or will be."""
        usual = os.path.join(self.root, type(self).__name__, "raw")
        return self.root if len(self._missing_from(self.root)) < len(self._missing_from(usual)) else usual

    @property
    def class_to_idx(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.classes)}

    def download(self) -> None:
        """Fetches the files that are missing, of both halves."""
        folder = self.raw_folder
        for name, md5 in self._missing_from(folder):
            from treadle.vision._download import download

            os.makedirs(folder, exist_ok=True)
            download([mirror + name for mirror in self.mirrors], os.path.join(folder, name), md5)

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image, label = self.data[index], int(self.targets[index])
        if isinstance(image, Tensor) and (transform_batch := _for_grey_batches(self.transform)):
            return transform_batch(image[None])[0], self._target(label)
        return self._sample(as_image(image.cpu().clone().numpy() if isinstance(image, Tensor) else image), label)

    def _missing_from(self, folder: str) -> list[tuple[str, str | None]]:
        def is_there(name: str) -> bool:
            return any(os.path.isfile(os.path.join(folder, form)) for form in (name, name.removesuffix(".gz")))

        return [(name, md5) for name, md5 in self.resources if not is_there(name)]

    def _batch_reader(self) -> Callable[[list[int]], list[Tensor]] | None:
        transform = _for_grey_batches(self.transform)
        if not (transform and isinstance(self.data, Tensor) and isinstance(self.targets, Tensor)):
            return None
        if self.target_transform is not None:
            return None

        def read(indices: list[int]) -> list[Tensor]:
            rows = treadle.tensor(indices, device="cpu")
            return [transform(self.data[rows]), self.targets[rows].long()]

        return read


class FashionMNIST(MNIST):
    """Zalando's pictures of clothes, in the format of `MNIST`."""

    mirrors: ClassVar[list[str]] = [
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    ]
    resources: ClassVar[list[tuple[str, str | None]]] = [
        ("train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
        ("train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
        ("t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
        ("t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
    ]
    classes: ClassVar[list[str]] = [
        *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
        *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
    ]

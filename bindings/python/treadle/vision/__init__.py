"""The everyday part of torchvision: MNIST and Fashion-MNIST, the transforms that they need, and grids of images."""

from treadle.vision import datasets, transforms, utils

__all__ = ["datasets", "transforms", "utils"]

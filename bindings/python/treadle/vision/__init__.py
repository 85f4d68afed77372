"""The everyday part of torchvision: small data sets, folders of pictures, their transforms, and grids of images."""

from treadle.vision import datasets, transforms, utils

__all__ = ["datasets", "transforms", "utils"]

"""Labelled images."""

from treadle.vision.datasets.cifar import CIFAR10, CIFAR100
from treadle.vision.datasets.folder import ImageFolder
from treadle.vision.datasets.mnist import MNIST, FashionMNIST

__all__ = ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "ImageFolder"]

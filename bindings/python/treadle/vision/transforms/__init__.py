"""Functions from an image to the input of a model."""

from treadle.vision.transforms import v2 as v2
from treadle.vision.transforms.transforms import *  # noqa: F403

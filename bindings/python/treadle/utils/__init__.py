"""Tools around training."""

from treadle.utils import data

__all__ = ["data"]

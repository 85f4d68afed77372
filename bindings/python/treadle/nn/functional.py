"""The mathematics of the layers, as functions without state."""

from treadle._C.functional import *  # noqa: F403

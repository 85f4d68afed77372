"""The default random stream, under the names that `treadle` itself has too."""

from treadle._functions import get_rng_state, initial_seed, manual_seed, seed, set_rng_state

__all__ = ["get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]

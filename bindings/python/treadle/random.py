"""The default random stream, under the names that `treadle` itself has too."""

import contextlib
from collections.abc import Iterator
from typing import Any

from treadle._functions import get_rng_state, initial_seed, manual_seed, seed, set_rng_state

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


@contextlib.contextmanager
def fork_rng(devices: Any = None, enabled: bool = True, *, device_type: str | None = None) -> Iterator[None]:
    """Puts the random stream back after a `with` block. It is one for all devices, so those named do not matter."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)

"""Loads the extension, and with it GNU OpenMP, which reads its settings only then."""

import os

# By default an idle thread spins for milliseconds. When another job shares the cores, it may be spinning on the core
# that the thread it waits for needs, and every kernel then takes that long.
_SPINS = "10000"

_is_chosen = "GOMP_SPINCOUNT" in os.environ or "OMP_WAIT_POLICY" in os.environ
try:
    if not _is_chosen:
        os.environ["GOMP_SPINCOUNT"] = _SPINS
    import treadle._C  # noqa: F401
finally:
    if not _is_chosen:
        del os.environ["GOMP_SPINCOUNT"]

"""The processor's peak, and the arithmetic of a workload, whose ratio judges a kernel where a peer's is slow."""

import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path


def peak_flops() -> float:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "peak")
        options = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"]
        subprocess.run(["cc", *options, Path(__file__).with_suffix(".c"), "-o", program], check=True)
        return float(subprocess.check_output(program))


def counted_flops(step: Callable[[], object]) -> float:
    """As Treadle's profiler counts them: a convolution's are those of the plain sum, and a factorisation has none."""
    from treadle.profiler import profile

    with profile() as watched:
        _result = step()
    return sum(event.flops for event in watched.events())

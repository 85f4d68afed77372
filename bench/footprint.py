#!/usr/bin/env python3
"""What one embedding costs in each of some virtual environments that have sentence-transformers.

    footprint.py ENVIRONMENT...

The time runs from the start of a process to its first answer, with the model in the cache. It is a median of turns.
"""

import argparse
import os
import statistics
import subprocess
import time
from pathlib import Path

PROGRAM = """
from sentence_transformers import SentenceTransformer
assert SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu").encode("A sentence.").shape == (384,)
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def measure(environment: Path, is_offline: bool) -> tuple[float, float]:
    """Seconds, and the peak in MiB."""
    variables = os.environ | {"HF_HUB_OFFLINE": str(int(is_offline)), "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    start = time.perf_counter()
    kibibytes = subprocess.check_output([environment / "bin/python", "-c", PROGRAM], env=variables)
    return time.perf_counter() - start, int(kibibytes) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("environments", nargs="+", type=Path, metavar="ENVIRONMENT")
    parser.add_argument("--turns", type=int, default=5)
    args = parser.parse_args()
    # The first turn fetches the model, and warms the caches.
    turns = [[measure(each, is_offline=turn > 0) for each in args.environments] for turn in range(args.turns + 1)]
    for environment, runs in zip(args.environments, zip(*turns[1:])):
        installed = int(subprocess.check_output(["du", "-sm", environment]).split()[0])
        seconds, peak = map(statistics.median, zip(*runs))
        print(
            f"{environment}: {installed} MiB installed, {seconds:.2f} s to the first answer, {peak:.0f} MiB at the peak"
        )


if __name__ == "__main__":
    main()

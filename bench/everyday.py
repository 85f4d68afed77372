#!/usr/bin/env python3
"""Times programs unlike the main workloads under Treadle and eager PyTorch, to find where Treadle is slow.

    everyday.py --peer-python PYTHON [PROGRAM ...]

A time is the fastest of several rounds, over processes that the two libraries run in turn.
Exits 1 if a result differs from PyTorch's.
"""

import argparse
import importlib
import json
import math
import statistics
import subprocess
import sys
import time

import array_programs
import model_programs
from workloads import Step

PROGRAMS = {build.__name__: build for build in (*array_programs.PROGRAMS, *model_programs.PROGRAMS)}


def measure(step: Step) -> dict[str, float]:
    value, times = step().item(), []
    for _ in range(8):
        start, steps = time.perf_counter(), 0
        while time.perf_counter() - start < 0.04:
            step().item()
            steps += 1
        times.append((time.perf_counter() - start) / steps)
    return {"value": value, "step_us": min(times) * 1e6}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="PROGRAM")
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has PyTorch")
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--library", help="time this library alone, and print JSON")
    args = parser.parse_intermixed_args()
    names = args.names or list(PROGRAMS)
    if args.library:
        library = importlib.import_module(args.library)
        print(json.dumps({name: measure(PROGRAMS[name](library)) for name in names}))
        return 0

    def run(python: str, library: str) -> dict[str, dict[str, float]]:
        return json.loads(subprocess.check_output([python, __file__, "--library", library, *names]))

    pairs = [(run(args.peer_python, "torch"), run(sys.executable, "treadle")) for _ in range(args.pairs)]
    peer, ours = (
        {name: min((row[name] for row in rows), key=lambda row: row["step_us"]) for name in names}
        for rows in zip(*pairs)
    )
    speedups = {name: peer[name]["step_us"] / ours[name]["step_us"] for name in names}
    wrong = [name for name in names if not math.isclose(peer[name]["value"], ours[name]["value"], rel_tol=1e-3)]
    print(f"{'program':24}{'PyTorch µs':>12}{'Treadle µs':>12}{'speed-up':>10}")
    for name in names:
        print(f"{name:24}{peer[name]['step_us']:12.1f}{ours[name]['step_us']:12.1f}{speedups[name]:10.2f}")
    print(
        f"median speed-up {statistics.median(speedups.values()):.2f}", *(f"{name} differs" for name in wrong), sep="; "
    )
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())

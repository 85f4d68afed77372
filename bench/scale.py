#!/usr/bin/env python3
"""Runs the training workloads at ten times their batch or depth, under Treadle and eager PyTorch in turn.

    scale.py [--peer-python PYTHON] [--device cuda]

Exits 1 if a result differs from PyTorch's, if Treadle is the slower, or if its step takes more than ten times as long.
"""

import argparse
import math
import statistics
import sys

from compare import measure
from workloads import SCALED

FACTOR = 10


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has PyTorch")
    parser.add_argument("--pairs", type=int, default=3)
    args = parser.parse_args()
    short = []
    print(f"{'workload':28}{'speed-up':>10}{'time per unit of work':>24}")
    for name, workload in SCALED.items():
        usual = name.split(":")[0]
        speedups, growths = [], []
        for _ in range(args.pairs):
            peer = measure(args.peer_python, "torch", args.device, [name])[name]
            ours = measure(sys.executable, "treadle", args.device, [usual, name])
            speedups.append(peer["step_us"] / ours[name]["step_us"])
            growths.append(ours[name]["step_us"] / ours[usual]["step_us"] / FACTOR)
        speedup, growth = statistics.median(speedups), statistics.median(growths)
        print(f"{name:28}{speedup:10.2f}{growth:24.2f}", flush=True)
        if speedup < 1 or growth > 1 or not math.isclose(ours[name]["value"], peer["value"], rel_tol=workload.rtol):
            short.append(name)
    print(f"{len(SCALED) - len(short)}/{len(SCALED)} met", *short, sep="; ")
    return bool(short)


if __name__ == "__main__":
    sys.exit(main())

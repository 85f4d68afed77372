#!/usr/bin/env python3
"""Runs `treadle bench flops` on one shard and the same chain of products in PyTorch, in turn, and prints their ratio.

    flops.py [--peer-python PYTHON] [--device cuda] [--peer-device cuda] [--dtype bfloat16] [--at-least 0.95]

Exits 3 if the ratio is below --at-least.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from compare import TOO_SLOW

PEER = """
import sys, time, torch
device, dtype, size, count = sys.argv[1], getattr(torch, sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
start, factor = ((torch.randn(size, size, device=device) / size**0.5).to(dtype) for _ in range(2))

def seconds(rounds):
    began, x = time.perf_counter(), start
    for _ in range(rounds):
        x = x @ factor
    x[0, 0].item()
    return time.perf_counter() - began

seconds(2)
runs = [seconds(count)]
while len(runs) < 3 and runs[0] < 5 or sum(runs) < 0.2:
    runs.append(seconds(count))
print(2 * size**3 * count / sorted(runs)[len(runs) // 2] / 1e12, "TFLOP/s")
"""


def rate(*command: object) -> float:
    output = subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout
    return float(re.findall(r"(\S+) TFLOP/s", output)[-1])


def main() -> int:
    built = Path(__file__).parent.parent / "build/bin/treadle"
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--treadle", default=built if built.exists() else shutil.which("treadle"), help="the command")
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has PyTorch")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--peer-device", help="PyTorch's name for the same hardware; by default --device")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--size", type=int, default=4096)
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--at-least", type=float, default=0)
    args = parser.parse_args()
    if not args.treadle:
        parser.error("the `treadle` command was not found; give its path with --treadle")
    options = [f"--{name}={getattr(args, name)}" for name in ("device", "dtype", "size", "count")]
    ratios = []
    for _ in range(args.pairs):
        peer = rate(args.peer_python, "-c", PEER, args.peer_device or args.device, args.dtype, args.size, args.count)
        ours = rate(args.treadle, "bench", "flops", "--shards=1", *options)
        print(f"PyTorch {peer:.4g} TFLOP/s, Treadle {ours:.4g} TFLOP/s", flush=True)
        ratios.append(ours / peer)
    ratio = statistics.median(ratios)
    print(f"Treadle reaches {ratio:.1%} of PyTorch's rate in {args.dtype} on {args.device}")
    return TOO_SLOW * (ratio < args.at_least)


if __name__ == "__main__":
    sys.exit(main())

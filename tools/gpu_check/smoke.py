"""One use of the driver, of each library and of a graph, with a line for each, so that a crash shows its cause."""

import sys

import treadle
from treadle.nn.functional import conv2d, scaled_dot_product_attention

info = treadle._C.device_info(treadle.device("cuda"))
print(info.name, info.libraries, treadle._C.device_info(treadle.device("cpu")).libraries, sep="\n", flush=True)
if ("stand-in" in info.name) != ("--stand-in" in sys.argv):
    sys.exit("the driver is not the one that was expected")

square, images = treadle.eye(256, device="cuda") * 2, treadle.ones(2, 132, 3, 3, device="cuda")
heads = treadle.ones(1, 4, 1024, 64, dtype=treadle.bfloat16, device="cuda")
CHECKS = {
    "a kernel": (lambda: square.sum(), 512, "launches"),
    "cuBLASLt": (lambda: (square @ square).max(), 4, "library_calls"),
    "cuDNN": (lambda: conv2d(images, images, padding=1).max().round(), 9 * 132, "library_calls"),
    "attention": (lambda: scaled_dot_product_attention(heads, heads, heads).mean(), 1, "library_calls"),
    "cuSOLVER": (lambda: treadle.linalg.det(square / 2), 1, "library_calls"),
    "OpenBLAS": (lambda: treadle.linalg.eigvalsh(square[:9, :9]).max(), 2, "fallbacks"),
    "a graph": (lambda: (square @ square @ square).max(), 8, "graph_launches"),
}
for name, (compute, expected, count) in CHECKS.items():
    before = treadle.stats()[count]
    results = [compute().item() for _ in range(6)]
    if results != [expected] * 6 or treadle.stats()[count] == before:
        sys.exit(f"{name} gives {results} for {expected}, with {treadle.stats()[count] - before} {count}")
    print(f"{name} works", flush=True)
if treadle.stats()["failed_captures"] or treadle.stats()["library_fallbacks"]:
    sys.exit(f"a slow path was taken: {treadle.stats()}")

#!/usr/bin/env python3
"""Times one piece of work from each family of ops, at a realistic size, under Treadle and under PyTorch.

    families.py [--peer-python PYTHON] [--threads N] [PATTERN ...]

Each library runs in a process of its own. A time is the median of the calls in a third of a second, and of at least
five. A name that ends in `_train` includes the backward pass. The ratio is PyTorch's time over Treadle's.
"""

import argparse
import fnmatch
import importlib
import json
import operator
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Work = Callable[[], Any]
#: Each takes the library, and returns the work.
FAMILIES: dict[str, Callable[[Any], Work]] = {}


def family(build: Callable[[Any], Work]) -> Callable[[Any], Work]:
    FAMILIES[build.__name__] = build
    return build


def call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Work:
    return lambda: function(*args, **kwargs)


def train(torch: Any, function: Any, *inputs: Any) -> Work:
    """The gradients of the floating inputs, and of a module's parameters."""
    leaves = [x.requires_grad_() for x in inputs if x.is_floating_point()] + list(
        getattr(function, "parameters", list)()
    )
    return lambda: torch.autograd.grad(function(*inputs).square().sum(), leaves)


@family
def conv3d(torch):
    return call(torch.nn.functional.conv3d, torch.randn(2, 32, 16, 32, 32), torch.randn(32, 32, 3, 3, 3), padding=1)


@family
def conv3d_train(torch):
    return train(torch, torch.nn.Conv3d(32, 32, 3, padding=1), torch.randn(2, 32, 16, 32, 32))


@family
def conv_transpose3d_train(torch):
    return train(torch, torch.nn.ConvTranspose3d(64, 32, 2, 2), torch.randn(2, 64, 8, 16, 16))


@family
def max_pool3d_train(torch):
    return train(torch, torch.nn.MaxPool3d(2), torch.randn(2, 32, 16, 56, 56))


@family
def avg_pool3d_train(torch):
    return train(torch, torch.nn.AvgPool3d(3, 2, 1), torch.randn(2, 32, 16, 56, 56))


@family
def unfold_train(torch):
    return train(torch, torch.nn.Unfold(3, padding=1), torch.randn(4, 32, 56, 56))


@family
def grid_sample_train(torch):
    functional = torch.nn.functional

    def warp(images, theta):
        return functional.grid_sample(images, functional.affine_grid(theta, images.shape, False), align_corners=False)

    return train(torch, warp, torch.randn(8, 16, 64, 64), torch.eye(2, 3) + 0.1 * torch.randn(8, 2, 3))


@family
def grid_sample_rgb(torch):
    grid = torch.nn.functional.affine_grid(torch.eye(2, 3) + 0.1 * torch.randn(8, 2, 3), (8, 3, 224, 224), False)
    return call(torch.nn.functional.grid_sample, torch.randn(8, 3, 224, 224), grid, align_corners=False)


@family
def resize_antialias(torch):
    return call(torch.nn.functional.interpolate, torch.rand(1, 3, 480, 640), (224, 224), mode="bicubic", antialias=True)


@family
def resize_uint8(torch):
    image = torch.randint(256, (1, 3, 480, 640), dtype=torch.uint8)
    return call(torch.nn.functional.interpolate, image, (224, 224), mode="bilinear", antialias=True)


@family
def ctc_loss_train(torch):
    rest = torch.randint(1, 32, (16, 50)), torch.full((16,), 250), torch.full((16,), 50)
    return train(torch, lambda x: torch.nn.functional.ctc_loss(x.log_softmax(2), *rest), torch.randn(250, 16, 32))


@family
def embedding_bag_train(torch):
    return train(
        torch, torch.nn.EmbeddingBag(50_000, 64), torch.randint(50_000, (20_000,)), torch.arange(0, 20_000, 40)
    )


@family
def grouped_mm(torch):
    ends = torch.arange(128, 1025, 128, dtype=torch.int32)
    return call(torch.nn.functional.grouped_mm, torch.randn(1024, 512), torch.randn(8, 512, 512), offs=ends)


@family
def margin_losses_train(torch):
    functional, classes = torch.nn.functional, torch.randint(512, (1024,))

    def losses(a, b, c):
        return functional.triplet_margin_loss(a, b, c) + functional.multi_margin_loss(a, classes)

    return train(torch, losses, *torch.randn(3, 1024, 512).unbind())


@family
def local_response_norm_train(torch):
    return train(torch, torch.nn.LocalResponseNorm(5), torch.randn(8, 96, 55, 55))


def stepping(torch: Any, name: str) -> Work:
    parameters = [torch.randn(512, 512, requires_grad=True) for _ in range(8)]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    return getattr(torch.optim, name)(parameters).step


@family
def nadam_step(torch):
    return stepping(torch, "NAdam")


@family
def adafactor_step(torch):
    return stepping(torch, "Adafactor")


@family
def dirichlet_train(torch):
    return train(torch, lambda a: torch.distributions.Dirichlet(a).rsample(), 0.5 + 3 * torch.rand(1024, 100))


@family
def binomial_sample(torch):
    return torch.distributions.Binomial(100, torch.rand(100_000)).sample


@family
def gaussian_mixture_train(torch):
    d, points = torch.distributions, torch.randn(4096, 16)

    def log_likelihood(logits, means, factors):
        components = d.MultivariateNormal(means, scale_tril=d.LowerCholeskyTransform()(factors))
        return d.MixtureSameFamily(d.Categorical(logits=logits), components).log_prob(points)

    return train(torch, log_likelihood, torch.zeros(10), torch.randn(10, 16), 0.1 * torch.randn(10, 16, 16))


@family
def per_sample_gradients(torch):
    nn, func = torch.nn, torch.func
    layers = [nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(800, 10))

    def loss(weights, image, label):
        return nn.functional.cross_entropy(func.functional_call(model, weights, image[None]), label[None])

    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    return call(func.vmap(func.grad(loss), (None, 0, 0)), weights, torch.randn(64, 1, 28, 28), torch.randint(10, (64,)))


@family
def hessian(torch):
    weight = torch.randn(256, 256)
    return call(torch.func.hessian(lambda x: (weight @ x).tanh().square().sum()), torch.randn(256))


#: An op's path, and what makes its arguments.
CALLS = {
    "fft.fft2": lambda T: [T.randn(8, 512, 512, dtype=T.complex64)],
    "fft.rfft": lambda T: [T.randn(64, 10_007)],
    "special.erfinv": lambda T: [T.rand(1 << 20)],
    "special.i0e": lambda T: [5 * T.randn(1 << 20)],
    "special.digamma": lambda T: [9 * T.rand(1 << 20)],
    "special.gammainc": lambda T: [9 * T.rand(1 << 18), 9 * T.rand(1 << 18)],
    "special.bessel_j0": lambda T: [20 * T.rand(1 << 20)],
    "special.log_ndtr": lambda T: [5 * T.randn(1 << 20)],
    "linalg.matrix_exp": lambda T: [T.randn(16, 128, 128) / 8],
    "linalg.lu": lambda T: [T.randn(1000, 1000)],
    "linalg.matrix_rank": lambda T: [T.randn(500, 500)],
    "quantile": lambda T: [T.randn(256, 4096), 0.9, 1],
    "kthvalue": lambda T: [T.randn(256, 4096), 1000],
    "cummax": lambda T: [T.randn(256, 4096), 1],
    "logcumsumexp": lambda T: [T.randn(256, 4096), 1],
    "histc": lambda T: [T.randn(1 << 20)],
    "scatter_reduce": lambda T: [T.zeros(4096, 64), 0, T.randint(4096, (16_384, 64)), T.randn(16_384, 64), "amax"],
    "gather": lambda T: [T.randn(1000, 1000), 1, T.randint(1000, (1000, 1000))],
    "scatter": lambda T: [T.randn(1000, 1000), 1, T.randint(1000, (1000, 1000)), T.randn(1000, 1000)],
    "scatter_add": lambda T: [T.randn(1000, 1000), 0, T.randint(1000, (1000, 1000)), T.randn(1000, 1000)],
    "softmax": lambda T: [T.randn(4096, 1000), 1],
    "nn.functional.layer_norm": lambda T: [T.randn(4096, 1024), (1024,), T.randn(1024), T.randn(1024)],
    "nn.functional.group_norm": lambda T: [T.randn(16, 128, 32, 32), 32, T.randn(128), T.randn(128)],
    "nn.functional.one_hot": lambda T: [T.randint(100, (20_000,)), 100],
    "nn.functional.interpolate": lambda T: [T.randn(8, 32, 64, 64), None, 2, "bilinear"],
    "nonzero": lambda T: [T.rand(1000, 1000) < 0.1],
    "bincount": lambda T: [T.randint(1000, (1 << 20,))],
    "randperm": lambda T: [1 << 20],
    "linalg.lstsq": lambda T: [T.randn(2000, 200), T.randn(2000, 4)],
}
for _path, _arguments in CALLS.items():
    FAMILIES[_path] = lambda T, path=_path, make=_arguments: call(operator.attrgetter(path)(T), *make(T))


@family
def stft(torch):
    return call(torch.stft, torch.randn(8, 160_000), 400, 160, window=torch.hann_window(400), return_complex=True)


@family
def graph_convolution_train(torch):
    edges = torch.sparse_coo_tensor(torch.randint(20_000, (2, 200_000)), torch.rand(200_000), (20_000,) * 2).coalesce()
    return train(torch, lambda features: torch.sparse.mm(edges, features), torch.randn(20_000, 64))


@family
def sparse_embedding_step(torch):
    table, tokens = torch.nn.Embedding(500_000, 64, sparse=True), torch.randint(500_000, (4096,))
    optimizer = torch.optim.SparseAdam(table.parameters())

    def step():
        optimizer.zero_grad()
        table(tokens).square().sum().backward()
        optimizer.step()

    return step


def milliseconds(work: Work, finish: Callable[[], None]) -> float:
    times: list[float] = []
    while len(times) < 7 or sum(times[2:]) < 1 / 3:
        start = time.perf_counter()
        result = work()
        finish()
        times.append(time.perf_counter() - start)
        del result  # Only now: a result that nothing holds would not be computed.
    return 1e3 * statistics.median(times[2:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", default=["*"])
    parser.add_argument("--peer-python", default=Path(__file__).parents[1] / "build/peer/bin/python", metavar="PYTHON")
    parser.add_argument("--threads", type=int, default=0, help="by default, each library's own choice")
    parser.add_argument("--turns", type=int, default=3, help="run each library this often, in turn, and keep its best")
    parser.add_argument("--only", metavar="LIBRARY", help="print this library's times as JSON")
    args = parser.parse_args()
    names = [name for name in FAMILIES if any(fnmatch.fnmatch(name, pattern) for pattern in args.patterns)]
    if args.only:
        library = importlib.import_module(args.only)
        library.set_num_threads(args.threads or library.get_num_threads())
        finish = getattr(library, "synchronize", lambda: None)
        print(json.dumps([milliseconds(FAMILIES[name](library), finish) for name in names]))
        return
    # These two settings pin OpenBLAS to old kernels.
    env = {key: value for key, value in os.environ.items() if key not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}

    def times(python: str, library: str) -> list[float]:
        command = [python, __file__, "--only", library, f"--threads={args.threads}", *names]
        return json.loads(subprocess.check_output(command, env=env))

    turns = [(times(sys.executable, "treadle"), times(args.peer_python, "torch")) for _ in range(args.turns)]
    ours, theirs = ([min(each) for each in zip(*side)] for side in zip(*turns))
    ratios = [peer / own for own, peer in zip(ours, theirs)]
    print("| family | Treadle, ms | PyTorch, ms | ratio |\n| --- | --: | --: | --: |")
    for row in zip(names, ours, theirs, ratios):
        print("| {} | {:.2f} | {:.2f} | {:.2f} |".format(*row))
    print(f"\nThe median ratio is {statistics.median(ratios):.2f}, and the lowest {min(ratios):.2f}.")


if __name__ == "__main__":
    main()

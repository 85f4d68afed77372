"""Holds the outputs and gradients of several hundred architectures against PyTorch's.

    sweep.py record FOLDER [PATTERN...]    under PyTorch: stores what is not yet in the folder
    sweep.py check FOLDER [PATTERN...]     under Treadle: compares with that

A pattern is like `causal/*` or `timm/resnet18`. The check fails if any value differs, or if over 5% of them raise.
"""

import argparse
import fnmatch
import gc
import logging
import sys
import traceback
import warnings
from pathlib import Path

import numpy as np
import torch

import architectures

LEAST_SHARE = 0.95
#: Relative to the norm. A rounding that takes a ReLU or a maximum the other way changes a gradient by more than itself.
OUTPUT_TOLERANCE, GRADIENT_TOLERANCE = 1e-3, 1e-2
#: A gradient that is zero in theory, like that of a key's bias, is rounding at this share of the largest one.
GRADIENT_FLOOR = 1e-4


def summary(gradient, seed):
    """Its norm, and its products with two random vectors. An error in them is about the norm of the gradient's."""
    if gradient is None:
        return [0, 0, 0]
    flat = gradient.detach().numpy().ravel().astype(np.float64)
    return [np.linalg.norm(flat), *(flat @ architectures.normal(flat.shape, seed + i) for i in (1, 2))]


def measure(name, variant):
    torch.set_default_dtype(torch.float64 if name in architectures.IN_FLOAT64 else torch.float32)
    try:
        return output_and_gradients(*architectures.recipe(name, variant))
    finally:
        torch.set_default_dtype(torch.float32)


def output_and_gradients(make, run):
    model = architectures.fill(make())
    state = torch.get_rng_state()
    output = run(model)
    if not torch.equal(state, torch.get_rng_state()):
        raise ValueError("it draws random numbers")
    (output * torch.from_numpy(architectures.normal(output.shape, seed=2).copy())).sum().backward()
    parameters = sorted(model.named_parameters())
    return {
        "output": output.detach().numpy(),
        "names": np.array([name for name, _ in parameters]),
        "gradients": np.array([summary(p.grad, seed) for seed, (_, p) in enumerate(parameters)]),
    }


def last_words(error):
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]} ({Path(place.filename).name}:{place.lineno})"


def record(name, path):
    problems = []
    for variant in range(len(architectures.VARIANTS) if name.split("/")[0] in architectures.TASKS else 1):
        try:
            if name.split("/")[0] in architectures.TASKS:
                make, _ = architectures.recipe(name, variant)
                with torch.device("meta"):
                    if sum(p.numel() for p in make().parameters()) > architectures.MOST_PARAMETERS:
                        raise ValueError("it is not small")
            result = measure(name, variant)
            if not (np.isfinite(result["output"]).all() and np.isfinite(result["gradients"]).all()):
                raise ValueError("its values are not finite")
            return np.savez(path, variant=variant, **result)
        except Exception as error:
            problems.append(last_words(error))
    print(f"{name}: left out: {problems[0]}", flush=True)
    np.savez(path, variant=-1)


def difference(got, want):
    if got["output"].shape != want["output"].shape or got["names"].tolist() != want["names"].tolist():
        return "the output's shape or the parameters' names differ"
    error = np.linalg.norm(got["output"].astype(np.float64) - want["output"])
    if not error <= OUTPUT_TOLERANCE * (size := np.linalg.norm(want["output"].astype(np.float64))):
        return f"the output differs by {error / size:.1e}"
    norms = want["gradients"][:, 0]
    errors = np.abs(got["gradients"] - want["gradients"]).max(1) / (norms + GRADIENT_FLOOR * norms.max() + 1e-30)
    worst = errors.argmax()
    return (
        None if errors[worst] <= GRADIENT_TOLERANCE else f"{want['names'][worst]}.grad differs by {errors[worst]:.1e}"
    )


def check(name, path):
    """One of "matches", "differs" and "raises", or None if PyTorch does not run it."""
    want = np.load(path)
    if want["variant"] < 0:
        return None
    try:
        problem = difference(measure(name, int(want["variant"])), want)
        verdict = "differs" if problem else "matches"
    except Exception as error:
        verdict, problem = "raises", last_words(error)
    print(f"{name}: {verdict}{f': {problem}' if problem else ''}", flush=True)
    return verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"])
    arguments = parser.parse_args()
    if ("treadle" in torch.__version__) != (arguments.action == "check"):
        parser.error(f"cannot {arguments.action} with torch {torch.__version__}")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)

    arguments.folder.mkdir(parents=True, exist_ok=True)
    verdicts = []
    for name in architectures.names():
        path = arguments.folder / f"{name.replace('/', '-')}.npz"
        if not any(fnmatch.fnmatch(name, pattern) for pattern in arguments.patterns):
            continue
        if arguments.action == "check":
            verdicts.append(check(name, path))
        elif not path.exists():
            record(name, path)
        gc.collect()
        gc.freeze()  # or each collection would walk all that the libraries have imported
    if arguments.action == "record":
        return 0
    matches, differs, raises = map(verdicts.count, ("matches", "differs", "raises"))
    print(f"{matches} match, {differs} differ and {raises} raise; PyTorch does not run {verdicts.count(None)}")
    return int(differs > 0 or matches == 0 or matches < LEAST_SHARE * (matches + raises))


if __name__ == "__main__":
    sys.exit(main())

"""What the jobs share. No result depends on a framework's generator: weights are published, or come from NumPy."""

import json
import math
from pathlib import Path

import numpy as np
import torch

JOBS = {}
#: What PyTorch gave, by job.
RECORDED = Path(__file__).with_name("recorded") / "jobs.json"
TOLERANCE = 1e-3


def job(function):
    JOBS[function.__name__] = function
    return function


def recorded():
    return json.loads(RECORDED.read_text())


def normal(*shape, seed=0):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape, dtype=np.float32))


def fill(model):
    """Gives the trainable parameters values from NumPy's generator, at a sensible scale."""
    with torch.no_grad():
        for seed, (name, p) in enumerate(sorted(model.named_parameters())):
            if p.requires_grad and p.ndim > 1:
                p.copy_(normal(*p.shape, seed=seed) / math.sqrt(p[0].numel()))
            elif p.requires_grad:
                p.copy_(normal(*p.shape, seed=seed) * 0.1 + float(name.endswith("weight")))
    return model


def digest(x):
    """A tensor's shape, mean magnitude and six evenly spaced elements."""
    flat = x.detach().numpy().astype(np.float64).ravel()
    picks = np.linspace(0, flat.size - 1, 6).astype(int)
    return {"shape": list(x.shape), "size": float(np.abs(flat).mean()), "some": flat[picks].tolist()}


def picture():
    from PIL import Image, ImageDraw

    y, x = np.mgrid[:240, :320]
    image = Image.fromarray(np.stack([x * 0.7, y, 127 + 120 * np.sin(x / 9)], -1).astype(np.uint8))
    ImageDraw.Draw(image).ellipse((100, 60, 220, 180), fill="orange", outline="black", width=4)
    return image


def difference(got, want, where="result"):
    """Describes the first place where two results differ, if there is one."""
    if isinstance(got, dict) and isinstance(want, dict) and got.keys() == want.keys():
        keys = list(want)
    elif isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        keys = list(range(len(want)))
    else:
        floats = isinstance(got, float) and isinstance(want, float)
        same = math.isclose(got, want, rel_tol=TOLERANCE, abs_tol=TOLERANCE) if floats else got == want
        return None if same else f"{where} is {got!r}, not {want!r}"
    return next(filter(None, (difference(got[key], want[key], f"{where}[{key!r}]") for key in keys)), None)

"""Training scripts as PyTorch's users write them, run unchanged. Each asserts that it has learned its task."""

import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

PROGRAMS = sorted((Path(__file__).parent / "programs").glob("*.py"))


def write_stripes(folder):
    """A data set in MNIST's files, whose class is the place of a bright stripe."""
    folder.mkdir(parents=True)
    for prefix, count in (("train", 320), ("t10k", 100)):
        labels = np.arange(count, dtype=np.uint8) % 10
        images = np.random.default_rng(count).integers(60, size=(count, 28, 28), dtype=np.uint8)
        images[np.arange(count), 2 * labels + 4] = 255
        (folder / f"{prefix}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, count, 28, 28) + images.tobytes())
        (folder / f"{prefix}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, count) + labels.tobytes())


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)
def test_a_pytorch_program_runs_unchanged(program, tmp_path):
    write_stripes(tmp_path / "data" / "MNIST" / "raw")
    command = [sys.executable, "-m", "treadle", program]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr

"""Deferral cannot be seen, whatever the program. `RANDOM_PROGRAMS=20000 pytest -k random_programs` looks further."""

import os
import subprocess
import sys

import numpy as np
import pytest

import random_programs
import treadle
from random_programs import Program, digests

SEEDS = range(int(os.environ.get("RANDOM_PROGRAMS", "200")))


def test_numpy_agrees(device):
    for seed in SEEDS:
        program = Program(seed, "exact", shares_memory=device == "cpu")
        reads, _ = program.run(treadle, device)
        for position, (got, want) in enumerate(zip(reads, program.expected, strict=True)):
            same = got.dtype == want.dtype and np.array_equal(got, want, equal_nan=True)
            assert same, f"seed {seed}, read {position}: {got!r}, expected {want!r}\n{program}"


def test_eager_execution_gives_the_same_bits(device):
    command = [sys.executable, random_programs.__file__, device, str(SEEDS.start), str(SEEDS.stop)]
    eager = subprocess.check_output(command, env=os.environ | {"TREADLE_EAGER": "1"}, text=True).split()
    for seed, deferred, expected in zip(SEEDS, digests(treadle, device, SEEDS), eager, strict=True):
        assert deferred == expected, f"seed {seed}\n{Program(seed, 'rounding', shares_memory=device == 'cpu')}"


def gradients(program, library):
    outputs, leaves = program.run(library)
    weights = (library.arange(y.numel()).double().cos().reshape(y.shape) for y in outputs)
    (sum((y * w).sum() for y, w in zip(outputs, weights)) + sum(x.sum() for x in leaves)).backward()
    return [np.array(x.grad.tolist()) for x in leaves]


@pytest.mark.peer
def test_gradients_through_views_and_writes_are_pytorchs(torch):
    """One seed in thousands, such as 3344, has a `maximum` whose tie is decided by the rounding of a sum."""
    compared = 0
    for seed in SEEDS:
        program = Program(seed, "gradient", steps=25)
        try:
            expected = gradients(program, torch)
        except RuntimeError as error:
            assert "modified by an inplace operation" in str(error), f"seed {seed}\n{program}"
            continue
        compared += 1
        for got, want in zip(gradients(program, treadle), expected, strict=True):
            bound = 1e-9 * (1 + np.abs(want).max())
            np.testing.assert_allclose(got, want, rtol=0, atol=bound, err_msg=f"seed {seed}\n{program}")
    assert compared > len(SEEDS) / 2

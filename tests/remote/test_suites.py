"""The tests of other folders, and the demo, on a remote CPU."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from idx_files import idx_bytes
from processes import ROOT
from serving import Server

SUITES = "dense indexing linalg nn_layers nn_module optim gradient_tools checkpoint threads random_programs repeat"


def passed_on_a_server(names):
    files = [ROOT / f"tests/python/test_{name}.py" for name in names.split()]
    # The eager test starts a process of its own, which has no connection.
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "grpc and not eager_execution"]
    with Server(env={"OMP_NUM_THREADS": "1"}) as server:
        env = os.environ | {"TREADLE_TEST_DEVICE": server.address, "RANDOM_PROGRAMS": "100"}
        result = subprocess.run([*command, *files], env=env, capture_output=True, text=True, timeout=1200)
        assert result.returncode == 0, result.stdout[-5000:]
        assert server.stop() == 0
    return int(re.search(r"(\d+) passed", result.stdout)[1])


def test_the_op_table_and_the_layers_above_it():
    """Each run waits for its server half of the time, so the two go together."""
    with ThreadPoolExecutor(2) as threads:
        ops, others = threads.map(passed_on_a_server, ["ops", SUITES])
    assert ops > 1000 and others > 200


def test_the_demo_reaches_the_local_accuracy(server, tmp_path):
    """An image's class is the place of a faint band in noise, so that the accuracy depends on how the training went."""
    rng = np.random.default_rng(0)
    for half in ("train", "t10k"):
        labels = rng.integers(0, 10, 1300, np.uint8)
        images = rng.integers(0, 200, (1300, 28, 28), np.uint8)
        for image, label in zip(images, labels):
            image[4 + 2 * label : 6 + 2 * label] += 55
        (tmp_path / f"{half}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        (tmp_path / f"{half}-labels-idx1-ubyte").write_bytes(idx_bytes(labels))

    def accuracy(device, name):
        command = [
            sys.executable,
            ROOT / "examples/fashion_mnist.py",
            "--data",
            tmp_path,
            "--epochs",
            "4",
            "--out",
            tmp_path,
        ]
        result = subprocess.run([*command, "--device", device], capture_output=True, text=True, timeout=300)
        assert f"device: {name}" in result.stdout, result.stderr
        return float(re.findall(r"test accuracy: ([\d.]+)%", result.stdout)[-1])

    assert accuracy(server.address, "remote:0") == accuracy("cpu", "cpu") > 50

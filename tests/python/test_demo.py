import pathlib
import shlex
import subprocess
import sys

import numpy as np
import pytest

from event_files import read
from idx_files import idx_bytes

DEMO = pathlib.Path(__file__).parents[2] / "examples" / "fashion_mnist.py"


def run_demo(*arguments):
    return subprocess.run([sys.executable, DEMO, *arguments], capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(("shift", "accuracy", "status"), [(0, "100.00%", 0), (1, "0.00%", 1)])
def test_the_status_says_whether_it_learned(tmp_path, shift, accuracy, status):
    """An image's class is the place of a bright band in it; `shift` makes the test labels wrong."""
    labels = (np.arange(650) % 10).astype(np.uint8)
    images = np.zeros((650, 28, 28), dtype=np.uint8)
    for image, label in zip(images, labels):
        image[4 + 2 * label : 6 + 2 * label] = 255
    for half, answers in (("train", labels), ("t10k", (labels + shift) % 10)):
        (tmp_path / f"{half}-images-idx3-ubyte").write_bytes(idx_bytes(images))
        (tmp_path / f"{half}-labels-idx1-ubyte").write_bytes(idx_bytes(answers))

    result = run_demo("--data", tmp_path, "--epochs", "4", "--out", tmp_path / "the results")
    assert f"test accuracy: {accuracy}" in result.stdout, result.stderr
    assert "epoch 4 [" in result.stdout and "images per second" in result.stdout
    assert result.returncode == status

    printed = dict(line.split(": ", 1) for line in result.stdout.splitlines() if line.startswith("to "))
    *command, logs = shlex.split(printed["to see the training"])
    log = read(*pathlib.Path(logs).iterdir())
    assert command == ["tensorboard", "--logdir"] and log.Tags()["graph"] and log.Histograms("parameters/0.weight")
    assert log.Scalars("train/loss")[-1].value < log.Scalars("train/loss")[0].value

    command = shlex.split(printed["to run the saved model"])
    subprocess.run(command, check=True, timeout=60)
    assert np.load(command[-1]).argmax(1).tolist() == labels[:16].tolist()


def test_missing_data_is_named(tmp_path):
    result = run_demo("--data", tmp_path)
    assert result.returncode == 1
    assert str(tmp_path) in result.stderr and "Traceback" not in result.stderr


def test_the_cpu_is_taken_with_a_reason(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (reason,) = run_demo("--data", tmp_path).stdout.splitlines()
    assert reason.startswith("training on the CPU") and "cuda is not available: " in reason


def test_a_missing_device_is_named():
    result = run_demo("--device", "cuda:99")
    assert result.returncode == 1
    assert "cuda:99" in result.stderr and "Traceback" not in result.stderr

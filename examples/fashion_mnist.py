"""Trains a LeNet on Fashion-MNIST, logs that for TensorBoard, and saves the model. Fails below 85% test accuracy."""

import argparse
import shlex
import shutil
import sys
import time
from pathlib import Path

import numpy as np

import treadle as torch
from treadle import nn
from treadle.utils.data import DataLoader, TensorDataset
from treadle.utils.tensorboard import SummaryWriter
from treadle.vision.datasets import FashionMNIST

BUILD = Path(__file__).resolve().parents[1] / "build"
BATCH_SIZE = 64
PEAK_LEARNING_RATE = 6e-3
REQUIRED_ACCURACY = 0.85


def lenet() -> nn.Module:
    model = nn.Sequential(
        *(nn.Conv2d(1, 6, 5), nn.ReLU(), nn.MaxPool2d(2)),  # 28 x 28 -> 12 x 12
        *(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),  # -> 4 x 4
        *(nn.Flatten(), nn.Linear(16 * 4 * 4, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)),
    )
    for parameter in model.parameters():
        if parameter.dim() > 1:
            nn.init.kaiming_normal_(parameter)
    return model


def best_device() -> torch.device:
    cpu, *accelerators = torch.devices()
    if accelerators:
        return accelerators[0]
    try:
        return torch.empty(0, device="cuda").device
    except RuntimeError as error:
        print(f"training on the CPU, since there is no TPU and {error}")
        return cpu


def chosen_device(name: str | None) -> torch.device:
    if name is None:
        return best_device()
    if "://" in name:
        cpu, *accelerators = torch.remote.connect(name)
        return accelerators[0] if accelerators else cpu
    return torch.empty(0, device=name).device


def load(folder: str, train: bool, device: torch.device) -> TensorDataset:
    files = FashionMNIST(folder, train=train)
    return TensorDataset(files.data.to(device), files.targets.to(device))


def normalised(images: torch.Tensor) -> torch.Tensor:
    """Bytes [n, 28, 28] as floats [n, 1, 28, 28], with a mean of 0 and a variance of 1 over the training set."""
    return (images.unsqueeze(1) / 255 - 0.286) / 0.353


def learning_rate(progress: float) -> float:
    """Rises over the first fifth of the training, and falls to zero over the rest."""
    return PEAK_LEARNING_RATE * min(progress / 0.2, (1 - progress) / 0.8)


def show_progress(epoch: int, done: int, total: int, loss: torch.Tensor) -> None:
    """Redraws the bar on a terminal. A log gets only the finished one."""
    if done == total or (done % 25 == 0 and sys.stdout.isatty()):
        line = f"epoch {epoch} [{'#' * (30 * done // total):30}] {done}/{total}  loss {loss.item():.3f}"
        print(line, end="\n" if done == total else "\r", flush=True)


def record(log: SummaryWriter, step: int, model: nn.Module, loss: torch.Tensor) -> None:
    if step % 10 == 0:
        log.add_scalar("train/loss", loss, step)
    if step % 50 == 0:
        for name, parameter in model.named_parameters():
            if parameter.dim() > 1:
                log.add_histogram(f"parameters/{name}", parameter, step)


def train(model: nn.Module, dataset: TensorDataset, epochs: int, log: SummaryWriter | None = None) -> None:
    batches: DataLoader = DataLoader(dataset, BATCH_SIZE, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters())
    count = len(batches)
    for epoch in range(epochs):
        for i, (images, labels) in enumerate(batches):
            optimizer.param_groups[0]["lr"] = learning_rate((epoch + (i + 0.5) / count) / epochs)
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(normalised(images)), labels)
            loss.backward()
            optimizer.step()
            show_progress(epoch + 1, i + 1, count, loss)
            if log:
                record(log, epoch * count + i, model, loss)


@torch.no_grad()
def accuracy(model: nn.Module, dataset: TensorDataset) -> float:
    images, labels = dataset.tensors
    guesses = torch.cat([model(normalised(batch)).argmax(1) for batch in images.split(500)])
    return (guesses == labels).sum().item() / len(dataset)


def save(model: nn.Module, images: torch.Tensor, folder: Path) -> list[str]:
    """Writes the model as one file, and some images for it. Returns the command that scores them."""
    program, inputs, scores = (str(folder / name) for name in ("lenet.pt", "images.npy", "scores.npy"))
    torch.jit.trace(model.eval(), images).save(program)
    np.save(inputs, images.cpu().numpy())
    return [shutil.which("treadle") or str(BUILD / "bin" / "treadle"), "run", program, inputs, "-o", scores]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist", help="the folder of IDX files")
    parser.add_argument("--device", help="cpu, cuda, xla or grpc://host:port; by default the best one present")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=BUILD / "demo", help="the folder for the log and the model")
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        parser.error("--epochs must be a positive integer")

    torch.manual_seed(0)
    try:
        device = chosen_device(arguments.device)
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(str(error))
    try:
        training_set, test_set = (load(arguments.data, train, device) for train in (True, False))
    except (OSError, RuntimeError) as error:
        sys.exit(f"{error}\nDebian's package dataset-fashion-mnist has the data; --data names another folder.")
    print(f"device: {device}")
    model = lenet().to(device)
    samples = test_set.tensors[0][:16]

    logs = arguments.out / "logs"
    with SummaryWriter(logs / time.strftime("%Y-%m-%d_%H-%M-%S")) as log:
        log.add_images("test/images", samples, dataformats="NHW")
        log.add_graph(model, normalised(samples))
        start = time.perf_counter()
        train(model, training_set, arguments.epochs, log)
        torch.synchronize()
        seconds = time.perf_counter() - start

    reached = accuracy(model, test_set)
    print(f"images per second: {arguments.epochs * len(training_set) / seconds:.0f}")
    print(f"test accuracy: {reached:.2%}")
    print("to see the training:", shlex.join(["tensorboard", "--logdir", str(logs)]))
    print("to run the saved model:", shlex.join(save(model, normalised(samples), arguments.out)))
    if reached < REQUIRED_ACCURACY:
        sys.exit(f"the test accuracy is below {REQUIRED_ACCURACY:.0%}")


if __name__ == "__main__":
    main()

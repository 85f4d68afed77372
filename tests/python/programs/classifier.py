"""A convolutional classifier, with the usual command line, loaders and checkpoint."""

import argparse

import torch
import torch.backends.cudnn as cudnn
import torch.nn as nn
import torch.nn.functional as F
import torch.optim as optim
from torch.optim.lr_scheduler import StepLR
from torchvision import datasets, transforms


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(1, 8, 3, 1)
        self.second = nn.Conv2d(8, 16, kernel_size=3, stride=2)
        self.drop = nn.Dropout2d(0.1)
        self.head = nn.Sequential(nn.Linear(576, 64), nn.ReLU(inplace=True), nn.Dropout(0.2), nn.Linear(64, 10))

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.second(F.relu(self.first(x)))), 2)
        return F.log_softmax(self.head(torch.flatten(self.drop(x), 1)), dim=1)


def evaluate(model, device, loader):
    model.eval()
    loss = right = 0
    with torch.no_grad():
        for images, labels in loader:
            output = model(images.to(device))
            loss += F.nll_loss(output, labels.to(device), reduction="sum").item()
            guess = output.argmax(dim=1, keepdim=True).cpu()
            right += guess.eq(labels.view_as(guess)).sum().item()
    return loss / len(loader.dataset), right / len(loader.dataset)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--data", default="data")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--no-accel", action="store_true")
    args = parser.parse_args()

    accelerated = not args.no_accel and torch.accelerator.is_available()
    device = torch.accelerator.current_accelerator() if accelerated else torch.device("cpu")
    torch.manual_seed(1)
    cudnn.benchmark = True

    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize((0.1,), (0.3,))])
    training = datasets.MNIST(args.data, train=True, transform=transform)
    testing = datasets.MNIST(args.data, train=False, transform=transform)
    batches = torch.utils.data.DataLoader(training, 32, shuffle=True, num_workers=1, pin_memory=accelerated)

    model = Classifier().to(device)
    optimizer = optim.Adadelta(model.parameters(), lr=1.0)
    scheduler = StepLR(optimizer, step_size=1, gamma=0.7)
    for _ in range(args.epochs):
        model.train()
        for images, labels in batches:
            images, labels = images.to(device, non_blocking=True), labels.to(device)
            optimizer.zero_grad()
            F.nll_loss(model(images), labels).backward()
            optimizer.step()
        scheduler.step()
    torch.save(model.state_dict(), "classifier.pt")

    restored = Classifier().to(device)
    restored.load_state_dict(torch.load("classifier.pt", map_location=device, weights_only=True))
    loss, accuracy = evaluate(restored, device, torch.utils.data.DataLoader(testing, batch_size=100))
    assert accuracy > 0.9, (loss, accuracy)

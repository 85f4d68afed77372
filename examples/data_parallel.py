"""Trains one classifier in several processes: python -m treadle.distributed.run --nproc-per-node 2 data_parallel.py

Each rank takes its part of every batch. Run it again after a crash, and it goes on from the last whole epoch.
"""

import argparse
import os

import treadle as torch
import treadle.distributed as dist
from treadle import nn
from treadle.utils.data import DataLoader, DistributedSampler, TensorDataset

BATCH_SIZE = 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", default="runs/data_parallel.safetensors")
    parser.add_argument("--epochs", type=int, default=5)
    arguments = parser.parse_args()

    dist.init_process_group()
    device = torch.device("cpu")
    if torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"]):
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))

    torch.manual_seed(0)
    points = torch.randn(8192, 2)
    dataset = TensorDataset(points, (points.prod(1) > 0).long())  # whether the two signs agree
    sampler = DistributedSampler(dataset)
    batches: DataLoader = DataLoader(dataset, BATCH_SIZE // dist.get_world_size(), sampler=sampler)

    network = nn.Sequential(nn.Linear(2, 64), nn.ReLU(), nn.Linear(64, 2)).to(device)
    model = nn.parallel.DistributedDataParallel(network, device_ids=[device])
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

    done = 0
    if os.path.exists(arguments.checkpoint):
        saved = torch.load(arguments.checkpoint, map_location=device)
        network.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        done = saved["epoch"]

    for epoch in range(done + 1, arguments.epochs + 1):
        sampler.set_epoch(epoch)
        total = torch.zeros((), device=device)
        for inputs, labels in batches:
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(inputs), labels.to(device))
            loss.backward()  # every rank now has the mean gradient
            optimizer.step()
            total += loss.detach()
        dist.all_reduce(total, dist.ReduceOp.AVG)
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: loss {total.item() / len(batches):.4f}")
            os.makedirs(os.path.dirname(arguments.checkpoint) or ".", exist_ok=True)
            state = {"model": network.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
            torch.save(state, arguments.checkpoint)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()

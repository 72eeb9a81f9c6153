"""Trains a small CNN on scikit-learn's handwritten digits, in several processes.

It is a plain `torchrun` script: steppe run --nproc-per-node 2 examples/train_distributed.py
"""

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

EPOCHS = 4
BATCH_SIZE = 64  # of all ranks together


def main():
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)

    digits = load_digits()
    images = torch.tensor(digits.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)
    held_out = torch.arange(len(labels)) % 5 == 0
    data = TensorDataset(images[~held_out], labels[~held_out])
    sampler = DistributedSampler(data)
    loader = DataLoader(data, max(1, BATCH_SIZE // ranks), sampler=sampler)

    network = nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.GroupNorm(4, 32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )
    model = DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3)

    for epoch in range(EPOCHS):
        sampler.set_epoch(epoch)
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()  # averages over the ranks
            optimizer.step()

        with torch.no_grad():
            guesses = network(images[held_out][rank::ranks]).argmax(1)
        correct = (guesses == labels[held_out][rank::ranks]).sum()
        dist.all_reduce(correct)
        if rank == 0:
            print(f"epoch {epoch + 1}: accuracy {correct / held_out.sum():.3f}")

    dist.destroy_process_group()


if __name__ == "__main__":
    main()

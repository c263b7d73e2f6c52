"""Train one classifier in several processes, each on its shard of every batch.

mpiexec -n 2 python examples/data_parallel.py --device cuda
"""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray

import blobflow as bf
from blobflow import layers, ops, train

CLASSES = 3


def spirals(count: int, seed: int) -> tuple[NDArray[Any], NDArray[Any]]:
    rng = np.random.default_rng(seed)
    labels, radius = rng.integers(CLASSES, size=count), rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * labels / CLASSES + 4 * radius + rng.normal(0, 0.2, count)
    points = radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return points.astype(np.float32), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--backend", choices=("auto", "mpi", "nccl"), default="auto")
    parser.add_argument("--epochs", type=int, default=10)
    options = parser.parse_args()

    world = train.world()
    device = bf.CUDA(world.local_rank) if options.device == "cuda" else bf.CPU(world.cores)
    hidden = [layers.Linear(2, 64), layers.ReLU(), layers.Linear(64, 64), layers.ReLU()]
    network = layers.Sequential(*hidden, layers.Linear(64, CLASSES)).to(device)
    model = train.DataParallel(network, backend=options.backend)
    optimizer = train.Adam(model.parameters(), lr=0.01)
    sharing = {"device": device, "rank": world.rank, "world_size": world.size}
    loader = train.Loader(spirals(1001, seed=0), 100, shuffle=True, **sharing)

    def report(text: str) -> None:
        if world.rank == 0:
            print(text, flush=True)

    @bf.capture
    def step(x: bf.Tensor, y: bf.Tensor) -> bf.Tensor:
        optimizer.zero_grad()
        ops.cross_entropy(model(x), y).backward()
        optimizer.step()
        return model.batch_loss()

    report(f"ranks: {world.size}, backend: {model.backend}")
    for epoch in range(1, options.epochs + 1):
        losses = [(step(x, y), len(x)) for x, y in loader]
        total = sum(loss.item() * count for loss, count in losses)
        report(f"epoch {epoch}: loss {world.sum(total) / len(loader.dataset[1]):.4f}")

    test = spirals(500, seed=1)
    with bf.no_grad():
        hits = [(model(x).argmax(1) == y).sum() for x, y in train.Loader(test, 100, **sharing)]
    report(f"test accuracy: {world.sum(sum(hit.item() for hit in hits)) / len(test[1]):.1%}")


if __name__ == "__main__":
    main()

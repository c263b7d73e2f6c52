"""Train on images that are drawn, cropped and uploaded while earlier steps run.

python examples/loader.py --device cuda:0 --trace loading.html
"""

from __future__ import annotations

import argparse
import contextlib

import numpy as np
from numpy.typing import NDArray

import blobflow as bf
from blobflow import ops, train
from blobflow.layers import models

SIDE = 12


class Bars:
    """Stands for a data set on disk: noisy pictures of a level (0) or an upright (1) bar."""

    def __init__(self, numbers: range) -> None:
        self.numbers = numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> tuple[NDArray[np.uint8], int]:
        rng = np.random.default_rng(self.numbers[index])
        picture = rng.integers(0, 128, (SIDE, SIDE), np.uint8)
        picture[rng.integers(3, SIDE - 3)] = 255
        is_upright = index % 2
        return (picture.T if is_upright else picture)[None], is_upright


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--trace", metavar="FILE", help="save a trace of the training")
    options = parser.parse_args(argv)

    device = bf.device(options.device)
    bf.manual_seed(0)
    model = models.build("cnn", (1, SIDE, SIDE), classes=2).to(device)
    optimizer = train.SGD(model.parameters(), lr=0.02, momentum=0.9)

    @bf.capture
    def step(images: bf.Tensor, labels: bf.Tensor) -> bf.Tensor:
        optimizer.zero_grad()
        loss = ops.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    augment = train.CropFlip(padding=2, mean=80, std=64)
    seen = Bars(range(300))  # it shares nothing between calls, so threads may read it
    loader = train.Loader(seen, 32, shuffle=True, device=device, batch_transform=augment, workers=2)
    with bf.trace() if options.trace else contextlib.nullcontext() as trace, loader:
        for epoch in range(options.epochs):
            # Reading a loss waits for its step, so they are read after the epoch.
            losses = [step(images, labels) for images, labels in loader]
            print(f"epoch {epoch + 1}: loss {np.mean([loss.item() for loss in losses]):.3f}")
    if trace is not None:
        trace.save(options.trace)

    unseen, normalise = Bars(range(300, 400)), train.CropFlip(0, flip=False, mean=80, std=64)
    with bf.no_grad():
        hits = [
            (model(images).argmax(1) == labels).sum()
            for images, labels in train.Loader(unseen, 32, device=device, batch_transform=normalise)
        ]
    print(f"test accuracy: {sum(hits).item() / len(unseen):.0%}")


if __name__ == "__main__":
    main()

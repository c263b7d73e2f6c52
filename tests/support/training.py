"""A few training steps of a ready-made model, to compare between modes of a device."""

import numpy as np

import blobflow as bf
from blobflow import layers, ops, train
from blobflow.layers import models


def trained_bits(device, name, captured):
    """The losses and the last layer's weights after four steps, the last two of them replays."""
    bf.manual_seed(1)
    rng = np.random.default_rng(2)
    model = layers.Sequential(layers.Dropout(0.1), models.build(name, (3, 4, 4), 5)).to(device)
    optimizer = train.SGD(model.parameters(), 1e-3, momentum=0.9)

    def step(x, y):
        optimizer.zero_grad()
        loss = ops.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    call, results = bf.capture(step, recompute=True) if captured else step, []
    for _ in range(4):
        x = bf.tensor(rng.normal(size=(4, 3, 4, 4)), device, "float32")
        results.append(call(x, bf.tensor(rng.integers(0, 5, 4), device)))
    device.sync()
    assert not captured or call.stats()["replays"] == 2
    return [tensor.numpy().tobytes() for tensor in (*results, list(model.parameters())[-2])]


def exactly(kind):
    """The options that make a device give the same bits in every run."""
    return {"deterministic": True} if kind == "cuda" else {}

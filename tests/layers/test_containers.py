"""A captured step notices a change to a container that it only looks into."""

import numpy as np
import pytest

import blobflow as bf
from blobflow import layers


@pytest.mark.parametrize(
    ("kind_of_container", "change"),
    [
        (layers.ModuleList, lambda blocks: blocks.append(layers.Tanh())),
        (layers.ModuleList, lambda blocks: blocks.__setitem__(0, layers.ReLU())),
        (layers.ModuleDict, lambda blocks: blocks.update({"c": layers.Tanh()})),
        (layers.ModuleDict, lambda blocks: blocks.pop("b")),
    ],
)
def test_changed_members_record_again(kind_of_container, change, dev):
    members = {"a": layers.Tanh(), "b": layers.Sigmoid()}
    is_dict = kind_of_container is layers.ModuleDict
    blocks = kind_of_container(members if is_dict else members.values())

    def run(x):
        for block in blocks.values() if is_dict else blocks:
            x = block(x)
        return x

    step, x = bf.capture(run), bf.ones(3, device=dev)
    for _ in range(3):
        step(x)
    assert step.stats()["replays"] == 1
    change(blocks)
    np.testing.assert_array_equal(step(x).numpy(), run(x).numpy())

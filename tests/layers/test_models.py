import numpy as np
import pytest

import blobflow as bf
from blobflow import ops, train
from blobflow.layers import models


@pytest.mark.parametrize(
    ("name", "classes", "count", "key"),
    [
        ("resnet18", 10, 11_173_962, "layer2.0.downsample.1.running_var"),
        ("googlenet", 1000, 6_624_904, "inception4e.branch4.1.bn.num_batches_tracked"),
        ("resnet50", 1000, 25_557_032, "layer3.5.conv3.weight"),
    ],
)
def test_the_published_sizes_and_keys(name, classes, count, key):
    model = models.build(name, (3, 224, 224), classes)
    assert sum(param.numel() for param in model.parameters()) == count
    assert key in model.state_dict()


@pytest.mark.parametrize("name", models.NAMES)
def test_a_step_on_small_grey_images_reaches_every_parameter(dev, name):
    shape = (1, 15, 15) if name == "googlenet" else (1, 8, 8)
    model = models.build(name, shape, 3).to(dev)
    x = bf.tensor(np.random.default_rng(0).normal(size=(6, *shape)), dev, "float32")
    first = next(model.parameters())
    before = first.numpy()
    ops.cross_entropy(model(x), bf.tensor([0, 1, 2] * 2, dev)).backward()
    train.SGD(model.parameters(), lr=0.01).step()
    assert all(np.isfinite(param.grad.numpy()).all() for param in model.parameters())
    assert (first.numpy() != before).any()
    assert model.eval()(x[:1]).numpy().shape == (1, 3)


@pytest.mark.parametrize(("name", "size"), [("cnn", 3), ("googlenet", 14)])
def test_images_that_are_too_small_are_refused(name, size):
    with pytest.raises(ValueError, match=f"{name} needs images of at least .* not 28x{size}"):
        models.build(name, (1, 28, size), 10)

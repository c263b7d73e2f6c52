"""Layers that only pass their settings on to ops."""

import numpy as np
import pytest

import blobflow as bf
from blobflow import layers

X = np.linspace(-8, 8, 12).reshape(4, 3)
WEIGHT = np.array([1.0, 2.0, 3.0])


@pytest.mark.parametrize(
    "use",
    [
        lambda nn, t: nn.ReLU6()(t(X)),
        lambda nn, t: nn.ELU(0.5, inplace=True)(t(X)),
        lambda nn, t: nn.L1Loss(reduction="sum")(t(X), t(X**2)),
        lambda nn, t: nn.NLLLoss(t(WEIGHT), ignore_index=1)(t(X), t(np.array([0, 1, 2, 2]))),
        lambda nn, t: nn.BCEWithLogitsLoss(t(WEIGHT), reduction="none", pos_weight=t(1 / WEIGHT))(
            t(X), t(abs(X) / 8)
        ),
    ],
)
def test_values_are_those_of_pytorch(use, dev):
    torch = pytest.importorskip("torch")
    ours = use(layers, lambda array: bf.tensor(array, dev, array.dtype))
    np.testing.assert_allclose(ours.numpy(), use(torch.nn, torch.tensor).numpy(), rtol=1e-9)


@pytest.mark.parametrize("inplace", [False, True])
def test_dropout2d_drops_whole_channels(inplace, dev):
    layer = layers.Dropout2d(0.5, inplace)
    x = bf.ones(4, 16, 2, 3, device=dev).requires_grad_()
    y = layer(x * 1)
    y.sum().backward()
    values = y.numpy()
    assert set(values.flat) == {0, 2}
    assert (values == values[:, :, :1, :1]).all()
    np.testing.assert_array_equal(x.grad.numpy(), values)
    assert layer.eval()(x) is x
    with pytest.raises(ValueError, match=r"\(4, 16\)"):
        layer(x[:, :, 0, 0])


def test_hardsigmoid_rises_from_minus_three_to_three(dev):
    x = bf.tensor([-4.0, -3.0, 0.0, 1.5, 4.0], dev)
    assert layers.Hardsigmoid(inplace=True)(x) is x
    assert x.tolist() == [0, 0, 0.5, 0.75, 1]


def test_dropout_checks_its_settings_when_it_is_made():
    with pytest.raises(TypeError, match="must be a number, not 'half'"):
        layers.Dropout("half")
    with pytest.raises(ValueError, match="counter, cudnn, not 'gpu'"):
        layers.Dropout(engine="gpu")


@pytest.mark.parametrize(
    ("factor", "expected"),
    [(1.2, [0, 1, 2]), (2.2, [0, 0, 1, 1, 2, 2]), (1.7, [0, 0, 1, 1, 2])],
)
def test_nearest_pixels_are_pytorchs(factor, expected, dev):
    row = bf.arange(3.0, device=dev).reshape(1, 1, 1, 3)
    assert layers.Upsample(scale_factor=(1, factor))(row).flatten().tolist() == expected

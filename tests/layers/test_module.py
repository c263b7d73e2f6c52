import numpy as np
import pytest

import blobflow as bf
from blobflow import layers


class Tied(layers.Module):
    def __init__(self):
        super().__init__()
        self.body = layers.Sequential(layers.Conv2d(2, 3, (1, 2)), layers.ReLU())
        self.first, self.second = layers.Linear(2, 2), layers.Linear(2, 2, bias=False)
        self.second.weight = self.first.weight
        self.register_buffer("count", bf.tensor(3))
        self.register_buffer("mask", bf.ones(2), persistent=False)


def test_keys_and_shapes_are_those_of_pytorch():
    model = Tied()
    assert {name: tensor.shape for name, tensor in model.state_dict().items()} == {
        "count": (),
        "body.0.weight": (3, 2, 1, 2),
        "body.0.bias": (3,),
        "first.weight": (2, 2),
        "first.bias": (2,),
        "second.weight": (2, 2),
    }
    assert len(list(model.parameters())) == 4


def test_state_moves_between_devices_and_arrays(dev):
    source, target = Tied(), Tied().to(dev)
    for state in (source.state_dict(), {k: v.numpy() for k, v in Tied().state_dict().items()}):
        target.load_state_dict(state)
        for name, tensor in target.state_dict().items():
            assert tensor.device is dev
            np.testing.assert_array_equal(tensor.numpy(), np.asarray(state[name]))
    assert target.second.weight is target.first.weight and target.mask.device is dev


def test_a_state_that_does_not_fit_changes_nothing():
    layer = layers.Linear(2, 2)
    before = layer.weight.tolist()
    with pytest.raises(ValueError, match=r"unexpected_keys \['scale'\].*bias has shape \(3,\)"):
        layer.load_state_dict({"weight": np.zeros((2, 2)), "bias": np.zeros(3), "scale": 1})
    assert layer.weight.tolist() == before
    assert layer.load_state_dict({}, strict=False).missing_keys == ["weight", "bias"]


def test_modes_and_dtypes_reach_every_layer():
    model = Tied().eval().to("float64")
    assert not any(module.training for module in model.modules())
    assert {p.dtype.name for p in model.parameters()} == {"float64"}
    assert model.count.dtype == np.int64


def test_a_seed_fixes_the_initial_weights():
    def weights(seed):
        bf.manual_seed(seed)
        return layers.Linear(3, 3).weight.tolist()

    assert weights(1) == weights(1) != weights(2)


def test_buffers_are_listed_once_whether_they_are_saved_or_not():
    model = Tied()
    model.first.register_buffer("same", model.count)
    model.first.register_buffer("absent", None)
    assert [id(buffer) for buffer in model.buffers()] == [id(model.count), id(model.mask)]


def test_a_registered_parameter_is_trained_and_saved():
    model, scale = layers.Module(), layers.Parameter(bf.ones(2))
    model.register_parameter("scale", scale)
    model.register_parameter("bias", None)
    assert model.scale is scale and model.bias is None
    assert [id(parameter) for parameter in model.parameters()] == [id(scale)]
    assert list(model.state_dict()) == ["scale"]

"""Containers, dropout, seeding and errors. test_against_pytorch.py has the values."""

import numpy as np
import pytest

import blobflow as bf
from blobflow import layers


def test_a_module_list_numbers_its_children():
    first, second, third = (layers.Linear(1, 1, bias=False) for _ in range(3))
    modules = layers.ModuleList(layer for layer in [first])
    modules += [second]
    modules.insert(0, third)
    assert (list(modules), list(modules[1:])) == ([third, first, second], [first, second])
    modules[-1] = layers.ReLU()
    assert list(modules.state_dict()) == ["0.weight", "1.weight"]
    assert modules[0] is third


def test_appending_to_a_slice_replaces_nothing():
    tail = layers.Sequential(layers.ReLU(), layers.Tanh())[1:].append(layers.Sigmoid())
    assert [type(layer) for layer in tail] == [layers.Tanh, layers.Sigmoid]


def test_a_module_dict_keeps_the_order_of_insertion():
    modules = layers.ModuleDict({"z": layers.Linear(1, 1, bias=False)})
    modules.update([("a", layers.ReLU())])
    modules.eval()
    assert (list(modules), list(modules.state_dict())) == (["z", "a"], ["z.weight"])
    assert list(layers.ModuleDict(modules).items()) == list(modules.items())
    del modules["z"]
    assert (len(modules), "z" in modules, modules["a"].training) == (1, False, False)
    with pytest.raises(KeyError):
        modules["training"]
    with pytest.raises(ValueError, match="'keys'"):
        modules["keys"] = layers.ReLU()


@pytest.mark.parametrize("engine", ["counter", "cudnn"])
def test_dropout_drops_only_in_training(dev, engine):
    layer, x = layers.Dropout(0.8, engine=engine), bf.ones(4000, device=dev)
    y = layer(x).numpy()
    np.testing.assert_allclose(np.unique(y), [0, 5], rtol=1e-6)
    assert (y == 0).mean() == pytest.approx(0.8, abs=0.04)
    assert (layer.eval()(x).numpy() == 1).all()


def test_softmax_passes_its_algorithm_on(dev):
    y = layers.Softmax(0, algorithm="log")(bf.zeros(2, device=dev))
    np.testing.assert_allclose(y.numpy(), np.log([0.5, 0.5]), rtol=1e-6)


def test_batch_norm_statistics_can_be_frozen(dev):
    layer = layers.BatchNorm1d(2, device=dev)
    layer.track_running_stats = False
    layer(bf.ones(3, 2, device=dev))
    assert (layer.running_mean.tolist(), layer.num_batches_tracked.item()) == ([0, 0], 0)


def test_initialisers_follow_the_seed_on_every_device(dev):
    def draw(device, seed):
        bf.manual_seed(seed)
        return layers.init.normal_(bf.zeros(5, device=device)).tolist()

    assert draw(dev, 1) == draw("cpu", 1) != draw(dev, 2)


def test_the_padding_row_starts_as_zeros():
    assert layers.Embedding(3, 2, -1).weight.numpy().any(axis=1).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: layers.BatchNorm2d(3)(bf.zeros(2, 3)), ValueError, "needs 4 dimensions"),
        (lambda: layers.BatchNorm1d(3)(bf.zeros(2, 4)), ValueError, "3 channels"),
        (lambda: layers.Conv2d(2, 2, 3, 2, "same"), ValueError, "stride of 1"),
        (lambda: layers.ConvTranspose2d(3, 2, 3, groups=2), ValueError, "does not divide"),
        (lambda: layers.Dropout(1.5), ValueError, "1.5"),
        (lambda: layers.Embedding(3, 2, 3), ValueError, "padding_idx"),
        (lambda: layers.ModuleList([3]), TypeError, "must be a Module"),
        (lambda: layers.init.xavier_normal_(bf.zeros(3)), ValueError, "2 dimensions"),
        (lambda: layers.init.kaiming_normal_(bf.zeros(3, 3), 0, "fan"), ValueError, "fan_in"),
        (lambda: layers.init.calculate_gain("swish"), ValueError, "swish"),
        (lambda: layers.init.normal_(bf.zeros(3, dtype="int32")), TypeError, "int32"),
    ],
)
def test_wrong_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()

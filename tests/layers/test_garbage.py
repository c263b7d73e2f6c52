"""A forward pass puts garbage collections off, and leaves the program's own setting as it was."""

import gc

import pytest
from support.processes import FREE_THREADED

import blobflow as bf
from blobflow import layers


class Calling(layers.Module):
    def forward(self, action):
        return action()


@pytest.fixture(autouse=True)
def usual_threshold():
    before = gc.get_threshold()
    gc.set_threshold(700)
    yield
    gc.set_threshold(*before)


@pytest.mark.skipif(FREE_THREADED, reason="it has no generations")
def test_a_deep_graph_is_built_without_a_collection():
    model = layers.Sequential(*(layers.Linear(2, 2) for _ in range(200)))
    x = bf.ones(1, 2, device="cpu")
    model.to("cpu")(x)

    def collections_in_a_pass():
        before = gc.get_stats()
        result = model(x)
        return gc.get_stats() != before, result

    assert Calling()(collections_in_a_pass)[0] is False
    assert gc.get_threshold()[0] == 700


def test_an_error_restores_the_threshold():
    with pytest.raises(ZeroDivisionError):
        Calling()(lambda: 1 / 0)
    assert gc.get_threshold()[0] == 700


@pytest.mark.parametrize("own", [0, 50, 10**6])
def test_the_programs_own_threshold_stays(own):
    Calling()(lambda: gc.set_threshold(own))
    assert gc.get_threshold()[0] == own
    assert Calling()(gc.get_threshold)[0] >= own
    assert gc.get_threshold()[0] == own

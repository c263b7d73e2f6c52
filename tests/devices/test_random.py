"""Random numbers follow from the seed and the order of submission alone."""

import numpy as np
import pytest
from support.gates import held

import blobflow as bf


def draw(blob):
    def sample(ctx):
        ctx.write(blob)[...] = ctx.rng.random(blob.shape)

    blob.device.exec(sample, overwrites=[blob], rng=True)
    return blob


def draws(device, count=6):
    return np.array([blob.numpy() for blob in [draw(new(device)) for _ in range(count)]])


def new(device):
    return device.blob(16, "float64")


def test_the_lane_count_does_not_change_the_bits(kind, make_device):
    one, many = (draws(make_device(kind, lanes, seed=3)) for lanes in (1, 4))
    np.testing.assert_array_equal(one, many)
    assert len(np.unique(one)) == one.size


def test_the_order_of_running_does_not_change_the_bits(dev):
    expected = draws(dev, 2)
    dev.seed(0)
    first, second = new(dev), new(dev)
    with held(first):
        draw(first)
        dev.exec(lambda ctx: None)
        draw(second).wait()
    np.testing.assert_array_equal([first.numpy(), second.numpy()], expected)


def test_seed_restarts_the_numbers_for_later_tasks_only(kind, make_device):
    device = make_device(kind, seed=5)
    pending = new(device)
    with held(pending):
        draw(pending)
        device.seed(6)
        other = draws(device, 1)
    device.seed(5)
    np.testing.assert_array_equal(draws(device, 1)[0], pending.numpy())
    assert not np.array_equal(other[0], pending.numpy())


def test_rng_must_be_declared(dev):
    with pytest.raises(bf.TaskError, match="without rng=True") as caught:
        dev.exec(lambda ctx: ctx.rng).wait()
    assert isinstance(caught.value.__cause__, bf.AccessError)

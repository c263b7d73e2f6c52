"""`manual_seed` reaches whatever has no seed of its own, and nothing else."""

import pytest

import blobflow as bf
from blobflow import layers
from blobflow.devices import seeds


def draw(device=None):
    return bf.randn(4, device=device).tolist()


def draw_after(seed, device=None):
    bf.manual_seed(seed)
    return draw(device)


def test_it_restarts_the_default_device():
    bf.device("cpu").seed(None)
    assert draw_after(1) == draw_after(1) != draw_after(2)


def test_it_reaches_devices_made_before_and_after(kind, make_device):
    earlier = make_device(kind, 1)
    first = draw_after(3, earlier)
    assert draw(make_device(kind, 4)) == first != draw_after(4, earlier)


def test_it_leaves_a_device_that_has_its_own_seed(kind, make_device):
    reference, made, seeded = (make_device(kind, seed=seed) for seed in (7, 7, None))
    seeded.seed(7)
    expected = [draw(reference), draw(reference)]
    for device in made, seeded:
        assert [draw_after(1, device), draw_after(1, device)] == expected


def test_none_gives_up_the_own_seed(kind, make_device):
    device = make_device(kind, seed=7)
    device.seed(None)
    assert draw_after(1, device) == draw_after(1, device) != draw_after(2, device)


def test_each_card_has_its_own_numbers():
    cards = [bf.Device(f"cuda:{index}", None, 1, 1, False) for index in range(3)]
    found = set()
    for seed in 0, 1, 2, 0:
        bf.manual_seed(seed)
        found |= {card._seed for card in cards}
    assert len(found) == 9


def test_new_seeds_restart_and_leave_the_weights_alone():
    def run(seed, count):
        bf.manual_seed(seed)
        return [seeds.new_seed() for _ in range(count)], layers.Linear(2, 2).weight.tolist()

    drawn, weights = run(1, 3)
    assert run(1, 1) == (drawn[:1], weights)
    assert len({*drawn, *run(2, 3)[0]}) == 6


def test_a_captured_step_may_not_call_it():
    with pytest.raises(bf.CaptureError, match=r"test_seeds.py:\d+ calls manual_seed"):
        bf.capture(lambda: bf.manual_seed(1))()


def test_replays_follow_it(fresh):
    step = bf.capture(lambda: bf.randn(4, device=fresh))
    for seed in range(5):
        bf.manual_seed(seed)
        assert step().tolist() == draw_after(seed, fresh)
    assert step.stats()["replays"] == 3


@pytest.mark.parametrize("seed", [-1, 1.5, None])
def test_a_bad_seed_changes_nothing(dev, seed):
    expected = [draw_after(1, dev), draw(dev)]
    first = draw_after(1, dev)
    with pytest.raises((TypeError, ValueError), match="seed"):
        bf.manual_seed(seed)
    assert [first, draw(dev)] == expected


def test_each_run_of_explore_starts_from_the_same_seeds():
    def program(device):
        return seeds.new_seed(), draw(device), draw_after(5, device)

    assert bf.testing.explore(program, 2)[2] == draw_after(5, bf.Simulated())

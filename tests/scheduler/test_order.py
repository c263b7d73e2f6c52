"""The result is that of running all tasks one by one, in the order of submission."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.programs import Mix, check_random_program

MIXED = [
    ("cpu", "cpu"),
    ("sim", "sim"),
    ("cpu", "sim", "sim"),
    pytest.param(("cuda", "cuda"), marks=pytest.mark.gpu),
    pytest.param(("cpu", "sim", "cuda"), marks=pytest.mark.gpu),
]


@pytest.fixture
def restless_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("lanes", [1, 4])
def test_a_random_program_equals_a_plain_loop(kind, lanes, make_device):
    check_random_program([make_device(kind, lanes)], seed=lanes, steps=3000)


@pytest.mark.parametrize("schedule", range(8))
def test_a_random_program_is_right_in_any_order_of_streams(schedule, make_device):
    check_random_program([make_device("sim", schedule=schedule)], seed=schedule, steps=600)


@pytest.mark.parametrize("kinds", MIXED, ids="+".join)
def test_a_random_program_across_devices_equals_a_plain_loop(kinds, make_device):
    check_random_program([make_device(kind, 3) for kind in kinds], seed=7, steps=2000)


def test_a_random_program_is_right_with_little_room_and_checks(kind, make_device):
    devices = [make_device(each, max_pending=6, check=True) for each in (kind, "cpu")]
    check_random_program(devices, seed=8, steps=500)


def test_threads_run_their_own_programs_on_shared_devices(fresh, make_device, restless_threads):
    devices = [fresh, make_device("cpu", 2), make_device("sim", 2)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda seed: check_random_program(devices, seed, 400), range(4)))


def test_task_ids_give_the_order_among_threads_that_share_blobs(fresh, restless_threads):
    blobs = [fresh.blob(4, "int64") for _ in range(8)]

    def submit_many(seed):
        chance = random.Random(seed)
        mixes = [Mix.draw(chance, range(len(blobs))) for _ in range(500)]
        return {mix.submit(fresh, blobs).id: mix for mix in mixes}

    by_id = {}
    with ThreadPoolExecutor(4) as threads:
        for submitted in threads.map(submit_many, range(4)):
            by_id |= submitted
    assert len(by_id) == 2000

    arrays = np.zeros((len(blobs), 4), np.int64)
    for task_id in sorted(by_id):
        by_id[task_id].apply(arrays.__getitem__, arrays.__getitem__)
    np.testing.assert_array_equal([blob.numpy() for blob in blobs], arrays)

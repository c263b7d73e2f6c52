"""Back-pressure, and nothing that grows with the number of finished tasks."""

import gc
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.gates import MOMENT, TIMEOUT, held, wait_until
from support.tasks import add, counter, explode, fill, nothing, value

import blobflow as bf

MB = 1 << 20


def assert_waits_for_room(device, gate, submit):
    submitted = device.stats()["submitted"]
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(submit)
        with gate:
            with pytest.raises(TimeoutError):
                call.result(5 * MOMENT)
            assert device.stats()["submitted"] == submitted
        call.result(TIMEOUT).wait(TIMEOUT)


def test_a_thousand_tasks_fit_by_default(dev):
    x = counter(dev)
    with held(x):
        for _ in range(1024):
            dev.exec(nothing, writes=[x])
        assert dev.stats()["pending"] == 1024


def test_exec_waits_at_the_limit_of_tasks(kind, make_device):
    device = make_device(kind, max_pending=4)
    x = counter(device)
    with held(x) as gate:
        for _ in range(4):
            add(x, 1)
        assert_waits_for_room(device, gate, lambda: add(x, 1))
    assert value(x) == 5


def test_exec_waits_at_the_limit_of_bytes(kind, make_device):
    device = make_device(kind, max_pending_bytes=10 * MB)
    x = counter(device)

    def submit():
        return device.exec(nothing, [x], [device.blob(MB, "uint8")])

    with held(x) as gate:
        for _ in range(11):
            submit()
        assert_waits_for_room(device, gate, submit)
    device.sync()
    assert device.stats()["pending_bytes"] == 0


def test_one_blob_above_the_limit_does_not_shut_out_other_tasks(kind, make_device):
    device = make_device(kind, max_pending_bytes=1000)
    blocker, large = counter(device), device.blob(MB, "uint8")
    with held(blocker):
        device.exec(nothing, [blocker], [large])
        assert device.exec(lambda ctx: 1).result(TIMEOUT) == 1


def test_memory_levels_off_when_a_fast_loop_feeds_a_slow_task(kind, make_device):
    device = make_device(kind, max_pending_bytes=8 * MB)
    state, batch = counter(device), np.ones(MB, np.uint8)

    def feed():
        for _ in range(100):
            device.exec(nothing, [device.upload(batch)], [state])

    tracemalloc.start()
    try:
        with ThreadPoolExecutor(1) as thread, held(state) as gate:
            feeding = thread.submit(feed)
            wait_until(lambda: device.stats()["pending_bytes"] > 8 * MB)
            gate.open()
            feeding.result(TIMEOUT)
        device.sync()
        host_peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert host_peak < 30 * MB
    assert device.stats().get("peak_memory_reserved", 0) < 30 * MB
    assert device.stats().get("staging_reserved", 0) < 30 * MB


def test_a_finished_task_lets_go_of_its_function_and_blobs(fresh):
    x = counter(fresh)
    task, dropped = fill(x, 1), weakref.ref(x)
    del x
    task.wait()
    wait_until(lambda: dropped() is None)


def test_a_blob_keeps_none_of_its_finished_tasks(fresh):
    never_written, x = counter(fresh), counter(fresh)
    tasks = [weakref.ref(fresh.exec(nothing, [never_written], [x])) for _ in range(200)]
    fresh.sync()
    # Each thread may still have its last task in hand.
    assert sum(task() is not None for task in tasks) <= 6


@pytest.mark.parametrize("fn", [nothing, explode])
def test_nothing_grows_with_finished_tasks(kind, make_device, fn):
    device = make_device(kind, max_pending=16)
    constant, x = counter(device), counter(device)

    def objects_after(steps):
        for _ in range(steps):
            device.exec(fn, [constant], overwrites=[x, counter(device)])
        fill(x, 1).wait()
        gc.collect()
        return len(gc.get_objects())

    before = objects_after(200)
    assert objects_after(1000) - before < 600
    if fn is explode:
        with pytest.raises(bf.TaskError, match="1200 tasks failed"):
            device.sync()

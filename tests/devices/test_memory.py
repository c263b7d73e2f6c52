"""Memory comes at first use, goes back early, and is never reused too early."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.gates import TIMEOUT, held, keep_stream_busy, wait_until
from support.tasks import add, assign, counter, fill, value, window

MB = 1 << 20
on_streams = pytest.mark.parametrize("kind", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])


def fill_unheld(blob, number):
    region = window(blob)
    blob.device.exec(lambda ctx: ctx.write(region).fill(number), overwrites=[blob])


def test_host_memory_comes_at_first_use_and_goes_with_the_blob(make_device):
    device = make_device("cpu")
    tracemalloc.start()
    try:
        x = device.blob(MB, "int64")
        assert tracemalloc.get_traced_memory()[0] < MB
        task = fill(x, 1)
        task.wait()
        assert tracemalloc.get_traced_memory()[0] >= 8 * MB
        del x
        wait_until(lambda: tracemalloc.get_traced_memory()[0] < MB)
    finally:
        tracemalloc.stop()


@on_streams
def test_device_memory_comes_at_first_use_and_goes_with_the_blob(fresh):
    x = fresh.blob(MB, "int64")
    with held(x):
        task = fill(x, 1)
        assert fresh.stats()["memory_reserved"] == 0
    task.wait()
    assert fresh.stats()["memory_in_use"] == 8 * MB
    del x
    wait_until(lambda: fresh.stats()["memory_in_use"] == 0)
    fresh.close()
    assert fresh.stats()["memory_reserved"] == 0


@on_streams
def test_a_chain_reuses_memory_without_waiting_for_completion(fresh):
    x = fresh.blob(MB, "uint8")
    fresh.exec(keep_stream_busy, writes=[x])
    for _ in range(50):
        x = x.to(fresh)
    assert fresh.stats()["peak_memory_reserved"] <= 3 * MB


def check_a_slow_reader_keeps_a_dropped_blob(device):
    x, seen = device.blob(1000, "int64"), device.blob(1000, "int64")
    source = window(x)

    def read_slowly(ctx):
        keep_stream_busy(ctx)
        ctx.write(seen)[...] = ctx.read(source)

    fill_unheld(x, 7)
    device.exec(keep_stream_busy, [x])  # keeps the writer's stream, so the reader takes another
    device.exec(read_slowly, [x], [seen])
    del x
    newcomers = [device.blob(1000, "int64") for _ in range(8)]
    for blob in newcomers:
        fill(blob, -1)
    for blob in newcomers:
        blob.wait()
    assert set(seen.numpy()) == {7}


def test_a_slow_reader_keeps_a_dropped_blob(fresh):
    for _ in range(2):  # the first round compiles and allocates, which closes the window on a GPU
        check_a_slow_reader_keeps_a_dropped_blob(fresh)


def test_a_slow_reader_keeps_a_dropped_blob_in_any_schedule(make_device):
    for schedule in range(20):
        check_a_slow_reader_keeps_a_dropped_blob(make_device("sim", schedule=schedule))


def test_every_reader_of_a_new_blob_sees_zeros_in_reused_memory(fresh):
    for _ in range(20):
        fill(counter(fresh), 9).wait()
        x, copies = counter(fresh), [counter(fresh) for _ in range(4)]
        for copy in copies:
            assign(copy, x)
        assert [value(copy) for copy in reversed(copies)] == [0] * 4


def test_small_tasks_finish_while_another_thread_allocates_and_compiles(fresh, kind):
    def churn():
        for size in range(1, 30):
            assert fresh.upload(np.ones(size * 4096, np.uint8)).numpy().all()
            if kind == "cuda" and size % 10 == 0:
                import cupy

                cupy.RawKernel(f'extern "C" __global__ void k{size}() {{}}', f"k{size}").compile()

    counters = [counter(fresh) for _ in range(4)]
    with ThreadPoolExecutor(1) as thread:
        churning = thread.submit(churn)
        for step in range(3000):
            add(counters[step % 4], 1)
        churning.result(TIMEOUT)
    assert [value(blob) for blob in counters] == [750] * 4

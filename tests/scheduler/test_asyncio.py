"""Waiting in a coroutine leaves the event loop free."""

import asyncio

import pytest
from support.gates import TIMEOUT, held, keep_stream_busy
from support.tasks import add, counter, explode, next_line, nothing, value

import blobflow as bf


async def suspended(awaitable):
    """An asyncio task for `awaitable`, which has had its chance to finish and has not."""
    future = asyncio.ensure_future(awaitable)
    for _ in range(5):
        await asyncio.sleep(0)
    assert not future.done()
    return future


async def test_awaiting_a_task_gives_its_result(dev):
    x = counter(dev)
    with held(x):
        task = dev.exec(lambda ctx: 7, [x])
        waiters = [await suspended(task), await suspended(task)]
    assert await asyncio.gather(*waiters) == [7, 7]
    assert await task == 7


async def test_a_coroutine_hears_of_the_end_of_a_busy_stream(dev):
    task = dev.exec(keep_stream_busy)
    await asyncio.wait_for(task, TIMEOUT)
    assert task.state == "done"


async def test_awaiting_a_blob_waits_for_its_writer(dev):
    x = counter(dev)
    with held(x):
        task = add(x, 1)
        waiter = await suspended(x)
    assert await waiter is x
    assert task.done()


async def test_awaiting_raises_failures(dev):
    x = counter(dev)
    line = next_line()
    task = await dev.exec_async(explode, writes=[x])
    for awaitable in (x, task, x):
        with pytest.raises(bf.TaskError, match="boom") as caught:
            await awaitable
        assert line in str(caught.value)


async def test_sync_async_waits_and_raises_unseen_failures(fresh):
    x = counter(fresh)
    with held(x):
        fresh.exec(explode, [x])
        syncing = await suspended(fresh.sync_async())
    with pytest.raises(bf.TaskError, match="boom"):
        await syncing
    assert fresh.stats()["pending"] == 0


async def test_exec_async_waits_for_room(kind, make_device):
    device = make_device(kind, max_pending=2)
    x = counter(device)
    with held(x):
        add(x, 1)
        add(x, 1)
        submitting = await suspended(device.exec_async(lambda ctx: 7, [x], name="third"))
        assert device.stats()["submitted"] == 2
    task = await submitting
    assert (task.name, await task) == ("third", 7)


async def test_many_coroutines_keep_to_the_limit(kind, make_device):
    device = make_device(kind, max_pending=4)
    x = counter(device)

    async def produce():
        for _ in range(20):
            await device.exec_async(nothing, writes=[x])
            assert device.stats()["pending"] <= 4

    await asyncio.gather(*(produce() for _ in range(8)))
    await device.sync_async()
    assert device.stats()["completed"] == 160


async def test_a_cancelled_exec_async_submits_nothing(kind, make_device):
    device = make_device(kind, max_pending=1)
    x = counter(device)
    with held(x):
        add(x, 1)
        submitting = await suspended(device.exec_async(explode, writes=[x]))
        submitting.cancel()
        with pytest.raises(asyncio.CancelledError):
            await submitting
    assert (value(x), device.stats()["submitted"]) == (1, 1)


async def test_a_cancelled_await_leaves_the_task_alone(dev):
    x = counter(dev)
    with held(x):
        waiter = await suspended(add(x, 1))
        waiter.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiter
    assert value(await x) == 1


async def test_cancelling_a_task_wakes_its_awaiter(dev):
    x = counter(dev)
    with held(x):
        task = add(x, 1)
        waiter = await suspended(task)
        task.cancel()
        with pytest.raises(bf.TaskError, match="cancelled"):
            await asyncio.wait_for(waiter, TIMEOUT)


def test_a_task_outlives_the_loop_that_awaited_it(dev):
    x = counter(dev)
    with held(x):
        loop = asyncio.new_event_loop()
        waiter = loop.run_until_complete(suspended(add(x, 1)))
        waiter._log_destroy_pending = False
        loop.close()
    assert value(x) == 1


@pytest.mark.parametrize("what", ["task", "blob", "sync"])
async def test_a_cancelled_await_loses_no_failure(fresh, what):
    x = counter(fresh)
    with held(x):
        task = fresh.exec(explode, writes=[x])
        waiter = await suspended({"task": task, "blob": x}.get(what) or fresh.sync_async())
        waiter.cancel()
        with pytest.raises(asyncio.CancelledError):
            await waiter
    with pytest.raises(bf.TaskError, match="boom"):
        await asyncio.wait_for(fresh.sync_async(), TIMEOUT)


def test_a_closed_loop_with_waiters_of_every_kind_loses_no_failure(kind, make_device):
    device = make_device(kind, max_pending=1)
    x = counter(device)
    with held(x):
        loop, task = asyncio.new_event_loop(), device.exec(explode, writes=[x])
        for awaitable in (task, x, device.sync_async(), device.exec_async(nothing)):
            loop.run_until_complete(suspended(awaitable))._log_destroy_pending = False
        loop.close()
    with pytest.raises(bf.TaskError, match="boom"):
        device.sync(TIMEOUT)
    assert device.exec(lambda ctx: 1).result(TIMEOUT) == 1
    assert device.stats()["submitted"] == 2

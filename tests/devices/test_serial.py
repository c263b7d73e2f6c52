"""`BLOBFLOW_SERIAL=1` runs one task at a time, inside the call that submits it."""

import asyncio
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.gates import TIMEOUT, Gate, keep_stream_busy, wait_until
from support.processes import run_script
from support.programs import check_random_program
from support.tasks import add, assign, counter, explode, fill, next_line, nothing, value
from support.training import exactly, trained_bits

import blobflow as bf
from blobflow import testing


@pytest.fixture
def make_serial(make_device, monkeypatch):
    def make(kind, **options):
        with monkeypatch.context() as patch:
            patch.setenv("BLOBFLOW_SERIAL", "1")
            return make_device(kind, **options)

    return make


@pytest.fixture
def serial(kind, make_serial):
    return make_serial(kind)


def test_a_task_completes_inside_exec_and_under_the_callers_frame(serial):
    def where(ctx):
        keep_stream_busy(ctx)
        frame = sys._getframe()
        while frame is not None and frame is not here:
            frame = frame.f_back
        return frame is here

    here = sys._getframe()
    task = serial.exec(where, writes=[counter(serial)])
    assert (task.state, serial.stats()["pending"]) == ("done", 0)
    assert task.result() and not task.cancel()


def test_threads_take_turns_across_devices_and_each_runs_its_own_tasks(serial, make_serial):
    counters, inside = [counter(serial), counter(make_serial("cpu"))], []

    def alone(ctx):
        inside.append(threading.get_ident())
        time.sleep(0)  # invites the other threads in
        found = inside.copy()
        inside.pop()
        return found

    def submit(index):
        x = counters[index % 2]
        for _ in range(100):
            add(x, 1)
            assert x.device.exec(alone, writes=[x]).result(0) == [threading.get_ident()]
            x.numpy()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(submit, range(4), timeout=TIMEOUT))
    assert [value(x) for x in counters] == [200, 200]


async def test_exec_async_leaves_the_loop_free_while_another_thread_has_the_turn(
    serial, make_serial
):
    host = make_serial("cpu")
    with ThreadPoolExecutor(1) as thread, Gate() as gate:
        thread.submit(host.exec, gate)
        gate.wait_until_entered()
        cancelled, waiting = (
            asyncio.ensure_future(serial.exec_async(fn))
            for fn in (explode, lambda ctx: threading.get_ident())
        )
        await asyncio.sleep(0)
        assert not waiting.done()
        cancelled.cancel()
    assert await (await waiting) == threading.get_ident()
    await serial.sync_async()
    assert serial.stats()["submitted"] == 1


def test_a_task_waits_for_a_device_that_is_not_serial(serial, make_device):
    x, plain = counter(serial), make_device("cpu")
    with ThreadPoolExecutor(1) as thread, Gate() as gate:
        plain.exec(gate, writes=[x])
        opening = thread.submit(lambda: (wait_until(lambda: plain._queue.demand), gate.open()))
        task = serial.exec(lambda ctx: (gate.opened.is_set(), threading.get_ident()), [x])
        opening.result()
    assert task.result(0) == (True, threading.get_ident())


def test_failures_keep_their_rules(serial):
    x, y, z = (counter(serial) for _ in range(3))
    line = next_line()
    tasks = [serial.exec(explode, writes=[x]), assign(y, x), add(z, 1), fill(x, 5)]
    assert [task.state for task in tasks] == ["failed", "skipped", "done", "done"]
    for use in (serial.sync, y.numpy):
        with pytest.raises(bf.TaskError, match="boom") as caught:
            use()
        assert line in str(caught.value)
    assert (value(x), value(z)) == (5, 1)
    with pytest.raises(bf.TaskError, match="tried to submit a task"):
        serial.exec(lambda ctx: serial.exec(nothing)).wait()
    serial.close()
    with pytest.raises(bf.UsageError, match="closed"):
        serial.exec(nothing)


@pytest.mark.parametrize("check", [False, True])
def test_random_programs_with_transfers_equal_a_plain_loop(kind, make_serial, check):
    devices = [make_serial(each, check=check) for each in (kind, "cpu", "sim")]
    check_random_program(devices, seed=0, steps=300)


def test_a_replay_calls_even_replayable_tasks_on_the_calling_thread(serial):
    callers = []

    @bf.capture
    def step(x):
        serial.exec(lambda ctx: callers.append(threading.get_ident()), [x], replayable=True)
        return x * 2

    for calls in range(1, 5):
        doubled = step(bf.full(1, calls, serial))
        assert (callers, serial.stats()["pending"]) == ([threading.get_ident()] * calls, 0)
        assert doubled.item() == 2 * calls
    assert step.stats()["replays"] == 2


def test_captured_training_gives_the_bits_of_a_concurrent_run(kind, make_device, make_serial):
    expected = trained_bits(make_device(kind, **exactly(kind)), "cnn", False)
    with bf.trace() as trace:
        assert trained_bits(make_serial(kind, **exactly(kind)), "cnn", True) == expected
    assert len(trace.graph()) > 50


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_forked_child_does_not_wait_for_its_parents_turn():
    process = run_script(
        """
        with Gate() as gate:
            threading.Thread(target=bf.device("cpu").exec, args=[gate]).start()
            gate.wait_until_entered()
            if (child := os.fork()) == 0:
                signal.alarm(TIMEOUT // 3)
                print(bf.device("cpu").exec(nothing).state, flush=True)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        """,
        BLOBFLOW_SERIAL="1",
    )
    assert process.stdout.split() == ["done"]


def test_explore_still_varies_the_order(monkeypatch):
    def racy(device):
        shared = []
        for index in range(2):
            device.exec(lambda ctx, index=index: shared.append(index))
        device.sync()
        return shared

    monkeypatch.setenv("BLOBFLOW_SERIAL", "1")
    with pytest.raises(bf.RaceError):
        testing.explore(racy)

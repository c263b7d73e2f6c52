"""Every way to wait: for a task, for room and for a whole queue; on a thread or in asyncio."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from . import pending
from .errors import CaptureError
from .origins import locate, user_origin
from .threads import refuse_inside_task, this_thread

if TYPE_CHECKING:
    from .engine import Queue, Task

# A waiter looks again this often. That notices a little room, and an interrupt without a signal.
RECHECK_SECONDS = 0.05
# A GPU's waiter polls for this long before it sleeps, since being woken costs about 100 µs.
SPIN_SECONDS = 0.005


def check_may_wait(queue: Queue) -> None:
    refuse_inside_task("wait")
    if this_thread().recorder is not None:
        raise CaptureError(
            f"{locate(user_origin())} waits for the device or reads a value on the host inside a "
            "captured step, which a replay would not do. Return the tensor, and read it outside."
        )
    if queue.inherited:
        queue.check_usable()
    release_held()


def release_held() -> None:
    """Have this thread's sinks hand on the tasks that they keep for later."""
    sink = this_thread().sink
    while sink is not None:
        sink.before_wait()
        sink = sink.next


def wait_until_done(task: Task, timeout: float | None) -> None:
    check_may_wait(task.queue)
    _block(task.queue, task, task.done, _deadline(timeout))


def wait_until_completed(task: Task) -> None:
    """The scheduler's own wait, which is allowed in a captured step too."""
    _block(task.queue, task, _has_completed(task), None)


def wait_for_room(queue: Queue, tasks: int = 1) -> None:
    _block(queue, queue, lambda: queue.has_room(tasks), None)


def drain(queue: Queue, last_id: int, timeout: float | None = None) -> None:
    """Wait for the tasks up to `last_id`; other threads may go on submitting."""
    check_may_wait(queue)
    deadline = _deadline(timeout)
    while (task := queue.newest_up_to(last_id)) is not None:
        _block(queue, task, _has_completed(task), deadline)


def wait_for_all(tasks: list[Task], timeout: float | None) -> None:
    deadline = _deadline(timeout)
    for task in reversed(tasks):
        check_may_wait(task.queue)
        _block(task.queue, task, _has_completed(task), deadline)


async def until_done(task: Task) -> None:
    check_may_wait(task.queue)
    await _suspend(task, task.done, None)


async def until_room(queue: Queue) -> None:
    await _suspend(queue, queue.has_room, RECHECK_SECONDS)


async def until_drained(queue: Queue, last_id: int) -> None:
    check_may_wait(queue)
    while (task := queue.newest_up_to(last_id)) is not None:
        await _suspend(task, _has_completed(task), None)


def _has_completed(task: Task) -> Callable[[], bool]:
    return lambda: task.done() and task.completed


def _deadline(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def _block(
    queue: Queue, source: Task | Queue, satisfied: Callable[[], bool], deadline: float | None
) -> None:
    try:
        if satisfied():
            return
        if queue.poll is not None:
            stop = min(time.monotonic() + SPIN_SECONDS, deadline or float("inf"))
            while not satisfied() and time.monotonic() < stop:
                queue.poll()
        sleep_until(queue, source, satisfied, deadline)
    except KeyboardInterrupt:
        queue.interrupted = True
        raise


def sleep_until(
    queue: Queue, source: Task | Queue, satisfied: Callable[[], bool], deadline: float | None
) -> None:
    lock = threading.Lock()
    lock.acquire()

    def wake() -> None:
        # A task may wake a waiter twice: when it is cancelled, and when it completes.
        with contextlib.suppress(RuntimeError):
            lock.release()

    while not satisfied():
        remaining = RECHECK_SECONDS if deadline is None else deadline - time.monotonic()
        if remaining <= 0:
            raise TimeoutError(f"the wait ran out. {pending.describe(queue)}")
        try:
            source.watch(wake)
            if not satisfied():
                lock.acquire(timeout=min(remaining, RECHECK_SECONDS))
        finally:
            source.unwatch(wake)


async def _suspend(
    source: Task | Queue, satisfied: Callable[[], bool], recheck: float | None
) -> None:
    import asyncio  # slow to import, and loaded already by whoever gets here

    loop = asyncio.get_running_loop()
    woken = asyncio.Event()

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has been closed
            loop.call_soon_threadsafe(woken.set)

    while not satisfied():
        woken.clear()
        timer = None if recheck is None else loop.call_later(recheck, woken.set)
        try:
            source.watch(wake)
            if not satisfied():
                await woken.wait()
        finally:
            source.unwatch(wake)
            if timer is not None:
                timer.cancel()

"""`BLOBFLOW_SERIAL=1`: each task runs to completion inside the call that submits it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any

from ..scheduler import waiting
from ..scheduler.engine import Activity, Task, blockers, complete_in_time, perform, submit_if_ready
from ..scheduler.threads import ThreadState, this_thread
from .blas_threads import blas_threads
from .context import DeviceLane
from .streams.launcher import Launcher

# A coroutine stands in line for this long at a time, and then gives its loop as long.
POLL_SECONDS = 0.001

# One for all devices. Reentrant, for finalizers that submit.
turn = threading.RLock()
# The task on a stream, which is still there if Ctrl-C ended the wait for it.
_launched: list[Task] = []


async def in_turn(submit_task: Callable[[], Any]) -> Any:
    """Call `submit_task` once no other thread has the turn. It is never held while suspended."""
    import asyncio  # slow to import, and loaded already by whoever gets here

    while not turn.acquire(True, POLL_SECONDS):
        await asyncio.sleep(POLL_SECONDS)
    try:
        return submit_task()
    finally:
        turn.release()


def wait_until_ready(task: Task) -> int:
    """Wait for what `task` would depend on: host reads, and devices that are not serial."""
    while (earlier := _blocker(task)) is not None:
        waiting.wait_until_completed(earlier)
    return 0


def run_on_host(task: Task, lane: DeviceLane) -> int:
    thread: ThreadState = this_thread()
    activity: Activity = blas_threads.activity
    context = lane.context_for(task)
    try:
        activity.enter()
        _admit(task)
        thread.shield()
        try:
            task.lane = lane
            lane._launches += 1
            perform(task, context)
        finally:
            complete_in_time(task, None)
            thread.unshield()
    finally:
        activity.leave(False)
    return 0


def run_on_stream(task: Task, launcher: Launcher) -> int:
    _admit(task)
    _launched.append(task)
    launcher.lock.acquire()  # the dispatcher has it at times, for a task whose conditions are met
    launcher.launch_and_unlock(task)
    if task.conditions is not None:  # what they wait for may be submitted next
        _launched.pop()
        return 0
    launcher.collect()
    return wait_until_ready(task)


def _admit(task: Task) -> int:
    while True:
        wait_until_ready(task)
        task.queue.check_usable()
        if submit_if_ready(task):  # another thread may have come between
            return 0


def _blocker(task: Task) -> Task | None:
    while _launched:
        if not _launched[-1].completed:
            return _launched[-1]
        _launched.pop()
    found: list[Task] = blockers(task)
    return found[0] if found else None


def _reset_after_fork() -> None:
    global turn
    turn = threading.RLock()
    _launched.clear()


os.register_at_fork(after_in_child=_reset_after_fork)

"""Keeps other threads in order with the tasks that a captured step has recorded and not submitted.

To the program those tasks are submitted: the step may hand a result to another thread, which then
reads it. So a thread that meets one of their Blobs has them submitted first.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Protocol

from ..scheduler.engine import Resource, Task
from ..scheduler.errors import UsageError
from ..scheduler.threads import ThreadState, this_thread
from .assumptions import SHARING, Assumptions


class Holder(Protocol):
    """What this module needs of a `Recorder`."""

    taking: bool
    thread: ThreadState
    submitter: ThreadState | None
    assumptions: Assumptions

    def conflicts(self, accesses: Mapping[Resource, int]) -> bool: ...
    def release(self) -> None: ...


holders: list[Holder] = []


def release_for(accesses: Mapping[Resource, int] | None) -> None:
    """With None, whatever they use."""
    _release(lambda recorder: accesses is None or recorder.conflicts(accesses))


def release_for_gradient(leaf: object) -> None:
    """A step's `.grad` is not final until its tasks are submitted: a recording may have its own."""
    if this_thread().task is None:
        _release(lambda recorder: recorder.assumptions.uses_gradient(leaf))


def _release(is_met: Callable[[Holder], bool]) -> None:
    thread, recorders = this_thread(), holders.copy()
    # Held tasks met the other holders when they were recorded. To wait for one now could deadlock.
    if not any(recorder.submitter is thread for recorder in recorders):
        for recorder in recorders:
            if recorder.thread is not thread and is_met(recorder):
                recorder.assumptions.forbid(SHARING)
                recorder.release()


def release_tasks(tasks: list[Task]) -> None:
    """For a task that is to follow these, so that they have their ids first."""
    for task in tasks:
        if not task.id:
            release_for(None)
        if not task.id:
            raise UsageError(f"after= names task {task.name!r}, which has not been submitted")

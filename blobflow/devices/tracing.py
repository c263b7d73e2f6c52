"""Starts the note of each task while a trace is on."""

from __future__ import annotations

from time import perf_counter
from typing import Any, Literal, NamedTuple

import cython

from ..scheduler import engine
from ..scheduler.bookkeeping import lock, unlock
from ..scheduler.constants import Count
from ..scheduler.engine import Task
from ..scheduler.task_note import TaskNote
from ..scheduler.threads import this_thread
from .storage import HOST, Storage

Accesses = dict[Any, int]
Notes = tuple[Any, ...]  # a BlobNote and its mode, then the next: one object a task
Seconds = float
Role = Literal["send", "receive", "collective"]


class Effort(NamedTuple):
    """The least that a task must do."""

    nbytes: int  # read from memory, and written to it
    flops: int = 0  # only of matrix products, convolutions and attention
    precision: str = ""  # of those: a dtype's name, or "tf32"


class Card(NamedTuple):
    """The most that a GPU can do in a second."""

    name: str
    bandwidth: float
    flops: dict[str, float]  # by precision; empty for an architecture that we do not know


class Message(NamedTuple):
    role: Role
    key: str  # the same on all ranks that take part in it, and on no other message of the job


@cython.no_gc
@cython.cclass
class BlobNote:
    """What a trace knows of a Blob. Times are 0 until they have happened."""

    serial: Any
    name: Any
    geometry: Any
    queue: Any
    nbytes: Any
    seen_with_memory: float
    freed: float
    is_pinned: bool  # host memory that belongs to a stream device
    is_replica: bool
    evicted: bool


class OpenTrace:
    """Takes the notes of `limit` tasks; later ones are only counted."""

    def __init__(self, limit: int, span: Any) -> None:
        self.notes: list[TaskNote] = []
        self.room: int = limit
        self.dropped: int = 0
        self.span: Any = span

    def admits(self, count: Count) -> bool:
        lock()
        has_room: bool = self.room >= count and not self.dropped
        if has_room:
            self.room -= count
        else:
            self.dropped += count
        unlock()
        return has_room


open_traces: list[OpenTrace] = []


def begin(task: Task) -> int:
    """Just before `task` is submitted."""
    trace: OpenTrace
    note: TaskNote | None = None
    count = 1 if task.graph is None else task.graph.op_count
    for trace in open_traces.copy():  # another thread may close one
        if not trace.admits(count):
            continue
        if note is None:
            note = TaskNote.__new__(TaskNote)
            note.task, note.name, note.origin, note.parts = task, task.name, task.origin, task.parts
            note.layer, note.queue, note.role = task.layer, task.queue, task.role
            note.effort = effort_of(task.fn)
            if task.graph is not None:
                note.inner = task.graph.timed_ops(), engine.reserve_ids(count)
            note.submitted = perf_counter()
            note.accesses = notes_of(task.accesses, note.submitted)
            if task.after is not None and not task.recorded:
                note.after = tuple([earlier.id for earlier in task.after])
            task.note = note
        note.span = note.span or trace.span
        trace.notes.append(note)
    return 0


def effort_of(fn: Any) -> Any:
    """For the function of an op, one that gives its Effort. The analysis calls that."""
    counter = getattr(type(fn), "_effort_counter", None)
    return None if counter is None else counter(fn)


def note_message(role: Any, key: Any) -> None:
    """Inside a task that talks to other ranks, so that their traces can be joined."""
    task: Task = this_thread().task
    if task.note is not None:
        task.note.message = Message(role, repr(key))


def notes_of(accesses: Accesses, now: Seconds) -> Notes:
    storage: Storage
    note: BlobNote
    notes: list[Any] = []
    for storage, mode in accesses.items():
        if storage.note is None:
            note = BlobNote.__new__(BlobNote)
            note.serial, note.geometry, note.queue = storage.serial, storage.geometry, storage.queue
            # Only a recording uses a dropped Blob, and it keeps that in its arena.
            note.nbytes = 0 if storage.orphaned or storage.directory else storage.nbytes
            note.is_pinned = storage.space is HOST and storage.pool is not None
            note.is_replica = storage.is_replica
            lock()
            if storage.note is None:
                storage.note = note
            unlock()
        note = storage.note
        if note.name is not (name := storage.get_name()):
            with cython.critical_section(note):
                note.name = name
        if storage.block is not None and not note.seen_with_memory:
            note.seen_with_memory = now
        notes.append(note)
        notes.append(mode)
    return tuple(notes)

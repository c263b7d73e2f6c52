"""Starts the record of each task while a trace is on."""

from __future__ import annotations

from time import perf_counter
from typing import Any

import cython

from ..scheduler import engine
from ..scheduler.record import Record
from ..scheduler.task import Task
from .storage import Storage

Accesses = dict[Any, int]
Notes = tuple[Any, ...]  # a BlobNote and its mode, then the next: one object a task
Seconds = float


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


class Sink:
    """Takes records until `limit` tasks; later ones are only counted."""

    def __init__(self, limit: int, span: Any) -> None:
        self.records: list[Record] = []
        self.room: int = limit
        self.dropped: int = 0
        self.span: Any = span


sinks: list[Sink] = []


def begin(task: Task, graph: Any) -> int:
    """Just before `task` is submitted. `graph` is the CUDA graph that it launches, if any."""
    sink: Sink
    record: Record | None = None
    count = 1 if graph is None else graph.step_count
    for sink in sinks:
        if sink.room < count or sink.dropped:
            sink.dropped += count
            continue
        if record is None:
            record = Record.__new__(Record)
            record.task, record.name, record.origin = task, task.name, task.origin
            record.layer, record.queue, record.role = task.layer, task.queue, task.role
            if graph is not None:
                record.inner = graph.timed_steps(), engine.reserve_ids(count)
            record.submitted = perf_counter()
            record.accesses = notes_of(task.accesses, record.submitted)
            task.record = record
        record.span = record.span or sink.span
        sink.room -= count
        sink.records.append(record)
    return 0


def notes_of(accesses: Accesses, now: Seconds) -> Notes:
    storage: Storage
    note: BlobNote
    notes: list[Any] = []
    for storage, mode in accesses.items():
        if storage.note is None:
            note = storage.note = BlobNote.__new__(BlobNote)
            note.serial, note.geometry, note.queue = storage.serial, storage.geometry, storage.queue
            # Only a recording uses a dropped Blob, and it keeps that in its arena.
            note.nbytes = 0 if storage.orphaned else storage.nbytes
        note = storage.note
        note.name = storage.name
        if storage.block is not None and not note.seen_with_memory:
            note.seen_with_memory = now
        notes.append(note)
        notes.append(mode)
    return tuple(notes)

"""Takes snapshots, and writes them while the program goes on.

    Tensors ──copies──▶ snapshot ──▶ write ──▶ write ──▶ …       in the order of the saves
                 └──▶ the next optimizer step

All of it runs on a device of its own, so a slow disk takes no worker and no room from training.
"""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...devices.context import Context, DeviceLane, open_context
from ...devices.device import Device
from ...devices.storage import HOST
from ...ops.core import movement
from ...ops.core.tensor import Tensor
from ...scheduler import lifecycle, waiting
from ...scheduler.failures import KEPT_FAILURES
from ...scheduler.task import Task
from ...scheduler.workers import Activity, work
from . import file
from .weights import place_of

# A save waits only if both are passed. Two are one being written and one that is next.
MAX_SNAPSHOTS = 2
MAX_SNAPSHOT_BYTES = 512 << 20
_BYTES_PER_COPY = 2048  # its task and its Blob, which are most of a tiny snapshot
_NO_LIMIT = 2**60  # for the device, whose own limits would count tasks and not whole snapshots

Metadata = dict[str, str]


class _Save(NamedTuple):
    path: Path
    task: Task
    nbytes: int


class _Disk(Device):
    """Like a CPU, but its long tasks leave the process's BLAS threads as they are."""

    def __init__(self) -> None:
        super().__init__("checkpoints", 0, _NO_LIMIT, _NO_LIMIT, False)
        self._space = HOST
        # Writes take turns, so the second worker is always free to copy.
        self._lanes = [DeviceLane(f"worker {index}", np, HOST) for index in range(2)]
        unwatched = Activity(lambda: None, lambda: None)
        for lane in self._lanes:
            arguments = (self._queue, lane, open_context, unwatched)
            lifecycle.start_thread(self._queue, f"checkpoints {lane.name}", work, *arguments)


class _Writer:
    def __init__(self) -> None:
        self.device = _Disk()
        self.turn = self.device.blob((), "uint8", name="disk")
        self.pending: list[_Save] = []
        self.failed: dict[Path, Task] = {}  # the last save to each path, until somebody has seen it

    def has_room(self, nbytes: int) -> bool:
        while self.pending and self.pending[0].task.completed:
            path, task, _ = self.pending.pop(0)
            self.failed[path] = task
        unseen = [(path, task) for path, task in self.failed.items() if _failed_unseen(task)]
        self.failed = dict(unseen[-KEPT_FAILURES:])
        held = sum(save.nbytes for save in self.pending)
        return len(self.pending) < MAX_SNAPSHOTS or held + nbytes <= MAX_SNAPSHOT_BYTES

    def submit(
        self, path: Path, tensors: dict[str, Tensor], metadata: Metadata, nbytes: int
    ) -> Task:
        copies: dict[Any, Tensor] = {}
        for tensor in tensors.values():
            if place_of(tensor) not in copies:
                copies[place_of(tensor)] = movement.moved(tensor, self.device)
        snapshot = {key: copies[place_of(tensor)] for key, tensor in tensors.items()}

        def save(ctx: Context) -> None:
            file.replace(path, metadata, {key: ctx.read(copy) for key, copy in snapshot.items()})

        name = f"save {path.name}"
        task = self.device.exec(save, copies.values(), overwrites=[self.turn], name=name)
        self.pending.append(_Save(path, task, nbytes))
        return task

    def last_save(self, path: Path) -> Task | None:
        newest = (save.task for save in reversed(self.pending) if save.path == path)
        return next(newest, self.failed.get(path))


_lock = threading.Lock()
_writer: _Writer | None = None


def submit(path: Path, tensors: dict[str, Tensor], metadata: Metadata) -> Task:
    """Write what `tensors` hold at this place in the order. It is skipped if one is marked."""
    global _writer
    nbytes = sum(tensor._layout.nbytes + _BYTES_PER_COPY for tensor in tensors.values())
    nbytes += sum(map(len, metadata.values()))
    while True:
        with _lock:
            _writer = _writer or _Writer()
            if _writer.has_room(nbytes):
                return _writer.submit(path, tensors, metadata, nbytes)
            oldest = _writer.pending[0].task
        waiting.wait_for_all([oldest], None)


def wait_for(path: Path) -> None:
    """Wait for the saves to `path`. An older file must not pass for the last one unnoticed."""
    with _lock:
        task = None if _writer is None else _writer.last_save(path)
    if task is not None:
        waiting.wait_for_all([task], None)
        if _failed_unseen(task):
            task.wait()


def _failed_unseen(task: Task) -> bool:
    return task.failure is not None and not task.failure.seen


def _forget() -> None:
    global _lock, _writer
    _lock, _writer = threading.Lock(), None


os.register_at_fork(after_in_child=_forget)

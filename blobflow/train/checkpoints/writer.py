"""Takes snapshots, and writes them one at a time.

    Tensors ──copies──▶ snapshot ──▶ write ──▶ an empty task on each of the model's devices
                 └──▶ the next optimizer step

The copies and the write run on a device of their own, so a slow disk takes no worker and no room
from training. The empty tasks make `sync` and `close` wait for the write, and raise its failure.
"""

from __future__ import annotations

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np

from ...devices.context import Context, DeviceLane
from ...devices.device import Device
from ...devices.storage import HOST
from ...scheduler import lifecycle, waiting
from ...scheduler.engine import Activity, Task, work
from ...tensors import raw
from ...tensors.tensor import Tensor
from . import file
from .weights import place_of

_NO_LIMIT = 2**60  # the limit is one snapshot

Metadata = dict[str, str]


class _Disk(Device):
    """Like a CPU, but its long tasks leave the process's BLAS threads as they are."""

    def __init__(self) -> None:
        super().__init__("checkpoints", 0, _NO_LIMIT, _NO_LIMIT, False)
        self._space = HOST
        self._lanes = [DeviceLane(f"worker {index}", np, HOST) for index in range(2)]
        unwatched = Activity(lambda: None, lambda: None)
        for lane in self._lanes:
            arguments = (self._queue, lane, unwatched)
            lifecycle.start_thread(self._queue, f"checkpoints {lane.name}", work, *arguments)


class _Writer:
    def __init__(self) -> None:
        self.device = _Disk()
        self.last: Task | None = None
        self.last_path: Path | None = None

    def submit(
        self, path: Path, tensors: dict[str, Tensor], metadata: Metadata, watchers: list[Device]
    ) -> Task:
        copies: dict[Any, Tensor] = {}
        for tensor in tensors.values():
            if place_of(tensor) not in copies:
                copies[place_of(tensor)] = raw.moved(tensor, self.device)
        snapshot = {key: copies[place_of(tensor)] for key, tensor in tensors.items()}
        written = self.device.blob((), "bool", name=path.name)

        def save(ctx: Context) -> None:
            file.replace(path, metadata, {key: ctx.read(copy) for key, copy in snapshot.items()})

        task = self.device.exec(save, copies.values(), [written], name=f"save {path.name}")
        self.last, self.last_path = task, path
        for device in watchers:
            device.exec(lambda ctx: None, [written], name=f"saved {path.name}")
        return task


_lock = threading.Lock()
_writer: _Writer | None = None


def write(
    path: Path, tensors: dict[str, Tensor], metadata: Metadata, devices: list[Device], wait: bool
) -> Task:
    """Write what `tensors` hold at this place in the order. It is skipped if one is marked.

    The failure of the save before is raised last, so that it does not cost this one too.
    """
    global _writer
    # If the user has seen a mark's failure, no `sync` would tell that it has skipped this save.
    wait = wait or any(tensor.blob.storage.failure is not None for tensor in tensors.values())
    while True:
        with _lock:
            _writer = _writer or _Writer()
            before = _writer.last
            if before is None or before.completed:
                task = _writer.submit(path, tensors, metadata, [] if wait else devices)
                break
        waiting.wait_for_all([before], None)
    if wait:
        waiting.wait_for_all([task], None)
    try:
        if before is not None and _failed_unseen(before):
            before.wait()
    finally:
        if wait:
            task.wait()
    return task


def wait_for(path: Path) -> None:
    """Wait for a save to `path`, or into it. An older file must not pass for the last one."""
    with _lock:
        target = None if _writer is None else _writer.last_path
        task = _writer.last if _writer and target and path in (target, target.parent) else None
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

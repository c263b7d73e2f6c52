"""Checks the Blobs and Tasks that `exec` is given, and enters them in its task."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

from ..scheduler import waiting
from ..scheduler.boxes import Box
from ..scheduler.constants import READ, Mode
from ..scheduler.engine import Task, declare
from .blob import Blob
from .slices import BlobSlice
from .storage import Region, Storage
from .write_watchers import announce_write


def declare_all(task: Task, role: str, targets: Any, mode: Mode) -> int:
    region: Region
    items: list[Any] = targets if type(targets) is list else listed(role, targets, "Blobs")
    for target in items:
        found = target if isinstance(target, Blob) else getattr(target, "_blob", None)
        if not isinstance(found, Blob):
            raise TypeError(f"{role} must hold Blobs or Tensors, not {type(target).__name__}")
        if target is found:
            declare_blob(task, found, None, mode)
        else:
            region = target if isinstance(target, BlobSlice) else target._region
            declare_blob(task, found, region.box(), mode)
    return 0


def declare_blob(task: Task, blob: Blob, box: Box | None, mode: Mode) -> int:
    storage: Storage = blob.storage
    if storage.queue is not task.queue:
        storage.queue.check_usable()
    if (storage.before_write is not None or storage.aliases is not None) and mode != READ:
        announce_write(storage)
    return declare(task, storage, box, mode, blob.lease)


def follow_all(task: Task, after: Any) -> int:
    earlier: Task
    tasks = listed("after", after, "Tasks")
    for each in tasks:
        if not isinstance(each, Task):
            raise TypeError(f"after must hold Tasks, not {type(each).__name__}")
        earlier = each
        if earlier.queue.inherited and not earlier.completed:
            earlier.queue.check_usable()
        if not earlier.id:
            waiting.release_held()
    task.after = tasks or None
    return 0


def listed(role: str, items: Any, kind: str) -> list[Any]:
    if type(items) is not tuple and (
        not isinstance(items, Iterable) or hasattr(items, "dtype") or isinstance(items, Task)
    ):
        raise TypeError(f"{role} must be a list of {kind}, not one {type(items).__name__}")
    return list(items)


def name_of(fn: Any) -> Any:
    while type(fn) is partial:
        fn = fn.func
    name = getattr(fn, "__name__", None)
    return name if isinstance(name, str) else type(fn).__name__

"""Submits work that an op has put off, at the last moment that keeps the serial result."""

from __future__ import annotations

from typing import cast

from ..scheduler.threads import this_thread
from .storage import Storage


def submit_put_off_readers(storage: Storage) -> None:
    """Work that was put off must read what the Blob held when it was asked for."""
    references, storage.before_write = storage.before_write, None
    if storage.aliases is not None:
        for alias in cast("list[Storage]", storage.overlapping()):
            references, alias.before_write = (references or []) + (alias.before_write or []), None
    for reference in references or ():
        if (work := reference()) is not None:
            work.submit()


def submit_put_off_readers_of(storages: list[Storage]) -> None:
    storage: Storage
    for storage in storages:
        if storage.before_write is not None or storage.aliases is not None:
            submit_put_off_readers(storage)


def submit_all_put_off() -> None:
    for reference in this_thread().put_off.copy():
        work = reference()
        if work is not None and work.device._queue.fatal is None and not work.device.closed:
            work.submit()

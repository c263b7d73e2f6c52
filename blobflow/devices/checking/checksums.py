"""Finds Blobs that change outside the tasks that declare them, as through an array that was kept.

A checked task takes a checksum of each box that it declared when it ends. That is verified by the
next task there, by a host read and by `sync`. While an array over the Blob is known to be kept,
it is also verified before and after every checked task, which tells who changed it.
"""

from __future__ import annotations

import contextlib
import os
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...scheduler.accesses import boxes_of
from ...scheduler.box_tree import new_tree
from ...scheduler.boxes import Box, whole_box
from ...scheduler.constants import OVERWRITE, READ
from ...scheduler.engine import Queue, mark_in, set_mark
from ...scheduler.errors import AccessError
from ...scheduler.failures import Failure
from ...scheduler.origins import Origin, provenance
from ..storage import Storage

# Each kept array costs two checksums a task. Past this many, the oldest are no longer followed.
FOLLOWED_ARRAYS = 16


class User(NamedTuple):
    """What a message needs of a task. The Task itself would keep its result alive."""

    name: str
    id: int
    origin: Origin
    parts: Any
    queue: Queue

    def __str__(self) -> str:
        return f"task {self.name!r} (#{self.id}, {provenance(self)})"


@dataclass(eq=False)
class Checksum:
    value: int
    box: Box
    user: User
    era: int


class Watch:
    """Unchecked writers leave no checksum. Each shows in the version, and ends an era."""

    def __init__(self, storage: Storage, temporary: bool) -> None:
        self.storage = storage
        self.version = storage.version  # as of the last checked submission
        self.temporary = temporary  # in a replay's arena
        self.era = 0
        self.checksums = new_tree(whole_box(storage.geometry[0]))  # none where a writer runs
        self._reporting = threading.RLock()  # readers run together, and each sees a change

    def checksums_in(self, box: Box | None) -> list[Checksum]:
        found: list[Checksum] = []
        self.checksums.find(box, found)
        return found

    @property
    def dropped(self) -> bool:
        """Whether its memory may serve another Blob whenever no task is about to use it."""
        return self.temporary or self.storage.orphaned

    def holds(self, checksum: Checksum) -> bool:
        """Whether the content must still be as `checksum` says."""
        storage = self.storage
        current = (
            checksum in self.checksums.users
            and checksum.era == self.era
            and self.version == storage.version
        )
        return current and not storage.shared and storage.queue.fatal is None

    def verify(self, finishing: User | None = None, box: Box | None = None) -> Failure | None:
        """For one who has not declared the Blob, so that it may be written or dropped meanwhile."""
        failure = None
        for checksum in self.checksums_in(box):
            if not self.dropped and self.holds(checksum):
                is_intact = _checksum(self.storage, checksum.box) == checksum.value
                if not (is_intact or self.dropped):
                    failure = self.report(checksum, finishing) or failure
        return failure

    def report(self, checksum: Checksum, finishing: User | None = None) -> Failure | None:
        """Mark the Blob and log a failure. Returns it if it is the fault of `finishing`."""
        with self._reporting:
            if not self.holds(checksum):
                return None
            failure = self._mark(checksum, finishing)
            # One change is one failure. A reader that no longer finds these finds the mark.
            for other in self.checksums_in(checksum.box):
                self.checksums.remove(other)
        return failure

    def _mark(self, checksum: Checksum, finishing: User | None) -> Failure | None:
        storage, box = self.storage, checksum.box
        keepers = list(dict.fromkeys(kept.user for kept in _kept.copy() if kept.watch is self))
        suspects = list(_running) if keepers else []
        culprit = " or ".join(map(str, suspects)) or "a task that did not declare it"
        means = "an array kept from " + (" or ".join(map(str, keepers)) or "an earlier task")
        cause = AccessError(
            f"{storage.label(box)} was changed through {means}, by {culprit} or by the host. "
            "An array is valid only until its task's function returns"
        )
        caught = suspects == [finishing]
        subject: Any = finishing if caught else checksum.user
        what = "failed" if caught else "was the last to use a Blob that changed afterwards"
        failure = Failure(subject, f"{what}: {cause}", cause)
        set_mark(storage, box, mark_in(storage, box) or failure)
        for queue in (storage.queue, subject.queue):
            queue.log.add(failure)
        return failure if caught else None


@dataclass(eq=False)
class _Kept:
    alive: Callable[[], object]
    user: User
    watch: Watch  # of the Blob that has the array's memory now


class Use:
    """One checked task's access to one Blob. Made in the order of submission."""

    def __init__(self, storage: Storage, mode: int, temporary: bool, keeps_values: bool) -> None:
        forget_dropped(storage.nbytes)
        watch = _watches.get(storage) or _watches.setdefault(storage, Watch(storage, temporary))
        watch.era += watch.version != storage.version
        watch.version = storage.version + (mode != READ and not keeps_values)
        self.storage, self.mode, self.watch, self.era = storage, mode, watch, watch.era
        self.boxes = {box or watch.checksums.whole: own for box, own in boxes_of(mode)}
        self.written = [box for box, own in self.boxes.items() if own != READ]
        self.found: dict[Box, int] = {}  # of what it only reads

    def overwritten(self) -> list[Box]:
        """The boxes of whose old content the task needs nothing."""
        needed = [box for box, mode in self.boxes.items() if mode != OVERWRITE]
        own = (box for box, mode in self.boxes.items() if mode == OVERWRITE)
        return [box for box in own if not any(map(box.overlaps, needed))]

    def verify(self) -> None:
        watch, storage = self.watch, self.storage
        for box, mode in self.boxes.items():
            if mode == READ:
                self.found[box] = _checksum(storage, box, self.written)
            # Between two replays, the memory of a temporary has served others.
            if mode == OVERWRITE and watch.dropped:
                continue
            for checksum in watch.checksums_in(box):
                is_known = checksum.box == box and mode == READ and not self.written
                now = self.found[box] if is_known else _checksum(storage, checksum.box)
                if now != checksum.value:
                    watch.report(checksum)

    def begin(self) -> None:
        for box in self.written:
            for checksum in self.watch.checksums_in(box):
                self.watch.checksums.remove(checksum)

    def finish(self, user: User) -> Box | None:
        """Take the checksums. Returns a box that has changed though it was declared as read."""
        watch, changed = self.watch, None
        for box, mode in self.boxes.items():
            value = _checksum(self.storage, box)
            for old in watch.checksums_in(box):
                if box.contains(old.box):
                    watch.checksums.remove(old)
            if box.overlaps(box):  # unless it is empty
                watch.checksums.add(box, Checksum(value, box, user, self.era))
            if mode == READ:
                value = _checksum(self.storage, box, self.written) if self.written else value
                changed = changed if value == self.found[box] else box
        for kept in _kept.copy():
            if kept.watch.storage.block is self.storage.block:
                kept.watch = watch
        return changed


_watches: dict[Storage, Watch] = {}
_kept: list[_Kept] = []  # not a deque, which no thread may copy while another changes it
_running: dict[User, None] = {}
_credit = 0


@contextlib.contextmanager
def running(user: User) -> Iterator[None]:
    try:
        _running[user] = None
        yield
    finally:
        _running.pop(user, None)


def note_kept(user: User, arrays: list[tuple[Storage, Callable[[], object]]]) -> None:
    for storage, alive in arrays:
        if (watch := _watches.get(storage)) is not None:
            _kept.append(_Kept(alive, user, watch))
            del _kept[:-FOLLOWED_ARRAYS]


def verify_kept(finishing: User | None = None) -> Failure | None:
    """Verify the Blobs under kept arrays. Returns a failure that is the fault of `finishing`."""
    followed = _kept.copy()
    dropped = [kept for kept in followed if kept.alive() is None]
    failures = [watch.verify(finishing) for watch in dict.fromkeys(k.watch for k in followed)]
    for kept in dropped:
        with contextlib.suppress(ValueError):  # another thread was quicker
            _kept.remove(kept)
    return next(filter(None, failures), None)


def verify_blob(storage: Storage, box: Box | None) -> None:
    if (watch := _watches.get(storage)) is not None:
        watch.verify(box=box)


def verify_device(queue: Queue) -> None:
    """Verify the Blobs that belong to a device, or that it was the last to use."""
    verify_kept()
    for watch in list(_watches.values()):
        if queue in (watch.storage.queue, *(x.user.queue for x in watch.checksums_in(None))):
            watch.verify()
    forget_dropped(None)


def bytes_of(storage: Storage, box: Box) -> Any:
    """A view, with a last dimension for the bytes of each element."""
    shape, dtype = storage.geometry[:2]
    raw = storage.array().reshape(-1).view(np.uint8)
    return raw.reshape(-1, dtype.itemsize) if box.is_whole else raw.reshape(*shape, -1)[box.slices]


def on_host(array: Any) -> Any:
    """A GPU array is copied on the current stream, and so after what this thread did to it."""
    return array if isinstance(array, np.ndarray) else array.get()


def _checksum(storage: Storage, box: Box, without: Sequence[Box] = ()) -> int:
    content: Any = np.ascontiguousarray(on_host(bytes_of(storage, box)))
    for hole in filter(box.overlaps, without):
        content = content.reshape(*(stop - start for start, stop in box.ranges), -1).copy()
        pairs = zip(hole.ranges, box.ranges, strict=True)
        content[tuple(slice(max(a - low, 0), b - low) for (a, b), (low, _) in pairs)] = 0
    return zlib.crc32(content)


def forget_dropped(nbytes: int | None) -> None:
    """A watch keeps memory alive. The search is paid for by checks of `nbytes`, if given."""
    global _credit
    _credit += len(_watches) if nbytes is None else 16 + nbytes // 1024
    if _credit >= len(_watches):
        _credit = 0
        for storage, watch in list(_watches.items()):
            if watch.dropped and storage.is_idle():
                _watches.pop(storage, None)


def _forget_inherited() -> None:
    for state in (_watches, _kept, _running):
        state.clear()


os.register_at_fork(after_in_child=_forget_inherited)

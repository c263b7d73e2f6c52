"""Which replicas of one managed Blob are up to date where, as of the last task submitted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...scheduler.box_tree import BoxTree, new_tree
from ...scheduler.boxes import Box, whole_box
from ...scheduler.engine import Task
from .. import transfers
from ..blob import Blob
from ..storage import Storage
from .replica import EVICT, FETCH, PIN, WRITE_BACK, Replica, shape_of, submit_move

if TYPE_CHECKING:
    from ..device import Device

MOST_PIECES = 8  # to move one by one. Rather than more, the box around them moves


class Directory:
    """Each element is either up to date at home, or `newer` names a replica in which it is.

    It ends with the Blob's lease, and the replicas with it.
    """

    def __init__(self, original: Storage, maker: Device, content: Blob | None) -> None:
        self.original, self.maker = original, maker
        self.whole = whole_box(original.geometry[0])
        self.replicas = new_tree(self.whole)  # those on stream devices
        self.newer = new_tree(self.whole)
        self._blank = new_tree(self.whole)  # never written, so a new replica has it already
        self._home: Replica | None = None
        if content is None:
            self._blank.add(self.whole, None)
        else:
            self._home = self._as_home(content)

    def home(self, device: Device) -> Replica:
        """From the first time that a stream device needs it, it lies in pinned memory."""
        owner = device if self.maker._launcher is None else self.maker
        shape, dtype = self.original.geometry[:2]
        old = self._home
        if old is None and owner._launcher is None:
            self._home = self._as_home(self.maker._new_blob(shape, dtype))
        elif old is None:
            zeros = np.broadcast_to(np.zeros((), dtype), shape)
            self._home = self._as_home(transfers.snapshot(owner, zeros, dtype))
        elif owner._launcher is not None and old.storage.pool is None:
            pinned = self._as_home(owner._stage(shape, dtype))
            submit_move(PIN, old, pinned, self.whole)
            self._home = pinned
        assert self._home is not None
        return self._home

    def replica_for(self, device: Device, box: Box, exactly: bool) -> Replica | None:
        """The smallest on `device` that contains `box`."""
        fitting = [
            replica
            for replica in _users(self.replicas, box)
            if replica.device is device
            and (replica.box == box if exactly else replica.box.contains(box))
        ]
        return min(fitting, key=lambda replica: replica.storage.nbytes, default=None)

    def new_blob(self, device: Device, box: Box) -> Blob:
        name = self.original.name or "managed"
        name = name if box.is_whole else f"{name}{box}"
        return device._new_blob(shape_of(box), self.original.geometry[1], name)

    def add(self, replica: Replica) -> None:
        self.replicas.add(replica.box, replica)
        if not self._blank.covers(replica.box):
            replica.stale.add(replica.box, None)

    def fetch(self, replica: Replica, box: Box, after: Sequence[Task]) -> int:
        """Bring `box` up to date in `replica`. Returns the bytes that it moves."""
        pieces = [piece for piece, _ in _pieces(replica.stale, box)]
        pieces = [box] if len(pieces) > MOST_PIECES else pieces
        for piece in pieces:
            self.write_back(piece)
            submit_move(FETCH, self.home(replica.device), replica, piece, after)
            replica.stale.cut(piece)
        return sum(map(self.bytes_in, pieces))

    def write_back(self, box: Box, leaving: Replica | None = None) -> None:
        """Bring `box` up to date at home; or only what is newer in a replica that is `leaving`."""
        pieces = [each for each in _pieces(self.newer, box) if leaving in (None, each[1])]
        if len(pieces) > MOST_PIECES:
            replica = pieces[0][1]
            if replica.box.contains(box) and not _users(replica.stale, box):
                pieces = [(box, replica)]
        for piece, replica in pieces:
            name = WRITE_BACK if leaving is None else EVICT
            submit_move(name, replica, self.home(replica.device), piece)
            self.newer.cut(piece)
            replica.device._residents.written_back += self.bytes_in(piece)

    def evict(self, replica: Replica) -> None:
        # One that got no memory was never written: its writers have failed, and marked the Blob.
        was_written = replica.storage.block is not None or not replica.storage.is_idle()
        # The Blob ends with its maker, which could not give it a home any more.
        if was_written and not self.maker.closed and self.maker._queue.fatal is None:
            self.write_back(replica.box, replica)
        if replica.storage.note is not None:
            replica.storage.note.evicted = True
        self._drop(replica)

    def evict_failed(self, device: Device, box: Box) -> None:
        """A fetch that has failed, as for lack of memory, is tried again for a later task."""
        for replica in _users(self.replicas, box):
            if replica.device is device and replica.storage.failure is not None:
                self.evict(replica)

    def note_write(self, box: Box, writer: Replica) -> None:
        """A task that writes `box` there has been submitted."""
        self._blank.cut(box)
        self.newer.cut(box)
        if writer is not self._home:
            self.newer.add(box, writer)
        for replica in _users(self.replicas, box):
            if replica is not writer:
                replica.stale.cut(box)
                replica.stale.add(box, None)
                if replica.stale.covers(replica.box):
                    self._drop(replica)

    def bytes_in(self, box: Box) -> int:
        return math.prod(shape_of(box)) * int(self.original.geometry[1].itemsize)

    def _drop(self, replica: Replica) -> None:
        self.newer.remove(replica)
        self.replicas.remove(replica)
        replica.device._residents.remove(replica.storage.serial)

    def _as_home(self, blob: Blob) -> Replica:
        blob.name, blob.storage.is_snapshot = f"{self.original.name or 'managed'} at home", False
        return Replica(self.original, blob, self.whole)


def _users(tree: BoxTree, box: Box) -> list[Replica]:
    found: list[Replica] = []
    tree.find(box, found)
    return found


def _pieces(tree: BoxTree, box: Box) -> list[tuple[Box, Replica]]:
    pieces: list[Box] = []
    users: list[Replica] = []
    tree.clip(box, pieces, users)
    return list(zip(pieces, users, strict=True))

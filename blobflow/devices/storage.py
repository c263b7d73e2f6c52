"""The state behind a Blob, and windows onto it. Neither keeps the Blob's memory reserved."""

from __future__ import annotations

from typing import Any

import cython
import numpy as np

from ..scheduler.bookkeeping import lock, next_serial, unlock
from ..scheduler.boxes import Box, covering
from ..scheduler.engine import Queue, Resource, Task
from ..scheduler.ownership import disown
from ..scheduler.race_hook import observers
from .arguments import Name, Shape
from .memory import Block, Geometry, Pool, host_array, new_block

HOST = "host"  # the address space that all CPU devices share
MANAGED = "managed"  # that of a managed Blob itself, which has no memory

_zeros, _empty = np.zeros, np.empty


class Storage(Resource):
    """Pending tasks hold this, and users hold the Blob, so each side can let go on its own."""

    geometry: Geometry
    nbytes: int
    queue: Queue
    space: Any
    pool: Pool | None  # None: host memory from NumPy, which frees it with this object
    block: Block | None  # None until first used
    zeroing_task: Task | None  # it zeroed the block, and no hazard puts all others behind it
    written: bool  # a writer has had its turn on a stream of the Blob's own device
    shared: bool  # another library holds its memory too, and may change it unseen
    divided: bool  # tasks declare it only to keep it, and each uses a part
    is_weight: bool  # a recording uses it where it lies, and never takes a copy of it
    is_snapshot: bool  # host data on its way to a Blob, which nobody else can reach
    is_replica: bool  # it holds bytes of a managed Blob
    serial: int  # in the order of creation
    note: Any  # once a trace has seen it
    directory: Any  # of a managed Blob: where its bytes lie
    orphaned: bool  # its Blob is gone
    before_write: list[Any] | None  # see write_watchers.py

    def get_name(self) -> Name:
        """The program may rename a Blob while a worker asks."""
        with cython.critical_section(self):
            name = self.name
        return name

    def set_name(self, name: Name) -> None:
        with cython.critical_section(self):
            self.name = name

    def label(self, box: Box | None = None) -> str:
        shape, dtype = self.geometry[:2]
        name = "" if (given := self.get_name()) is None else f" {given!r}"
        part = "" if box is None or box.is_whole else f"{box} of "
        return f"{part}Blob{name} ({dtype}{list(shape)} on {self.queue.name})"

    def array(self) -> Any:
        """The whole memory, with no check of declarations or address space."""
        if self.space is MANAGED:
            raise ValueError(f"{self.label()} is managed, and has no fixed place. Use a copy")
        if self.pool is None:
            self.ensure_host_block(True)
        assert self.block is not None
        return self.block.array(self.geometry, True)

    def is_blank(self) -> bool:
        """Whether it reads as zeros, though its memory may be missing or not yet cleared."""
        return self.block is None if self.space is HOST else not self.written

    def ensure_host_block(self, zeroed: bool) -> int:
        if self.block is None:
            raw = (_zeros if zeroed else _empty)(self.geometry[0], self.geometry[1])
            for observer in observers:
                observer.allocated(raw)
            block: Block = new_block(raw, self.nbytes, host_array)
            lock()
            if self.block is None:  # two readers may get here
                self.block = block
            unlock()
        return 0


class Region:
    """A strided part of a Blob, which a task that declared it can pass to its context."""

    storage: Storage
    geometry: Geometry
    key: Any  # None, or an object that always stands for this geometry
    _box: Box | None

    def box(self) -> Box:
        """Of the Blob's elements, around its own."""
        if self._box is None:
            whole = self.storage.geometry
            box: Box = covering(whole[0], whole[1].itemsize, self.geometry)
            lock()
            if self._box is None:
                self._box = box
            unlock()
        return self._box


def new_region(storage: Storage, geometry: Geometry, key: Any = None) -> Region:
    region: Region = Region.__new__(Region)
    region.storage = storage
    region.geometry = geometry
    region.key = key
    return region


def new_storage(
    shape: Shape, dtype: Any, name: Any, queue: Queue, space: Any, pool: Pool | None
) -> Storage:
    storage: Storage = Storage.__new__(Storage)
    nbytes = dtype.itemsize
    for size in shape:
        nbytes *= size
    if nbytes >= 2**60:
        raise ValueError(f"a Blob of shape {shape} and dtype {dtype} is too large for any device")
    storage.nbytes = nbytes
    storage.set_weight(nbytes)
    storage.name = name
    storage.serial = next_serial()
    storage.geometry = (shape, dtype, 0, None)
    storage.queue = queue
    storage.space = space
    storage.pool = pool
    disown(storage)
    return storage

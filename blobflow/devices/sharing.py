"""Blobs whose memory another library also holds."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from ..scheduler import waiting
from .bfloat import load_bfloat16
from .blob import Blob, new_blob
from .device import Device
from .memory import Block, Geometry, address_of, host_array
from .overlaps import shared_memory
from .storage import new_storage
from .write_watchers import announce_write

# Kernels take a Blob to start on this many bytes.
ALIGNMENT = 16


def hand_out(blob: Blob, geometry: Geometry) -> Any:
    """An array over the Blob's memory, once no task uses it. That memory is never reused."""
    storage = blob.storage
    blob.wait()
    announce_write(storage)
    if storage.block is None:
        blob.device.exec(lambda ctx: ctx.read(blob), [blob], name="allocate")
    for used in (storage, *storage.overlapping()):
        for task in used.pending_tasks():
            waiting.wait_until_done(task, None)
    blob.wait()
    assert storage.block is not None
    if not storage.shared and storage.nbytes:
        start = address_of(storage.array())
        shared_memory.add(blob, start, start + storage.nbytes)
    storage.shared = storage.written = True
    if storage.block.pool is not None:
        storage.block.pool.give_away(storage.block)
    return storage.block.make_array(storage.block.memory, geometry, True)


def take_in(device: Device, exporter: Any) -> tuple[Blob, Any, int]:
    """A Blob that spans a DLPack array; the array; and the elements before its first one.

    If the exporter is `narrow`, it has passed bfloat16 as uint16.
    """
    device._check_may_submit()
    if device._launcher is None:
        array = np.from_dlpack(exporter)
        if not (array.flags.writeable and array.flags.aligned):
            for other in shared_memory.storages_in(*byte_bounds(array)):
                for writer in other.last_writes(None)[0]:
                    waiting.wait_until_completed(writer)
            array = array.copy()
        address, arrival = array.ctypes.data, None
    else:
        driver: Any = device._launcher.driver
        array, arrival = driver.take_in(exporter)
        address = array.data.ptr
    reaches = [step * (size - 1) for size, step in zip(array.shape, array.strides, strict=True)]
    start = address + sum(reach for reach in reaches if reach < 0)
    stop = address + sum(reach for reach in reaches if reach > 0) + array.itemsize
    dtype = load_bfloat16() if exporter.narrow else array.dtype
    if array.size == 0:
        return device.blob(0, dtype), array, 0
    base = start if arrival is None else start - start % ALIGNMENT
    with shared_memory.lock:
        known = shared_memory.blobs_over(start, stop)
        fits = (each for each in known if each.device is device and each.dtype == dtype)
        blob = next((each for each in fits if each.nbytes == stop - base), None)
        if blob is None:
            blob = _blob_over(device, array, dtype, base, stop - base)
            shared_memory.add(blob, start, stop)
    if arrival is not None:
        _wait_for_producer(blob, arrival)
    return blob, array, (address - base) // array.itemsize


def _blob_over(device: Device, owner: Any, dtype: Any, address: int, nbytes: int) -> Blob:
    if device._launcher is None:
        memory, make_array = np.asarray(_HostBytes(owner, address, nbytes)), host_array
    else:
        driver: Any = device._launcher.driver
        memory, make_array = driver.borrow(owner, address, nbytes), driver.make_array
    shape: tuple[int, ...] = (nbytes // dtype.itemsize,)
    if owner.nbytes == nbytes:  # in the array's own dimensions, its tiles are boxes
        axes = sorted(range(owner.ndim), key=lambda axis: -abs(owner.strides[axis]))
        shape = tuple(owner.shape[axis] for axis in axes)
    storage = new_storage(shape, dtype, None, device._queue, device._space, None)
    storage.block = Block(memory, nbytes, make_array)
    storage.shared = storage.written = True
    return new_blob(device, storage)


def _wait_for_producer(blob: Blob, arrival: Any) -> None:
    """Later tasks follow this one as they do a writer, but to autograd it changes nothing."""

    def wait(ctx: Any) -> None:
        ctx.stream.wait_event(arrival)

    task = blob.device._prepare(wait, (), (blob,), (), "take in", 0, False)
    task.keeps_values = True
    blob.device._submit(task)


class _HostBytes:
    def __init__(self, owner: Any, address: int, nbytes: int) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "data": (address, False),
            "shape": (nbytes,),
        }

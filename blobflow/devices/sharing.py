"""Blobs whose memory another library also holds."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..scheduler import waiting
from .blob import Blob, new_blob
from .device import Device
from .memory import Block, Geometry, host_array
from .put_off import submit_put_off_readers
from .storage import new_storage

# Kernels take a Blob to start on this many bytes.
ALIGNMENT = 16


def hand_out(blob: Blob, geometry: Geometry) -> Any:
    """An array over the Blob's memory, once no task uses it. That memory is never reused."""
    storage = blob.storage
    blob.wait()
    submit_put_off_readers(storage)
    if storage.block is None:
        blob.device.exec(lambda ctx: ctx.read(blob), [blob], name="allocate")
    for task in storage.pending_tasks():
        waiting.wait_until_done(task, None)
    blob.wait()
    storage.shared = storage.written = True
    assert storage.block is not None
    if storage.block.pool is not None:
        storage.block.pool.give_away(storage.block)
    return storage.block.make_array(storage.block.memory, geometry, True)


def take_in(device: Device, exporter: Any) -> tuple[Blob, Any, int]:
    """A Blob that spans a DLPack array; the array; and the elements before its first one."""
    device._check_may_submit()
    if device._launcher is None:
        array = np.from_dlpack(exporter)
        array = array if array.flags.writeable and array.flags.aligned else array.copy()
        address, arrival = array.ctypes.data, None
    else:
        driver: Any = device._launcher.driver
        array, arrival = driver.take_in(exporter)
        address = array.data.ptr
    reaches = [step * (size - 1) for size, step in zip(array.shape, array.strides, strict=True)]
    start = address + sum(reach for reach in reaches if reach < 0)
    stop = address + sum(reach for reach in reaches if reach > 0) + array.itemsize
    if array.size == 0:
        return device.blob(0, array.dtype), array, 0
    if arrival is None:
        memory, make_array = np.asarray(_HostBytes(array, start, stop - start)), host_array
    else:
        start -= start % ALIGNMENT
        memory, make_array = driver.borrow(array, start, stop - start), driver.make_array

    shape = ((stop - start) // array.itemsize,)
    storage = new_storage(shape, array.dtype, None, device._queue, device._space, None)
    storage.block = Block(memory, stop - start, make_array)
    storage.shared = storage.written = True
    blob = new_blob(device, storage)
    if arrival is not None:
        device.exec(lambda ctx: ctx.stream.wait_event(arrival), writes=[blob], name="take in")
    return blob, array, (address - start) // array.itemsize


class _HostBytes:
    def __init__(self, owner: Any, address: int, nbytes: int) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "data": (address, False),
            "shape": (nbytes,),
        }

"""The CPU device: worker threads over host memory."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from ..scheduler import lifecycle
from ..scheduler.engine import work
from . import registry
from .arguments import as_count
from .blas_threads import blas_threads
from .blob import Blob
from .context import DeviceLane
from .device import MAX_PENDING, MAX_PENDING_BYTES, Device
from .memory import Block, host_array
from .storage import HOST

MAX_WORKERS = 1024


class CPU(Device):
    """Runs tasks on `workers` threads; by default one for each core that the process may use."""

    _kind = "cpu"

    def __init__(
        self,
        workers: int | None = None,
        *,
        seed: int | None = None,
        max_pending: int = MAX_PENDING,
        max_pending_bytes: int = MAX_PENDING_BYTES,
        check: bool = False,
    ) -> None:
        workers = len(usable_cores()) if workers is None else workers
        self.workers = as_count("workers", workers, 1, MAX_WORKERS)
        super().__init__(self._kind, seed, max_pending, max_pending_bytes, check)
        self._space = HOST
        self._lanes = [DeviceLane(f"worker {index}", np, HOST) for index in range(self.workers)]
        blas_threads.watch(search=True)
        for lane in self._lanes:
            arguments = (self._queue, lane, blas_threads.activity)
            lifecycle.start_thread(self._queue, f"cpu {lane.name}", work, *arguments)

    def _stage(self, shape: Any, dtype: Any) -> Blob:
        blob = self._new_blob(shape, dtype)
        blob.storage.block = Block(np.empty(blob.nbytes, np.uint8), blob.nbytes, host_array)
        return blob


def usable_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


registry.register("cpu", CPU)

"""Streams, events and memory of one NVIDIA GPU, through CuPy."""

from __future__ import annotations

import contextlib
import statistics
from collections.abc import Callable
from functools import cached_property
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from ..scheduler.errors import DeviceUnavailableError
from .memory import Block, Geometry

# Left to itself, cuBLAS picks a workspace per call, and its bits then depend on the stream count.
CUBLAS_WORKSPACE_BYTES = 4 << 20
COUNTERS = 1024
MEASUREMENTS, CALLS_PER_MEASUREMENT = 3, 2
HEAD_START_SECONDS = 150e-6

_OUT_OF_MEMORY, _NOT_READY = 2, 600  # cudaError
_PROCESSOR_COUNT = 16  # cudaDeviceAttr

_DELAY = cupy.RawKernel(
    r"""
    extern "C" __global__ void delay(long long nanoseconds) {
      long long start, now;
      asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
      do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
      while (now - start < nanoseconds);
    }""",
    "delay",
)


def delay(seconds: float) -> None:
    """Keep the current stream busy."""
    _DELAY((1,), (1,), (np.int64(seconds * 1e9),))


class Stream:
    """A stream and what belongs to it alone. Handles are made on first use: they take time."""

    def __init__(self, ordinal: int, deterministic: bool) -> None:
        self.ordinal = ordinal
        self.deterministic = deterministic
        self.native = cupy.cuda.Stream(non_blocking=True)
        self.pointer: int = self.native.ptr
        self.cleanup = contextlib.ExitStack()
        self.processors: int = runtime.deviceGetAttribute(_PROCESSOR_COUNT, ordinal)
        # For kernels whose last block finishes a sum. They leave the counters at zero.
        self.counters = cupy.cuda.Memory(4 * COUNTERS)
        runtime.memsetAsync(self.counters.ptr, 0, 4 * COUNTERS, self.pointer)

    @cached_property
    def cublas(self) -> int:
        from nvmath.bindings import cublas

        handle: int = cublas.create()
        self.cleanup.callback(cublas.destroy, handle)
        cublas.set_stream(handle, self.pointer)
        self.cublas_workspace = cupy.cuda.Memory(CUBLAS_WORKSPACE_BYTES)
        cublas.set_workspace(handle, self.cublas_workspace.ptr, CUBLAS_WORKSPACE_BYTES)
        return handle

    @cached_property
    def cudnn(self) -> Any:
        import cudnn

        handle = cudnn.create_handle()
        self.cleanup.callback(cudnn.destroy_handle, handle)
        cudnn.set_stream(handle=handle, stream=self.pointer)
        return handle

    def generator(self, seed: int, count: int) -> Any:
        entropy = np.random.SeedSequence([seed, count]).generate_state(1, np.uint64)
        return cupy.random.Generator(cupy.random.Philox4x3210(int(entropy[0])))

    def measure(self, work: Callable[[], object]) -> float:
        work()
        runtime.deviceSynchronize()
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        times = []
        for _ in range(MEASUREMENTS):
            delay(HEAD_START_SECONDS)  # so that the host's launch time is not what is measured
            start.record()
            for _ in range(CALLS_PER_MEASUREMENT):
                work()
            end.record()
            end.synchronize()
            times.append(cupy.cuda.get_elapsed_time(start, end) / 1e3 / CALLS_PER_MEASUREMENT)
        return float(statistics.median(times))

    def close(self) -> None:
        self.cleanup.close()
        self.cublas_workspace = None
        cupy.get_default_memory_pool().free_all_blocks(self.native)


class CUDADriver:
    xp: Any = cupy
    domain: object = cupy
    free_running = True

    def __init__(self, ordinal: int, deterministic: bool) -> None:
        try:
            count = runtime.getDeviceCount()
        except runtime.CUDARuntimeError as error:
            raise DeviceUnavailableError(f"CUDA is not available: {error}") from error
        if ordinal >= count:
            raise DeviceUnavailableError(f"there is no cuda:{ordinal}; {count} GPU(s) are visible")
        self.ordinal = ordinal
        self.deterministic = deterministic
        self.streams: list[Stream] = []
        with self._current():
            self.total_memory: int = runtime.memGetInfo()[1]
            self.readback = cupy.cuda.Stream(non_blocking=True)

    def start(self, wanted: Callable[[], bool], progressed: Callable[[], object]) -> None:
        """The streams run by themselves."""

    def nudge(self) -> None:
        """They need no urging either."""

    def close(self) -> None:
        # After a fatal error every call fails, and that error has been reported.
        with contextlib.suppress(Exception), self._current():
            for stream in self.streams:
                stream.close()

    def new_stream(self) -> Stream:
        with self._current():
            self.streams.append(Stream(self.ordinal, self.deterministic))
        return self.streams[-1]

    def run(self, stream: Stream, body: Callable[[], object]) -> None:
        if runtime.getDevice() == self.ordinal:
            runtime.setDevice(self.ordinal)  # gives a new thread the context that launches need
            with stream.native:
                body()
        else:
            with self._current(), stream.native:
                body()

    def new_event(self) -> Any:
        with self._current():
            return cupy.cuda.Event(disable_timing=True)

    def record(self, event: Any, stream: Stream) -> None:
        runtime.eventRecord(event.ptr, stream.pointer)

    def wait(self, stream: Stream, event: Any) -> None:
        runtime.streamWaitEvent(stream.pointer, event.ptr)

    def has_happened(self, event: Any) -> bool:
        status = runtime.eventQuery(event.ptr)
        if status not in (0, _NOT_READY):
            raise runtime.CUDARuntimeError(status)
        return bool(status == 0)

    def make_room(self) -> None:
        with self._current():
            runtime.deviceSynchronize()
            cupy.get_default_memory_pool().free_all_blocks()

    def allocate(self, nbytes: int) -> Any:
        try:
            with self._current():
                return cupy.cuda.Memory(nbytes)
        except runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            raise MemoryError(f"cuda:{self.ordinal} cannot allocate {nbytes} bytes") from None

    def allocate_staging(self, nbytes: int) -> Any:
        with self._current():
            memory = cupy.cuda.PinnedMemory(nbytes, runtime.hostAllocPortable)
        return np.frombuffer(cupy.cuda.PinnedMemoryPointer(memory, 0), np.uint8, nbytes)

    def make_array(self, memory: Any, geometry: Geometry, writable: bool) -> Any:
        shape, dtype, offset, strides = geometry
        return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, offset), strides)

    def prepare(self, block: Block, nbytes: int, zeroed: bool) -> None:
        if zeroed and nbytes:
            runtime.memsetAsync(block.memory.ptr, 0, nbytes, cupy.cuda.get_current_stream().ptr)

    def copy(self, target: Any, source: Any) -> None:
        _copy(target, source, cupy.cuda.get_current_stream())

    def read(self, target: Any, source: Any) -> None:
        with self._current():
            _copy(target, source, self.readback)
            self.readback.synchronize()

    def _current(self) -> Any:
        return cupy.cuda.Device(self.ordinal)


def _copy(target: Any, source: Any, stream: Any) -> None:
    if target.nbytes:
        kind = runtime.memcpyDefault
        runtime.memcpyAsync(_address(target), _address(source), target.nbytes, kind, stream.ptr)


def _address(array: Any) -> Any:
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr

"""Gets what changes between replays into a CUDA graph, without a launch of its own.

The host writes a letter into a ring in pinned memory: the random key, and the addresses of this
call's inputs and outputs. The graph's first kernel fetches the letter and copies the inputs in;
another copies the outputs out.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from ...scheduler.origins import user_origin
from ...scheduler.terms import OVERWRITE, READ, WRITE
from ..blob import Blob
from ..device import Device
from .recorder import Step

LETTERS = 1024
THREADS, MOST_BLOCKS = 256, 528

_WORD = np.dtype(np.uint64)
_KERNELS = cupy.RawModule(
    code=r"""
typedef unsigned long long u64;
struct Port { char* memory; u64 bytes; };

__device__ void copy(char* to, const char* from, u64 bytes) {
  u64 at = blockIdx.x * blockDim.x + threadIdx.x, step = gridDim.x * blockDim.x;
  u64 vectors = (u64(to) | u64(from)) % 16 ? 0 : bytes / 16;
  #pragma unroll 4
  for (u64 i = at; i < vectors; i += step) ((uint4*)to)[i] = ((const uint4*)from)[i];
  for (u64 i = vectors * 16 + at; i < bytes; i += step) to[i] = from[i];
}

// `desk` holds the current letter, and after it the number of letters fetched so far.
extern "C" __global__ void receive(u64 ring, u64 letters, u64 words, u64* desk, const Port* ports,
                                   u64 count) {
  const volatile u64* letter = (u64*)ring + desk[words] % letters * words;
  if (blockIdx.y == count) {
    if (blockIdx.x == 0) for (u64 i = threadIdx.x; i < words; i += blockDim.x) desk[i] = letter[i];
    return;
  }
  Port port = ports[blockIdx.y];
  if (blockIdx.x * blockDim.x >= port.bytes) return;
  __shared__ u64 source;
  if (threadIdx.x == 0) source = letter[2 + blockIdx.y];
  __syncthreads();
  copy(port.memory, (const char*)source, port.bytes);
}

extern "C" __global__ void deliver(u64 words, u64* desk, const Port* ports, u64 count) {
  if (blockIdx.y == count) {
    if (blockIdx.x == 0 && threadIdx.x == 0) ++desk[words];
    return;
  }
  Port port = ports[blockIdx.y];
  copy((char*)desk[words - count + blockIdx.y], port.memory, port.bytes);
}"""
)


class Mailbox:
    def __init__(self, device: Device, inputs: Sequence[Blob], outputs: Sequence[Blob]) -> None:
        self.device, self.inputs, self.outputs = device, inputs, outputs
        self.words = 2 + len(inputs) + len(outputs)
        self.packer = struct.Struct(f"{self.words}Q")
        self.ring = device._stage((LETTERS, self.words), _WORD)
        self.ring.storage.weight = 0
        self.ring_bytes = self.ring.storage.array().reshape(-1).view(np.uint8).data
        self.sent = 0
        self.halves = [cupy.cuda.Event(disable_timing=True) for _ in range(2)]
        ports = [(blob.storage.array().data.ptr, blob.nbytes) for blob in (*inputs, *outputs)]
        self.ports = device.upload(np.array([*ports, (0, 0)], _WORD), "graph ports")
        self.desk = device.upload(np.zeros(self.words + 1, _WORD), "graph desk")
        self.blobs = [self.ring, self.ports, self.desk]
        self.ports.wait()
        self.desk.wait()
        self.kernels = [_KERNELS.get_function(name) for name in ("receive", "deliver")]

    @property
    def live_rng(self) -> int:
        return int(self.desk.storage.array().data.ptr)

    def around(self, steps: Sequence[Step]) -> list[Step]:
        """`steps`, between the two that use the letter."""
        desk = self.desk.storage
        for step in steps:
            if step.random_tasks:
                step.accesses[desk] = READ
        filled: Any = {desk: WRITE} | {blob.storage: OVERWRITE for blob in self.inputs}
        taken: Any = {desk: READ} | {blob.storage: READ for blob in self.outputs}
        first = Step(self.device, self._receive, "take inputs", user_origin(), filled)
        last = Step(self.device, self._deliver, "give results", user_origin(), taken)
        return [first, *steps, last]

    def post(self, stream: Any, words: Sequence[int]) -> None:
        """Write the next letter. The caller adds to `sent` once its graph is launched."""
        slot = self.sent % LETTERS
        half, place = divmod(slot, LETTERS // 2)
        if place == 0:  # the replays that read this half of the ring last time must be over
            self.halves[1 - half].record(stream.native)
            self.halves[half].synchronize()
        self.packer.pack_into(self.ring_bytes, slot * self.packer.size, *words)

    def _receive(self, ctx: Any) -> None:
        numbers = map(np.uint64, (self.ring.storage.array().ctypes.data, LETTERS, self.words))
        self._launch(0, self.inputs, (*numbers, self.desk.storage.array()), 0)

    def _deliver(self, ctx: Any) -> None:
        arguments = (np.uint64(self.words), self.desk.storage.array())
        self._launch(1, self.outputs, arguments, len(self.inputs))

    def _launch(self, kernel: int, blobs: Sequence[Blob], arguments: Any, first_port: int) -> None:
        largest = max((blob.nbytes for blob in blobs), default=0)
        grid = (min(largest // (32 * THREADS) + 1, MOST_BLOCKS), len(blobs) + 1)
        ports = self.ports.storage.array()[first_port:]
        self.kernels[kernel](grid, (THREADS,), (*arguments, ports, np.uint64(len(blobs))))

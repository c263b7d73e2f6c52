"""The few calls to NVIDIA's driver that CuPy lacks, or makes at twice the cost."""

from __future__ import annotations

import ctypes
import os
import struct
import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

NAME = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"

_CONFIG = struct.Struct("7I2PI")  # CUlaunchConfig
_PARAMETER_BYTES = 4096


@cache
def library() -> Any:
    return ctypes.CDLL(NAME)


def call(function: str, *arguments: Any) -> None:
    if status := getattr(library(), function)(*arguments):
        raise_error(status)


def launch(
    function: Any,
    grid: tuple[int, int],
    block: tuple[int, int],
    stream: int,
    packer: struct.Struct,
    values: Sequence[Any],
) -> None:
    """`packer` lays `values` out as the kernel's parameters."""
    config, parameters, size, extra = _buffers.all
    packer.pack_into(parameters, 0, *values)
    size.value = packer.size
    _CONFIG.pack_into(config, 0, *grid, 1, *block, 1, 0, stream, 0, 0)
    if status := library().cuLaunchKernelEx(config, function, None, extra):
        raise_error(status)


def raise_error(status: int) -> None:
    from cupy.cuda.driver import CUDADriverError

    raise CUDADriverError(status)


class _Buffers(threading.local):
    def __init__(self) -> None:
        parameters, size = (ctypes.c_uint64 * (_PARAMETER_BYTES // 8))(), ctypes.c_size_t()
        # CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE, CU_LAUNCH_PARAM_END
        extra = (ctypes.c_size_t * 5)(1, ctypes.addressof(parameters), 2, ctypes.addressof(size), 0)
        self.all = ((ctypes.c_uint64 * 8)(), parameters, size, extra)


_buffers = _Buffers()

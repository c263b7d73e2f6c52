"""The few calls to NVIDIA's driver that CuPy lacks."""

from __future__ import annotations

import ctypes
import os
from functools import cache
from typing import Any

NAME = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"


@cache
def library() -> Any:
    return ctypes.CDLL(NAME)


def call(function: str, *arguments: Any) -> None:
    if status := getattr(library(), function)(*arguments):
        raise_error(status)


def raise_error(status: int) -> None:
    from cupy.cuda.driver import CUDADriverError

    raise CUDADriverError(status)

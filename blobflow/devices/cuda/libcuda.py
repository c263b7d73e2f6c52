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


def has_context(ordinal: int) -> bool:
    """Whether any library of this process has used that card."""
    flags, is_active = ctypes.c_uint(), ctypes.c_int()
    if ask := getattr(library(), "cuDevicePrimaryCtxGetState", None):
        ask(ordinal, ctypes.byref(flags), ctypes.byref(is_active))
    return bool(is_active.value)


def raise_error(status: int) -> None:
    from cupy.cuda.driver import CUDADriverError

    raise CUDADriverError(status)

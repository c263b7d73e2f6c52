"""Pooling on channels-last arrays: our CUDA kernels, or the portable ones."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from .cuda.kernel import Kernel, ceil_div, is_aligned, load, vector_width
from .portable import pooling
from .portable.pooling import PoolSpec

THREADS = 256


def max_forward(ctx: Any, x: Any, y: Any, taps: Any, spec: PoolSpec) -> None:
    if ctx.on_cuda:
        _launch(ctx, "max_forward", (x, y, taps), x, y, y.size, taps.dtype, spec)
    else:
        pooling.max_forward(ctx.xp, x, y, taps, spec)


def max_backward(ctx: Any, dy: Any, taps: Any, dx: Any, spec: PoolSpec) -> None:
    if ctx.on_cuda:
        _launch(ctx, "max_backward", (dy, taps, dx), dx, dy, dx.size, taps.dtype, spec)
    else:
        pooling.max_backward(ctx.xp, dy, taps, dx, spec)


def _launch(
    ctx: Any, name: str, arrays: Any, large: Any, small: Any, written: int, tap: Any, spec: PoolSpec
) -> None:
    if written:
        channels = large.shape[3]
        kernel, blocks = _plan(name, large.dtype, tap, is_aligned(*arrays), channels, written, spec)
        kernel(ctx, (blocks, 1), (THREADS, 1), *arrays, *large.shape[:3], *small.shape[1:])


@lru_cache(maxsize=1024)
def _plan(
    name: str, dtype: Any, tap: Any, aligned: bool, channels: int, written: int, spec: PoolSpec
) -> tuple[Kernel, int]:
    width = vector_width(dtype, aligned, channels)
    names = ("R", "S", "STRIDE_H", "STRIDE_W", "PAD_H", "PAD_W", "DILATE_H", "DILATE_W")
    window = dict(zip(names, (size for pair in spec for size in pair), strict=True))
    index = "unsigned" if written < 2**31 else "u64"
    kernel = load("pooling.cu", name, T=dtype, TAP=tap, V=width, INDEX=index, **window)
    return kernel, ceil_div(written // width, THREADS)

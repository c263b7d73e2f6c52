"""The norm of many dense arrays together, and scaling them all, in a few launches."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ..ir.dtypes import float64
from .cpu import clipping as cpu
from .cpu.dry_run import listed
from .cuda.kernel import ceil_div, load

SLOTS, THREADS, CHUNK = 64, 256, 8192
GUARD = 1e-6  # added to a norm before dividing by it, as PyTorch does
_SIZES = {"SLOTS": SLOTS, "ENTRIES": 3 * SLOTS, "THREADS": THREADS, "CHUNK": CHUNK}


@listed
def power_sum(ctx: Any, *arguments: Any) -> None:
    """After the arrays: a float64 result, and the power. Infinity gives the largest magnitude."""
    *arrays, result, power = arguments
    if not ctx.on_cuda:
        cpu.power_sum(arrays, result, power)
        return
    kind = 2 if power == 2 else 0 if power == math.inf else -1
    launches = list(_tables(arrays))
    count = sum(blocks for _, blocks, _ in launches)
    partials = ctx.scratch((count,), float64)
    start = 0
    for dtype, blocks, table in launches:
        kernel = load("clipping.cu", "partial_sums", T=dtype, POWER=kind, **_SIZES)
        kernel(ctx, (blocks, 1), (THREADS, 1), partials[start:], power, *table)
        start += blocks
    join = load("clipping.cu", "join", T=float64, POWER=kind, **_SIZES)
    join(ctx, (1, 1), (THREADS, 1), partials, result, count)


@listed
def scale(ctx: Any, norm: Any, *arguments: Any) -> None:
    """After `norm`: the arrays that have it, and the limit to shrink it to."""
    *arrays, limit = arguments
    if not ctx.on_cuda:
        cpu.scale(arrays, norm, limit, GUARD)
        return
    for dtype, blocks, table in _tables(arrays):
        kernel = load("clipping.cu", "scale", T=dtype, NORM=norm.dtype, POWER=2, **_SIZES)
        kernel(ctx, (blocks, 1), (THREADS, 1), norm, limit, GUARD, *table)


def _tables(arrays: Sequence[Any]) -> Iterator[tuple[Any, int, list[int]]]:
    """For each launch: the dtype, the number of blocks, and the table of clipping.cu."""
    for dtype in dict.fromkeys(array.dtype for array in arrays):
        alike = [array for array in arrays if array.dtype == dtype]
        for first in range(0, len(alike), SLOTS):
            table, blocks = [0] * (3 * SLOTS), 0
            for slot, array in enumerate(alike[first : first + SLOTS]):
                blocks += ceil_div(array.size, CHUNK)
                table[slot::SLOTS] = array.data.ptr, array.size, blocks
            yield dtype, blocks, table

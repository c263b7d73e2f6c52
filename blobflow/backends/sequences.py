"""Kernels that count along a dimension: ranges and running sums."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..ir.dtypes import float64, int64, widened
from .cpu import native
from .cpu.calling import chunks_for
from .cpu.dry_run import listed
from .cuda.kernel import arithmetic_type, ceil_div, load
from .cuda.reduction import power_of_two
from .elementwise import Formula

THREADS = 256
_RAMP = Formula(lambda position, start, step: start + position * step)


@listed
def ramp(ctx: Any, out: Any, start: float, step: float) -> None:
    """`out[i] = start + i * step`, in the arithmetic of `start`."""
    computed = float64 if isinstance(start, float) else int64
    if ctx.on_cuda:
        kernel = load("sequences.cu", "ramp", T=out.dtype, A=computed, OUT=out.dtype)
        kernel(ctx, (ceil_div(out.size, THREADS), 1), (THREADS, 1), out, out.size, start, step)
    else:
        positions = native.empty(out.shape, int64, out)
        native.run("count_up", chunks_for(out.size), positions, out.size)
        _RAMP(ctx, positions, start, step, out, computed)


def running_sum(ctx: Any, x: Any, out: Any, backwards: bool) -> None:
    """Along the middle dimension of contiguous (outer, length, inner) arrays."""
    if not ctx.on_cuda:
        way = np.s_[:, :: -1 if backwards else 1]
        with np.errstate(all="ignore"):
            np.copyto(out[way], np.cumsum(x[way].astype(widened(out.dtype)), 1), "unsafe")
        return
    outer, length, inner = x.shape
    down = min(THREADS // min(32, power_of_two(inner)), power_of_two(ceil_div(length, 16)))
    across = THREADS // down
    kernel = load(
        "sequences.cu", "running_sum", T=x.dtype, A=arithmetic_type(out.dtype), OUT=out.dtype
    )
    grid = (ceil_div(outer * inner, across), 1)
    kernel(ctx, grid, (across, down), x, out, outer, length, inner, backwards)

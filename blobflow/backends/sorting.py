"""The order of each row's values. CuPy's sort could not join a CUDA graph."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from .cuda.kernel import ceil_div, load

THREADS = 256
FIRST_RUN = 128  # a power of two


def rising(ctx: Any, rows: Any, out: Any) -> None:
    """Of a contiguous matrix. Equal values keep their order, and NaN comes last."""
    if not ctx.on_cuda:
        out[...] = np.argsort(rows, axis=-1, kind="stable")
        return
    size, length = rows.size, rows.shape[1]
    merges = (ceil_div(length, FIRST_RUN) - 1).bit_length()
    # Each pass reads the values and origins that the one before wrote. The last writes only `out`.
    spare_values = itertools.cycle([_like(ctx, rows) for _ in range(min(merges, 2))])
    origins = [out, _like(ctx, out)] if merges else [out]
    passes = [("rank", FIRST_RUN), *(("merge", FIRST_RUN << done) for done in range(merges))]
    grid, sources = (ceil_div(size, THREADS), 1), [rows]
    for done, (name, run) in enumerate(passes):
        left = merges - done
        targets = [next(spare_values) if left else None, origins[left % 2]]
        kernel = load("argsort.cu", name, T=rows.dtype)
        kernel(ctx, grid, (THREADS, 1), *sources, *targets, size, length, run)
        sources = targets


def _like(ctx: Any, array: Any) -> Any:
    return ctx.scratch(array.shape, array.dtype)

"""The order of each row's values. CuPy's sort could not join a CUDA graph."""

from __future__ import annotations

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
    # Passes take turns in two places, so that the last one writes `out`, and no values.
    values = [ctx.scratch(rows.shape, rows.dtype) for _ in range(min(merges, 2))]
    origins = [out, ctx.scratch(out.shape, out.dtype) if merges else None]
    sources = [rows]
    for left in reversed(range(merges + 1)):
        targets = [values[(left - 1) % 2] if left else None, origins[left % 2]]
        kernel = load("argsort.cu", "rank" if left == merges else "merge", T=rows.dtype)
        run = FIRST_RUN << max(merges - left - 1, 0)
        kernel(
            ctx, (ceil_div(size, THREADS), 1), (THREADS, 1), *sources, *targets, size, length, run
        )
        sources = targets

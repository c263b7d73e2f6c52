"""Softmax cross-entropy of rows of logits, with its gradient (`slope`) if that is wanted.

The slope lies as the logits do, and may be the same memory. Any gap between rows is theirs to use.
"""

from __future__ import annotations

from typing import Any

from .cpu import softmax as cpu
from .cpu.dry_run import listed
from .cuda.kernel import ceil_div, is_aligned, load, vector_width

WARPS, MOST_BLOCKS = 8, 1024
WIDE_CLASSES = 8192
# A processor has two shorter rows open, and one longer. All the open rows stay in the L2 cache.
LONG_ROW_BYTES = 128 << 10


@listed
def run(
    ctx: Any,
    logits: Any,
    labels: Any,
    loss: Any,
    slope: Any,
    ignored: int,
    reduction: str,
    start: int = 0,
) -> None:
    """The logits may be only those of some labels, from `start` on. They give their share."""
    if not ctx.on_cuda:
        cpu.cross_entropy(logits, labels, loss, slope, ignored, reduction, start)
        return
    (rows, classes), dtype, stream = logits.shape, logits.dtype, ctx._launch_stream
    step = logits.strides[0] // dtype.itemsize if rows > 1 else classes
    is_wide = classes >= WIDE_CLASSES
    if is_wide:
        warps = 32 if classes * dtype.itemsize > LONG_ROW_BYTES else 16
        blocks = min(rows, stream.card.processors * 32 // warps)
    else:
        warps, blocks = WARPS, min(MOST_BLOCKS, ceil_div(rows, WARPS))
    # The order of the sums must not depend on where the logits start.
    width = vector_width(dtype, True, step) if classes >= 256 else 1
    settings = {"REDUCTION": ("mean", "sum", "none").index(reduction), "WIDE": is_wide}
    settings |= {"WARPS": warps, "ALIGNED": is_aligned(logits), "RAGGED": classes % width > 0}
    kernel = load("cross_entropy.cu", "cross_entropy", T=dtype, V=width, **settings)
    blocks = max(1, blocks)
    scratch = (ctx.workspace_address(8 * blocks), stream.counters.ptr)
    arrays = (logits, labels, loss, slope, stream.report_address())
    sizes = (rows, step, classes, start, len(labels))
    kernel(ctx, (blocks, 1), (32, warps), *arrays, *scratch, *sizes, ignored)

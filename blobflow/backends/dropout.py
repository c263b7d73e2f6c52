"""Dropout's masks, and cuDNN's dropout of contiguous arrays. `p` is the chance to drop."""

from __future__ import annotations

from typing import Any

from . import elementwise, libraries, philox
from .cpu.dry_run import listed
from .cuda.kernel import ceil_div, is_aligned, load

THREADS, PER_THREAD = 256, 8  # as in dropout.cu


@listed
def draw(ctx: Any, kept: Any, p: float) -> None:
    """Fills a contiguous array of booleans."""
    if ctx.on_cuda:
        draw_on_cuda(ctx, kept, p, philox.state(ctx))
    else:
        philox.at_least(ctx.rng_key, philox.threshold(p), kept)


def draw_on_cuda(ctx: Any, kept: Any, p: float, state: tuple[int, int, object]) -> None:
    grid = ceil_div(kept.size, THREADS * PER_THREAD), 1
    kernel = load("dropout.cu", "draw")
    kernel(ctx, grid, (THREADS, 1), kept, kept.size, philox.threshold(p), *state)


def cudnn_forward(ctx: Any, x: Any, y: Any, mask: Any, p: float) -> None:
    seed = int(philox.long_words(ctx.rng_key, 1)[0])
    libraries.dropout.forward(ctx, _aligned(ctx, x), y, mask, p, seed)


def cudnn_backward(ctx: Any, dy: Any, mask: Any, dx: Any, p: float) -> None:
    libraries.dropout.backward(ctx, _aligned(ctx, dy), dx, mask, p)


def _aligned(ctx: Any, array: Any) -> Any:
    """A slice may start anywhere, and cuDNN does not promise to cope with that."""
    if is_aligned(array):
        return array
    copy = ctx.scratch(array.shape, array.dtype)
    elementwise.copy(ctx, array, copy)
    return copy

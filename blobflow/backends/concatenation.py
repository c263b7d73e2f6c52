"""Kernels that place arrays inside a larger one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import elementwise
from .cpu.dry_run import listed
from .cuda.addresses import addresses_of
from .cuda.kernel import ceil_div, is_aligned, load

SLOTS, THREADS, PER_THREAD = 32, 256, 4  # as in concatenation.cu


def concatenate(ctx: Any, *arguments: Any) -> None:
    """The parts, which may be numbers; the output; a dimension; and each part's size along it."""
    *parts, out, dim, sizes = arguments
    if ctx.on_cuda and _join_rows(ctx, parts, out, dim):
        return
    start = 0
    for part, size in zip(parts, sizes, strict=True):
        if size:
            elementwise.copy(ctx, part, out[(*[slice(None)] * dim, slice(start, start + size))])
        start += size


@listed
def surround(ctx: Any, x: Any, out: Any, value: float, starts: tuple[int, ...]) -> None:
    elementwise.copy(ctx, value, out)
    if x.size:
        inside = (slice(at, at + size) for at, size in zip(starts, x.shape, strict=True))
        elementwise.copy(ctx, x, out[(*inside, ...)])


def _join_rows(ctx: Any, parts: Sequence[Any], out: Any, dim: int) -> bool:
    """Many parts in each launch. False, having done nothing, unless all lie as the result does."""
    if not 0 < out.size < 2**31 or any(isinstance(x, int | float) for x in parts):
        return False
    if any(x.dtype != out.dtype for x in parts):
        return False
    order = sorted(range(out.ndim), key=lambda each: (-out.strides[each], out.shape[each] == 1))
    outer, inner = order[: order.index(dim)], order[order.index(dim) :]
    arrays = [*(x for x in parts if x.size), out]
    steps = [_step_along(x, outer) for x in arrays]
    if None in steps or any(_step_along(x, inner) not in (0, x.itemsize) for x in arrays):
        return False
    rows = math.prod(out.shape[each] for each in outer)
    widths = [x.size // rows * x.itemsize for x in arrays[:-1]]
    distances = [step or 0 for step in steps]
    unit = math.gcd(16 if is_aligned(*arrays) else out.itemsize, *widths, *distances)
    word = np.dtype(f"u{min(unit, 8)}")
    macros = {"T": word, "V": unit // word.itemsize, "SLOTS": SLOTS, "ENTRIES": 5 * SLOTS}
    kernel = load("concatenation.cu", "concatenate", **macros)
    columns = list(itertools.accumulate(widths, initial=0))
    for start in range(0, len(widths), SLOTS):
        some = slice(start, min(start + SLOTS, len(widths)))
        counts = [[each // unit for each in row[some]] for row in (distances, widths, columns)]
        blocks = (ceil_div(rows * width, THREADS * PER_THREAD) for width in counts[1])
        ends = list(itertools.accumulate(blocks))
        table = [addresses_of(arrays[some]), *counts, ends]
        entries = [entry for row in table for entry in (*row, *[0] * (SLOTS - len(row)))]
        kernel(ctx, (ends[-1], 1), (THREADS, 1), out, rows, distances[-1] // unit, *entries)
    return True


def _step_along(x: Any, dims: Sequence[int]) -> int | None:
    """In bytes, if one step goes through these dimensions in turn; 0 if there is one element."""
    loops = [(x.shape[dim], x.strides[dim]) for dim in dims if x.shape[dim] > 1]
    runs_on = all(above == size * step for (_, above), (size, step) in itertools.pairwise(loops))
    if not loops:
        return 0
    return int(loops[-1][1]) if runs_on and loops[-1][1] > 0 else None

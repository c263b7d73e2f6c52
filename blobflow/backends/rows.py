"""Reads, writes and combines the rows that an index names.

A table is contiguous (outer, length, inner), and the rows taken from it (outer, count, inner).
`places` are `count` int64 values from `locate`. On a GPU, tasks run on after that has failed,
with -1 for an index out of range.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .. import ir
from ..devices.arguments import Shape
from ..ir.dtypes import FLOATS, int64, widened
from . import elementwise
from .cpu import rows as cpu
from .cpu.dry_run import listed
from .cuda.kernel import ceil_div, is_aligned, load, vector_width
from .cuda.reduction import power_of_two
from .effort import Effort, costs
from .fused import plain

THREADS = 256
SORT_TILE = 2048
KINDS = ("sum", "prod", "max", "min")


class _Locating(NamedTuple):
    """A formula for CUDA alone: its report names the index and the bound, as `ir.check` cannot."""

    cuda: str
    can_fail: bool = True

    def cuda_for(self, computed: Any, result: Any) -> str:
        return self.cuda


_PLACE = "FAULT(BAD_INDEX, a, c) : b < 0 ? -1 : b + (a < 0 ? a + c : a) * d"
_LOCATE: list[Any] = [_Locating(f"a < {lowest} || a >= c ? {_PLACE}") for lowest in ("0", "-c")]
_CHECKED_PLACE = elementwise.Formula(lambda a, b, c, d: b + ir.where(a < 0, a + c, a) * d)


@listed
def locate(ctx: Any, index: Any, base: Any, out: Any, size: int, step: int, wraps: bool) -> None:
    """`out = base + index * step`, for an index below `size` that may count from the end."""
    if ctx.on_cuda:
        plain.run(ctx, _LOCATE[wraps], (index, base, size, step, out), int64)
    else:
        cpu.check_range(index, -size if wraps else 0, size)
        _CHECKED_PLACE(ctx, index, base, size, step, out, int64)


@listed
@costs(lambda n, table, places, out: Effort(min(n, places.nbytes + 2 * out.nbytes)))
def take(ctx: Any, table: Any, places: Any, out: Any) -> None:
    if not ctx.on_cuda:
        cpu.take(table, places, out)
        return
    width, (_, length, inner) = _width(table, out), table.shape
    kernel = load("rows.cu", "take", T=table.dtype, WIDTH=width, FLOATING=table.dtype in FLOATS)
    size = out.size // width
    kernel(ctx, *_one_each(size), table, places, out, size, places.size, length, inner // width)


@listed
@costs(lambda n, rows, places, table: Effort(min(n, places.nbytes + 2 * rows.nbytes)))
def put(ctx: Any, rows: Any, places: Any, table: Any) -> None:
    """Of several rows for one place, the last stays."""
    if not ctx.on_cuda:
        cpu.put(rows, places, table)
    elif rows.size:
        keys = _sorted_keys(ctx, places, -1)
        kernel = load("rows.cu", "put", T=table.dtype)
        size = rows.size
        kernel(ctx, *_one_each(size), rows, keys, table, size, places.size, *table.shape[1:])


@listed
def combine(
    ctx: Any,
    rows: Any,
    places: Any,
    table: Any,
    skipped: int,
    kind: str,
    adds: bool = False,
    columns: Shape | None = None,
) -> None:
    """Each row of `table` combines the rows for its place. With none, or if `skipped`, it is 0.

    With `adds`, that is added to what the table holds. With `columns`, it is a sum of single floats
    whose places have those three sizes, and differ unless they are in one column.
    """
    if not ctx.on_cuda:
        cpu.combine(rows, places, table, skipped, KINDS.index(kind), adds)
        return
    (outer, length, inner), count = table.shape, places.size
    if not table.size:
        return
    if columns is not None:
        _add_columns(ctx, rows, places, table, *columns)
        return
    keys = _sorted_keys(ctx, places, skipped)
    # Threads share a sum only if it is likely to be long, as with a small vocabulary.
    down = min(32, power_of_two(count // (4 * length)))
    across = THREADS // down
    # Most rows of a large table get nothing, so there the threads go by the keys.
    by_keys = count < length
    if by_keys and not adds:
        elementwise.copy(ctx, 0, table)
    inner //= (width := _width(table, rows))
    if size := outer * min(count, length) * inner:
        settings = {"KIND": KINDS.index(kind), "BY_KEYS": by_keys, "ADDS": adds}
        kernel = load("rows.cu", "combine", T=table.dtype, WIDTH=width, **settings)
        starts = None if by_keys else _starts(ctx, keys, count, length)
        grid = (ceil_div(size, across), 1)
        kernel(ctx, grid, (across, down), rows, keys, starts, table, size, count, length, inner)


def _starts(ctx: Any, keys: Any, count: int, length: int) -> Any:
    """Searched once for a place, and not once for each of its elements."""
    starts, kernel = ctx.scratch((length + 1,), int64), load("rows.cu", "find_starts", T=int64)
    kernel(ctx, *_one_each(length + 1), keys, starts, count, length)
    return starts


def _add_columns(
    ctx: Any, terms: Any, places: Any, table: Any, outer: int, depth: int, inner: int
) -> None:
    wide = widened(table.dtype)
    sums = table if table.dtype == wide else ctx.scratch(table.shape, wide)
    elementwise.copy(ctx, 0, sums)
    kernel, columns = load("rows.cu", "add_columns", T=table.dtype), outer * inner
    kernel(ctx, *_one_each(columns), terms, places, sums, columns, depth, inner, table.size)
    if sums is not table:
        elementwise.copy(ctx, sums, table)


def _sorted_keys(ctx: Any, places: Any, skipped: int) -> Any:
    """`place * count + position`, sorted: atomics would add in an order that changes."""
    padded = max(SORT_TILE, power_of_two(places.size))
    keys = ctx.scratch((padded,), np.dtype(np.uint64))
    tiles = (padded // SORT_TILE, 1), (SORT_TILE // 2, 1)
    within, between = (load("sort.cu", name, TILE=SORT_TILE) for name in ("within", "between"))
    within(ctx, *tiles, places, keys, places.size, skipped, SORT_TILE)
    run = SORT_TILE
    while (run := run * 2) <= padded:
        distance = run
        while (distance := distance // 2) >= SORT_TILE:
            between(ctx, *tiles, keys, run, distance)
        within(ctx, *tiles, None, keys, 0, 0, run)
    return keys


def _width(table: Any, rows: Any) -> int:
    return vector_width(table.dtype, is_aligned(table, rows), table.shape[2])


def _one_each(size: int) -> tuple[tuple[int, int], tuple[int, int]]:
    return (ceil_div(size, THREADS), 1), (THREADS, 1)

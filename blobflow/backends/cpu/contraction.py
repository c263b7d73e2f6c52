"""Plans products whose indices each span several strided dimensions: see loops/contraction.hpp."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ..cuda.kernel import ceil_div
from . import native, reduction

# As in loops/packing.hpp. A block's width is a multiple of the widest panel.
TILE_ROWS, MOST_COLUMNS, WIDEST_PANEL = 6, 128, 32
# Blocks shrink until there are this many chunks, or until a chunk has too few multiplications.
WANTED_CHUNKS, LEAST_WORK = 32, 3 << 20
# Each chunk packs its own panels, which has to be worth it for its rows.
MOST_ROWS, ENOUGH_ROWS = 1536, 256
# With such steps along the depth it packs its rows too, and then narrow blocks cost more than low.
PACKED_STEP, FEWEST_ROWS = 16, 96
# A part of the depth writes a whole result of its own, which has to be added up afterwards.
LEAST_PART = 768
# A chunk takes several small products, until it has so many multiplications.
LEAST_GROUP_WORK = 1 << 20
MOST_DIMENSIONS = 3  # of an index

# The size of a dimension, and its steps in the two arrays that have it. Steps count elements.
Dimension = tuple[int, int, int]


class Contraction(NamedTuple):
    words: Any
    chunks: int
    parts: int  # of the depth

    def call(
        self, a: Any, b: Any, bias: Any, out: Any, relu: bool, scale: float = 1, adds: bool = False
    ) -> tuple[Any, ...]:
        """For `native.run_together`, if the depth is in one part."""
        return "contract", self.chunks, a, b, bias, out, relu, scale, adds, self.words

    def run(
        self,
        a: Any,
        b: Any,
        out: Any,
        bias: Any = None,
        relu: bool = False,
        scale: float = 1,
        adds: bool = False,
    ) -> None:
        """`out = scale * a @ b + bias`. With `adds`, that is added to what `out` holds."""
        if self.parts == 1:
            native.run(*self.call(a, b, bias, out, relu, scale, adds))
            return
        parts = native.empty((1, self.parts, out.size), out.dtype, out)
        native.run(*self.call(a, b, None, parts, False))
        reduction.reduce(parts, out.reshape(1, out.size), "sum", scale)


def plan(
    rows: Sequence[Dimension],
    columns: Sequence[Dimension],
    depth: Sequence[Dimension],
    groups: Sequence[tuple[int, int, int, int]] = (),
    starts: Sequence[int] = (0, 0, 0),
    divisible: bool = False,
) -> Contraction:
    """`rows` are in a and out, `columns` in b and out, `depth` in a and b: outermost first.

    `groups` are the dimensions of independent products, with their steps in a, b and out, and
    `starts` the offsets of the first. The depth is `divisible` if out is contiguous and gets
    nothing but the sums.
    """
    height, width, length = (prod(size for size, _, _ in axis) for axis in (rows, columns, depth))
    count = prod(size for size, *_ in groups)
    size = count * height * width
    steps = [abs(step) for size, step, _ in depth if size > 1]
    packs_both = bool(steps) and steps[-1] >= PACKED_STEP
    blocks: Sequence[int] = (1, 1, length + 1)
    if size:
        blocks = _blocks(count, height, width, length, divisible, packs_both)
    words = [
        word
        for axis, block in zip((rows, columns, depth), blocks, strict=True)
        for word in _axis(axis, block)
    ]
    parts = max(1, ceil_div(length, blocks[2]))
    together = max(1, LEAST_GROUP_WORK // max(height * width * max(length, 16), 1))
    chunks = ceil_div(count, together) * ceil_div(height, blocks[0]) * ceil_div(width, blocks[1])
    words += *starts, *_axis(groups, together, arrays=3), size
    return Contraction(np.array(words, np.int64), chunks * parts, parts)


def _blocks(
    groups: int, height: int, width: int, length: int, divisible: bool, packs_both: bool
) -> tuple[int, ...]:
    work = groups * height * width * max(length, 16)
    wanted = ceil_div(max(1, min(WANTED_CHUNKS, work // LEAST_WORK)), groups)
    across = ceil_div(width, MOST_COLUMNS)
    down = max(ceil_div(height, MOST_ROWS), min(ceil_div(wanted, across), height // ENOUGH_ROWS))
    parts = max(1, min(ceil_div(wanted, across * down), length // LEAST_PART)) if divisible else 1
    if packs_both:
        down = max(down, min(ceil_div(wanted, across * parts), height // FEWEST_ROWS))
    across = max(across, ceil_div(wanted, down * parts))
    return (
        round_up(ceil_div(height, down), TILE_ROWS),
        round_up(ceil_div(width, across), WIDEST_PANEL),
        max(1, ceil_div(length, parts)),
    )


def merged(dimensions: Sequence[Sequence[int]]) -> list[Sequence[int]]:
    """Without those of size 1, and with those joined that continue one another."""
    result: list[Sequence[int]] = []
    for size, *steps in dimensions:
        if result and list(result[-1][1:]) == [size * step for step in steps]:
            size *= result.pop()[0]
        if size != 1:
            result.append((size, *steps))
    return result


def _axis(dimensions: Sequence[Sequence[int]], block: int, arrays: int = 2) -> list[int]:
    """The words of an `Axis`."""
    own = merged(dimensions)
    sizes, *steps = zip(*[(1, *[0] * arrays)] * (MOST_DIMENSIONS - len(own)), *own, strict=True)
    return [prod(sizes), block, *sizes, *chain(*steps)]


def round_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple

"""Plans 3x3 convolutions with fewer multiplications: see loops/winograd.hpp.

Each function returns an array of flags. If one is set, the result has to be made directly.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...devices.arguments import Shape
from ..conv_spec import ConvSpec
from ..cuda.kernel import ceil_div
from . import native, reduction
from .calling import chunks_for
from .contraction import LEAST_WORK, TILE_ROWS, WANTED_CHUNKS, WIDEST_PANEL, round_up

# As in loops/winograd.hpp.
MOST_TILES, MOST_CHANNEL_BYTES, POINTS = 96, 512, 16
# With fewer channels or filters, the transforms of the images cost what the products save.
FEWEST_CHANNELS = 32
# It has to save this share of the multiplications, which the half-empty tiles at odd edges lessen.
# For each pair of a channel and a filter it has to save so many, to pay for their transform.
LEAST_SHARE, LEAST_SAVED = 1 / 3, 2000


class _Tiling(NamedTuple):
    """A `Tiling` of loops/winograd.hpp, and how many blocks it has."""

    words: np.ndarray
    chunks: int
    tile_blocks: int


def applies(w: Shape, y: Shape, spec: ConvSpec) -> bool:
    if w[1:3] != (3, 3) or (spec.stride, spec.dilation, spec.groups) != ((1, 1), (1, 1), 1):
        return False
    direct = 9 * y[0] * y[1] * y[2]
    is_worth_it = direct - POINTS * _tiles(y) >= max(LEAST_SHARE * direct, LEAST_SAVED)
    return is_worth_it and min(w[0], w[3]) >= FEWEST_CHANNELS


def forward(
    x: np.ndarray, w: np.ndarray, bias: np.ndarray | None, y: np.ndarray, spec: ConvSpec, relu: bool
) -> np.ndarray:
    return _convolve(x, w, bias, y, spec.padding, relu, backward=False)


def data_gradient(
    dy: np.ndarray, w: np.ndarray, bias: np.ndarray | None, dx: np.ndarray, spec: ConvSpec
) -> np.ndarray:
    top, left = spec.padding
    return _convolve(dy, w, bias, dx, (2 - top, 2 - left), relu=False, backward=True)


def filter_gradient(dy: np.ndarray, x: np.ndarray, dw: np.ndarray, spec: ConvSpec) -> np.ndarray:
    words, chunks, count = _plan_filter_gradient(x.shape, dy.shape, spec.padding, x.itemsize)
    spoiled: np.ndarray = native.empty((chunks,), np.dtype(bool), dw)
    parts = dw if count == 1 else native.empty((1, count, dw.size), dw.dtype, dw)
    native.run("winograd_filter_gradient", chunks, dy, x, parts, spoiled, words)
    if count > 1:
        reduction.reduce(parts, dw.reshape(1, dw.size), "sum", 1)
    return spoiled


def _convolve(
    x: np.ndarray,
    w: np.ndarray,
    bias: np.ndarray | None,
    y: np.ndarray,
    padding: Shape,
    relu: bool,
    backward: bool,
) -> np.ndarray:
    words, chunks, _ = _plan(x.shape, y.shape, padding, x.itemsize)
    points = native.empty((POINTS, round_up(y.shape[3], WIDEST_PANEL), x.shape[3]), y.dtype, y)
    spoiled: np.ndarray = native.empty((chunks,), np.dtype(bool), y)
    native.run("winograd_weights", chunks_for(points.size), w, points, backward, words)
    native.run("winograd", chunks, x, points, bias, y, relu, spoiled, words)
    return spoiled


@lru_cache(maxsize=1024)
def _plan(x: Shape, y: Shape, padding: Shape, itemsize: int) -> _Tiling:
    """Low blocks read the weights more often, and narrow ones transform the inputs more often."""
    most, wanted = MOST_CHANNEL_BYTES // itemsize, _wanted_chunks(x, y)
    tiles, filters = _even(_tiles(y), MOST_TILES, TILE_ROWS), _even(y[3], most, WIDEST_PANEL)
    while ceil_div(_tiles(y), tiles) * ceil_div(y[3], filters) < wanted:
        if filters > max(tiles, WIDEST_PANEL):
            filters = _even(y[3], filters - WIDEST_PANEL, WIDEST_PANEL)
        elif tiles > MOST_TILES // 4:
            tiles = _even(_tiles(y), tiles - TILE_ROWS, TILE_ROWS)
        else:
            break
    down = ceil_div(_tiles(y), tiles)
    words = np.array([*x, *y[1:], *padding, tiles, _even(x[3], most, 16), filters], np.int64)
    return _Tiling(words, down * ceil_div(y[3], filters), down)


@lru_cache(maxsize=1024)
def _plan_filter_gradient(x: Shape, y: Shape, padding: Shape, itemsize: int) -> _Tiling:
    """Each block of tiles writes a whole gradient, so those are few and the others shrink."""
    most, wanted = MOST_CHANNEL_BYTES // itemsize, _wanted_chunks(x, y)
    channels, filters = _even(x[3], most, WIDEST_PANEL), _even(y[3], most, 16)
    across = ceil_div(x[3], channels)
    parts = min(ceil_div(wanted, across * ceil_div(y[3], filters)), _tiles(y) // MOST_TILES or 1)
    if parts * across * ceil_div(y[3], filters) < wanted:
        filters = _even(y[3], most // 2, 16)
    tiles = ceil_div(_tiles(y), parts)
    parts = ceil_div(_tiles(y), tiles)
    words = np.array([*x, *y[1:], *padding, tiles, channels, filters], np.int64)
    return _Tiling(words, parts * across * ceil_div(y[3], filters), parts)


def _tiles(y: Shape) -> int:
    return y[0] * ceil_div(y[1], 2) * ceil_div(y[2], 2)


def _wanted_chunks(x: Shape, y: Shape) -> int:
    return max(1, min(WANTED_CHUNKS, POINTS * _tiles(y) * x[3] * y[3] // LEAST_WORK))


def _even(total: int, most: int, multiple: int) -> int:
    """The size of the fewest blocks of at most `most`, which is such a multiple too."""
    return round_up(ceil_div(total, ceil_div(total, most)), multiple)

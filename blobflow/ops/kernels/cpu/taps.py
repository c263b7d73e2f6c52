"""Tables of which pixels a window joins, one for each axis: `TapTable` in loops/windows.hpp."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from . import native
from .calling import chunks_for

Pair = tuple[int, int]


class Tables(NamedTuple):
    down: Any
    across: Any
    taps: int  # about how many each pixel draws on

    def chunks(self, images: Any) -> int:
        return chunks_for(images.size * self.taps // 2)

    def run(self, kernel: str, images: Any, *arguments: Any) -> None:
        """Run a kernel over the pixels of `images`, which is one of the arguments."""
        sizes = (len(images), images.shape[3])
        native.run(kernel, self.chunks(images), *arguments, self.down, self.across, *sizes)


@lru_cache(maxsize=256)
def sliding(large: Pair, small: Pair, window: tuple[Pair, ...], backward: bool) -> Tables:
    """`window` is the kernel's size, stride, padding and dilation. Tap (r, s) is `r * S + s`.

    Forward, each pixel of the small image draws on the large one; backward, the other way round.
    """
    axes = []
    for axis, (kernel, stride, padding, dilation) in enumerate(zip(*window, strict=True)):
        outputs, taps = np.indices((small[axis], kernel)).reshape(2, -1)
        inputs = outputs * stride - padding + taps * dilation
        numbers = taps * window[0][1] if axis == 0 else taps
        inside = (inputs >= 0) & (inputs < large[axis])
        axes.append((outputs[inside], inputs[inside], numbers[inside]))
    return _tables(axes, large, small, backward)


@lru_cache(maxsize=256)
def adaptive(large: Pair, small: Pair, backward: bool) -> Tables:
    axes = []
    for size, bins in zip(large, small, strict=True):
        starts, lengths = bins_along(size, bins)
        outputs, taps = np.nonzero(np.arange(lengths.max()) < lengths[:, None])
        axes.append((outputs, starts[outputs] + taps, taps))
    return _tables(axes, large, small, backward)


def bins_along(size: int, bins: int) -> tuple[Any, Any]:
    """The start and the length of each bin of an adaptive pooling."""
    index = np.arange(bins)
    starts = index * size // bins
    return starts, ((index + 1) * size + bins - 1) // bins - starts


def _tables(axes: list[tuple[Any, Any, Any]], large: Pair, small: Pair, backward: bool) -> Tables:
    tables, taps = [], 1.0
    for axis, (places, sources, numbers) in enumerate(axes):
        sizes = (small[axis], large[axis])
        if backward:
            places, sources, sizes = sources, places, (large[axis], small[axis])
        order = np.argsort(places, kind="stable")
        firsts = np.searchsorted(places[order], np.arange(sizes[0] + 1))
        entries = np.stack([sources[order], numbers[order]], 1).ravel()
        tables.append(np.concatenate([sizes, 3 + sizes[0] + 2 * firsts, entries], dtype=np.int64))
        taps *= len(places) / max(sizes[0], 1)
    return Tables(tables[0], tables[1], max(2, round(taps)))

"""Philox-4x32-10 (Salmon et al., 2011), as in cpu/loops/philox.hpp and cuda/philox.cuh.

The key is the device's seed. The counter is the index of a block of four words and the number of
the task, so any word of any task can be computed without those before it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .cpu import native
from .cpu.calling import chunks_for


def words(key: tuple[int, int], size: int, first_block: int = 0) -> NDArray[np.uint32]:
    """Of the task whose `rng_key` is `key`."""
    result, start = np.empty(size, np.uint32), np.array([*key, first_block], np.uint64)
    native.run("random_words", chunks_for(size), start, result, size)
    return result


def at_least(key: tuple[int, int] | native.Place, least: int, out: NDArray[np.bool_]) -> None:
    """`words >= least`, into a contiguous array."""
    halves = key if isinstance(key, native.Place) else np.array(key, np.uint64)
    native.run("random_mask", chunks_for(out.size), halves, out, out.size, least)


def long_words(key: tuple[int, int], size: int) -> NDArray[np.uint64]:
    """Pairs of words, the first of each as the low half."""
    return words(key, 2 * size).astype("<u4", copy=False).view("<u8")


def threshold(chance: float) -> int:
    """The number that a word is below with that chance."""
    return round(chance * 2**32)


def state(ctx: Any) -> tuple[int, int, int | None]:
    """The `seed, count, live` that end the parameters of a random CUDA kernel."""
    seed, count = ctx.rng_key
    return seed, count, ctx._launch_stream.live_rng

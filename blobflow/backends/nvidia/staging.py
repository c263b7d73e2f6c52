"""Scratch arrays that stand in for operands which a library cannot address."""

from typing import Any

import numpy as np

from .. import elementwise
from .context import Array, Context

VECTOR_BYTES = 16  # the alignment that the fast kernels of both libraries assume
_NOISE_PERIOD = 16381  # a prime, so that the repeats line up with no dimension


def packed_copy(ctx: Context, array: Array) -> Array:
    """A contiguous, aligned copy of `array`."""
    copy = ctx.scratch(array.shape, array.dtype)
    elementwise.copy(ctx, array, copy)  # CuPy's moves one element at a time
    return copy


def zeros(ctx: Context, shape: tuple[int, ...], dtype: Any) -> Array:
    array = ctx.scratch(shape, dtype)
    array.fill(0)
    return array


def noise(ctx: Context, shape: tuple[int, ...], dtype: Any) -> Array:
    """Random values to time kernels on: zeros draw less power, and so run unrealistically fast."""
    array = ctx.scratch(shape, dtype)
    values = np.random.default_rng(0).uniform(-1, 1, min(array.size, _NOISE_PERIOD))
    period = values.astype(dtype).view(np.uint8)
    raw = array.reshape(-1).view(np.uint8)
    filled = period.size
    raw[:filled].set(period)
    while filled < raw.size:
        count = min(filled, raw.size - filled)
        raw[filled : filled + count] = raw[:count]
        filled += count
    return array

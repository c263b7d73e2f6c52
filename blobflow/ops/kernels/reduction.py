"""Reduces the middle dimension of a contiguous (outer, length, inner) array."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from ...devices.arguments import DType, Shape
from ..dtypes import FLOATS, widened
from .cuda import reduction
from .fused.nest import Access, sum_of
from .fused.running import Fused


def reduce(ctx: Any, x: Any, out: Any, kind: str, scale: float) -> None:
    """`out` is (outer, inner). A sum is accumulated in its dtype, widened, and then scaled."""
    computed = widened(out.dtype if kind in ("sum", "prod") else x.dtype)
    if not ctx.on_cuda:
        with np.errstate(all="ignore"):
            result = getattr(x.astype(computed, copy=False), kind)(axis=1)
            np.copyto(out, result if scale == 1 else result * scale, "unsafe")
    elif is_generated(kind, x.shape, out.dtype):
        _sum(x.shape, x.dtype, out.dtype, scale)(ctx, x, out)
    else:
        reduction.run(ctx, x, out, kind, scale, computed)


def is_generated(kind: str, sizes: Shape, dtype: DType) -> bool:
    """Whether it runs as a nest, and so adds in the same order when it is fused."""
    return kind == "sum" and dtype in FLOATS and sizes[1] > 1 and 0 not in sizes


@lru_cache(maxsize=1024)
def _sum(sizes: Shape, given: DType, dtype: DType, scale: float) -> Fused:
    _, length, inner = sizes
    source = Access(0, given, 0, (length * inner, inner, 1))
    return Fused(sum_of(sizes, source, Access(1, dtype, 0, (inner, 0, 1)), scale))

"""Elementwise kernels, from one formula in NumPy and one in CUDA C."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..dtypes import widened
from .cuda import pointwise


class Formula:
    """A kernel: `formula(ctx, *operands, out, computed)`, with the dtype to compute in last."""

    is_cheap = True

    def __init__(self, numpy: Callable[..., Any], cuda: str) -> None:
        self.numpy = numpy
        self.cuda = cuda

    def __call__(self, ctx: Any, *arguments: Any) -> None:
        *operands, out, computed = arguments
        if ctx.on_cuda:
            pointwise.run(ctx, self.cuda, operands, out, computed)
            return
        computed = widened(computed)
        # A GPU gives inf and NaN without a word, and a warning from a worker names no useful line.
        with np.errstate(all="ignore"):
            values = [np.asarray(operand, computed) for operand in operands]
            if isinstance(self.numpy, np.ufunc) and out.dtype == computed:
                self.numpy(*values, out=out)
            else:
                np.copyto(out, self.numpy(*values), "unsafe")


def copy(ctx: Any, source: Any, target: Any) -> None:
    """Broadcasts and converts an array or a number."""
    if ctx.on_cuda:
        pointwise.run(ctx, "a", (source,), target, getattr(source, "dtype", target.dtype))
    else:
        with np.errstate(all="ignore"):
            np.copyto(target, np.asarray(source), "unsafe")

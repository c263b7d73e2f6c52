"""Elementwise kernels, from one formula in NumPy and one in CUDA C."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..dtypes import widened
from .cpu.elementwise import LEAST_TO_SPLIT, in_chunks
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
        elif out.size < LEAST_TO_SPLIT:
            self._on_host(widened(computed), operands, out)
        else:
            in_chunks(partial(self._on_host, widened(computed)), operands, out)

    def _on_host(self, computed: Any, operands: Sequence[Any], out: Any) -> None:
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
    elif target.size < LEAST_TO_SPLIT:
        _copy_on_host((source,), target)
    else:
        in_chunks(_copy_on_host, (source,), target)


def _copy_on_host(sources: Sequence[Any], target: Any) -> None:
    with np.errstate(all="ignore"):
        np.copyto(target, np.asarray(sources[0]), "unsafe")

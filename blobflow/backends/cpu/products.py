"""Matrix products: contractions, or NumPy's BLAS for thin ones, integers and other processors.

BLAS packs both operands again for each block that it is given, and needs the GIL between blocks
and another pass for a bias.
"""

from __future__ import annotations

from functools import lru_cache
from itertools import product
from math import prod
from typing import Any

import numpy as np

from ...devices.arguments import Shape
from ...ir.dtypes import FLOATS, widened
from ...scheduler.engine import split
from ..cuda.kernel import ceil_div
from . import contraction, native
from .calling import MOST_CHUNKS

# On other processors BLAS may have matrix units, which our kernels cannot match.
CONTRACTIONS_PAY = "avx2" in native.INSTRUCTION_SETS
THINNEST_CONTRACTION = 8  # rows and columns

LEAST_WORK = 8 << 20  # multiplications in a chunk of BLAS
SHORTEST_SIDE = 128  # of a block
WANTED_CHUNKS, LONG_SIDE = 16, 512  # more chunks only if their sides stay this long
ROUND = 16  # blocks start on whole vectors


def gemm(
    a: Any,
    b: Any,
    out: Any,
    alpha: float = 1.0,
    beta: float = 0.0,
    bias: Any = None,
    relu: bool = False,
) -> None:
    """`out = alpha * a @ b + beta * out + bias`, and then perhaps a ReLU."""
    computed = widened(a.dtype)
    a, b = a.astype(computed, copy=False), b.astype(computed, copy=False)
    plan = None
    if CONTRACTIONS_PAY and out.dtype == computed and computed in FLOATS and beta in (0, 1):
        divisible = bias is None and not (relu or beta) and out.flags.c_contiguous
        strides = (a.strides, b.strides, out.strides)
        plan = _plan(out.shape, a.shape[-1], out.itemsize, strides, divisible)
    if plan is not None and (bias is None or out.ndim == 2):
        plan.run(a, b, out, bias, relu, alpha, bool(beta))
    elif out.size * a.shape[-1] < 2 * LEAST_WORK:
        _multiply(a, b, out, alpha, beta, bias, relu)
    else:
        _multiply_blocks(a, b, out, alpha, beta, bias, relu)


@lru_cache(maxsize=1024)
def _plan(
    shape: Shape, depth: int, itemsize: int, strides: tuple[Shape, ...], divisible: bool
) -> contraction.Contraction | None:
    *batch, height, width = shape
    a, b, out = ([stride // itemsize for stride in own] for own in strides)
    groups = list(zip(batch, a, b, out, strict=False))
    is_scattered = len(contraction.merged(groups)) > contraction.MOST_DIMENSIONS
    if is_scattered or min(height, width) < THINNEST_CONTRACTION:
        return None
    axes = ([(height, a[-2], out[-2])], [(width, b[-1], out[-1])], [(depth, a[-1], b[-2])])
    return contraction.plan(*axes, groups, divisible=divisible)


def _multiply_blocks(
    a: Any, b: Any, out: Any, alpha: float, beta: float, bias: Any, relu: bool
) -> None:
    blocks = _blocks(out.shape, a.shape[-1])

    def chunk(index: int) -> None:
        *batch, rows, columns = block = blocks[index]
        operands = (a[*batch, rows], b[*batch, :, columns], out[block])
        _multiply(*operands, alpha, beta, None if bias is None else bias[columns], relu)

    split(chunk, len(blocks))


def _multiply(a: Any, b: Any, out: Any, alpha: float, beta: float, bias: Any, relu: bool) -> None:
    with np.errstate(all="ignore"):
        result = np.matmul(a, b, out=out if out.dtype == a.dtype and not beta else None)
        if alpha != 1:
            result *= alpha
        if beta:
            result += beta * out.astype(a.dtype, copy=False)
        if bias is not None:
            result += bias
        if relu:
            np.maximum(result, 0, out=result)
        if result is not out:
            out[...] = result


@lru_cache(maxsize=1024)
def _blocks(shape: Shape, depth: int) -> list[tuple[slice, ...]]:
    *batch, height, width = shape
    most = min(MOST_CHUNKS, prod(shape) * depth // LEAST_WORK)
    counts: list[int] = []
    for size in batch:
        counts.append(min(size, most // prod(counts)))
    down = across = 1
    while 2 * (count := prod(counts) * down * across) <= most:
        half = max(height // down, width // across) // 2
        if half < (SHORTEST_SIDE if count < WANTED_CHUNKS else LONG_SIDE):
            break
        if height // down >= width // across:
            down *= 2
        else:
            across *= 2
    sides = [ceil_div(size, count) for size, count in zip(batch, counts, strict=True)]
    sides += [
        ceil_div(size, count * ROUND) * ROUND for size, count in ((height, down), (width, across))
    ]
    cuts = (
        [slice(start, start + side) for start in range(0, size, side)]
        for size, side in zip(shape, sides, strict=True)
    )
    return list(product(*cuts))

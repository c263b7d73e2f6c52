"""Matrix products by NumPy's BLAS, a block of the result in each chunk."""

from __future__ import annotations

from functools import lru_cache
from itertools import product
from math import prod
from typing import Any

import numpy as np

from ....devices.arguments import Shape
from ....scheduler.chunks import split
from ...dtypes import widened
from ..cuda.kernel import ceil_div
from .calling import MOST_CHUNKS

LEAST_WORK = 8 << 20  # multiplications in a chunk
# BLAS packs the operands again for every block, which costs a side this long about 2%.
LONG_SIDE, SHORTEST_SIDE = 256, 128
WANTED_CHUNKS = 16  # beyond these, only for blocks with long sides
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
    if out.size * a.shape[-1] < 2 * LEAST_WORK:
        _multiply(a, b, out, alpha, beta, bias, relu)
        return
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
        if half < (SHORTEST_SIDE if count < WANTED_CHUNKS else 2 * LONG_SIDE):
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

"""Softmax over the middle dimension of contiguous (outer, length, inner) arrays.

"masked" is attention's softmax, which cuDNN lacks: a row that is all -inf gives zeros. With
`causal_rows`, rows come in groups of that many, and row i of a group sees columns 0 to i.

Rows that lie together in memory are written as nests, so that a recording fuses them with the
scale, mask and dropout around them. The others go to cuDNN.
"""

from __future__ import annotations

import math
from typing import Any

from .. import ir
from ..devices.arguments import Shape
from . import libraries
from .cpu import softmax as cpu
from .cpu.dry_run import listed
from .cuda.kernel import ceil_div, is_aligned, load
from .elementwise import Formula
from .fused.nest import LONGEST_ROW
from .fused.written import Operand, Sketch, Written

ALGORITHMS = ("accurate", "fast", "log", "masked")
WARPS = 4

_DIFFERENCE, _PRODUCT = Formula(lambda a, b: a - b), Formula(lambda a, b: a * b)
_EXP, _LOG, _INVERSE = Formula(ir.exp), Formula(ir.log), Formula(lambda total: 1 / total)
_FINITE = Formula(lambda largest: ir.where(largest == -math.inf, 0, largest))
_NOT_ZERO = Formula(lambda total: ir.where(total == 0, 1, total))
_GRADIENT = Formula(lambda y, dy, mean: (dy - mean) * y)
_LOG_GRADIENT = Formula(lambda y, dy, total: dy - ir.exp(y) * total)


def is_generated(sizes: Shape, causal_rows: int = 0) -> bool:
    return sizes[0] > 0 and 1 < sizes[1] <= LONGEST_ROW and sizes[2] == 1 and not causal_rows


@Written
def of_rows(x: Operand, y: Operand, algorithm: str, causal_rows: int) -> Sketch:
    rows = Sketch(x.shape, (1, 2), x.dtype)
    shifted = rows.load(x)
    if algorithm != "fast":
        largest = rows.sum(shifted, kind="max")
        largest = rows.apply(_FINITE, largest) if algorithm == "masked" else largest
        shifted = rows.apply(_DIFFERENCE, shifted, largest)
    powers = rows.apply(_EXP, shifted)
    total = rows.sum(powers)
    total = rows.apply(_NOT_ZERO, total) if algorithm == "masked" else total
    if algorithm == "log":
        rows.store(y, rows.apply(_DIFFERENCE, shifted, rows.apply(_LOG, total), to=y.dtype))
    else:
        rows.store(y, rows.apply(_PRODUCT, powers, rows.apply(_INVERSE, total), to=y.dtype))
    return rows


@Written
def gradient_of_rows(y: Operand, dy: Operand, dx: Operand, algorithm: str) -> Sketch:
    rows = Sketch(y.shape, (1, 2), y.dtype)
    result, grad = rows.load(y), rows.load(dy)
    total = rows.sum(grad if algorithm == "log" else rows.apply(_PRODUCT, grad, result))
    formula = _LOG_GRADIENT if algorithm == "log" else _GRADIENT
    rows.store(dx, rows.apply(formula, result, grad, total, to=dx.dtype))
    return rows


@listed
def forward(ctx: Any, x: Any, y: Any, algorithm: str, causal_rows: int) -> None:
    if x.size == 0:
        return
    if is_generated(x.shape, causal_rows):
        of_rows(ctx, x, y, algorithm, 0)
    elif not ctx.on_cuda:
        cpu.forward(x, y, algorithm, causal_rows)
    elif _for_cudnn(algorithm, x) and libraries.softmax.forward(ctx, x, y, algorithm):
        _launch(ctx, "spoil_empty_rows", algorithm, x, y, (x, y), rows_a_warp=32)
    else:
        own_forward(ctx, x, y, None, algorithm, 1.0, causal_rows)


@listed
def backward(ctx: Any, y: Any, dy: Any, dx: Any, algorithm: str) -> None:
    if is_generated(y.shape):
        gradient_of_rows(ctx, y, dy, dx, algorithm)
    elif not ctx.on_cuda:
        cpu.backward(y, dy, dx, algorithm)
    elif not (_for_cudnn(algorithm, dy) and libraries.softmax.backward(ctx, y, dy, dx, algorithm)):
        own_backward(ctx, y, dy, dx, algorithm, 1.0)


def own_forward(
    ctx: Any, x: Any, y: Any, log_totals: Any, algorithm: str, scale: float, causal_rows: int
) -> None:
    """Of `scale * x`, on a GPU. `y` may be narrower than `x`."""
    _launch(ctx, "forward", algorithm, x, y, (x, y, log_totals), scale, causal_rows)


def own_backward(ctx: Any, y: Any, dy: Any, dx: Any, algorithm: str, scale: float) -> None:
    """`dy` may be wider than the other two."""
    _launch(ctx, "backward", algorithm, dy, dx, (y, dy, dx), scale)


def _for_cudnn(algorithm: str, source: Any) -> bool:
    """A slice may start anywhere, and cuDNN does not promise to cope with that."""
    return algorithm != "masked" and is_aligned(source)


def _launch(
    ctx: Any,
    name: str,
    algorithm: str,
    source: Any,
    target: Any,
    arrays: Any,
    *settings: float,
    rows_a_warp: int = 1,
) -> None:
    outer, length, inner = source.shape
    rows, mode = outer * inner, ALGORITHMS.index(algorithm)
    kernel = load("softmax.cu", name, T=source.dtype, OUT=target.dtype, ALGORITHM=mode)
    kernel(
        ctx,
        (ceil_div(rows, WARPS * rows_a_warp), 1),
        (32, WARPS),
        *arrays,
        rows,
        length,
        inner,
        *settings,
    )

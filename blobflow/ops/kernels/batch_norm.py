"""Batch norm of a (rows, channels) matrix in four passes. batch_norm.cu describes the arrays.

Matrices start on 16 bytes and are contiguous, except that a gradient's rows may be further apart.
"""

from __future__ import annotations

import itertools
from functools import lru_cache
from typing import Any

from .columns import tiling
from .cost import cheap
from .cpu import batch_norm as cpu
from .cpu.batch_norm import row_step
from .cuda.kernel import Kernel, ceil_div, load, vector_width

# Which values a ReLU let through: no ReLU, to be worked out again from x, or stored as bits.
NO_MASK, RECOMPUTED, STORED = range(3)
MOST_PARTS = 8

# Each kernel's macros, besides those of the types and the vector width.
_MACROS = {
    "measure": (),
    "normalize": ("RESIDUAL", "RELU"),
    "normalize_parts": ("ENTRIES",),
    "backward_sums": ("MORE", "MASK", "KEEP"),
    "backward_input": ("MASK",),
}


def mask_shape(dtype: Any, rows: int, channels: int) -> tuple[int, int]:
    return rows, channels // vector_width(dtype, True, channels)


def measure(
    ctx: Any,
    x: Any,
    weight: Any,
    bias: Any,
    stats: Any,
    running_mean: Any,
    running_var: Any,
    counter: Any,
    momentum: float,
    eps: float,
) -> None:
    if ctx.on_cuda:
        shape, kind = x.shape, _parameter_dtype(weight, bias, running_mean, stats)
        stream = ctx._launch_stream
        kernel, grid, block, nbytes = _plan("measure", stream.processors, shape, x.dtype, kind)
        arrays = (x, weight, bias, stats, running_mean, running_var, counter)
        scratch = (ctx.workspace_address(nbytes), stream.counters.ptr)
        kernel(ctx, grid, block, *arrays, *scratch, *shape, momentum, eps)
    else:
        cpu.measure(x, weight, bias, stats, running_mean, running_var, counter, momentum, eps)


def recall(
    ctx: Any, mean: Any, variance: Any, weight: Any, bias: Any, stats: Any, eps: float
) -> None:
    if ctx.on_cuda:
        kernel = load("batch_norm.cu", "recall", T=stats.dtype, P=mean.dtype, V=1)
        grid = (ceil_div(len(mean), 256), 1)
        kernel(ctx, grid, (256, 1), mean, variance, weight, bias, stats, len(mean), eps)
    else:
        cpu.write_stats(mean, variance, weight, bias, stats, eps)


@cheap
def normalize(ctx: Any, x: Any, stats: Any, residual: Any, y: Any, passed: Any, relu: bool) -> None:
    if ctx.on_cuda:
        shape, processors = x.shape, ctx._launch_stream.processors
        kernel, grid, block, _ = _plan(
            "normalize", processors, shape, x.dtype, stats.dtype, residual is not None, relu
        )
        kernel(ctx, grid, block, x, stats, residual, y, passed, *shape)
    else:
        cpu.normalize(x, stats, residual, y, passed, relu)


@cheap
def normalize_parts(ctx: Any, *arguments: Any) -> None:
    """An x and its stats for each part; y, which takes them side by side; each part's `relu`."""
    *inputs, y, relus = arguments
    parts = list(zip(inputs[::2], inputs[1::2], relus, strict=True))
    starts = list(itertools.accumulate((x.shape[1] for x, _, _ in parts), initial=0))
    if not ctx.on_cuda:
        for (x, stats, relu), start in zip(parts, starts, strict=False):
            normalize(ctx, x, stats, None, y[:, start : start + x.shape[1]], None, relu)
        return
    table = [
        number
        for (x, stats, relu), stop in zip(parts, starts[1:], strict=True)
        for number in (x.data.ptr, stats.data.ptr, x.shape[1], stop, relu)
    ]
    table += [0] * (5 * MOST_PARTS - len(table))
    kernel, grid, block, _ = _plan(
        "normalize_parts",
        ctx._launch_stream.processors,
        y.shape,
        y.dtype,
        inputs[1].dtype,
        len(table),
    )
    kernel(ctx, grid, block, y, *y.shape, *table)


def backward(
    ctx: Any,
    grad: Any,
    more: Any,
    x: Any,
    stats: Any,
    passed: Any,
    kept: Any,
    weight_grad: Any,
    bias_grad: Any,
    dx: Any,
    mask: int,
    training: bool,
) -> None:
    """Of `grad + more`, masked by a ReLU. With `more` or a stored mask, that goes to `kept`."""
    rows, channels = shape = x.shape
    weight_of_rows = 1 / rows if training and rows else 0
    g, mask_of_g = (grad, mask) if kept is None else (kept, NO_MASK)
    if ctx.on_cuda:
        problem = (ctx._launch_stream.processors, shape, x.dtype)
        macros = (more is not None, mask, kept is not None)
        kernel, grid, block, nbytes = _plan("backward_sums", *problem, stats.dtype, *macros)
        parts = ctx.workspace_address(nbytes)
        numbers = (rows, row_step(grad), row_step(more), channels)
        kernel(ctx, grid, block, grad, more, x, stats, passed, kept, parts, *numbers)
        kind = _parameter_dtype(weight_grad, bias_grad, stats)
        kernel = _plan("backward_input", *problem, kind, mask_of_g)[0]
        arrays = (g, x, stats, parts, dx, weight_grad, bias_grad)
        kernel(ctx, grid, block, *arrays, rows, row_step(g), channels, grid[1], weight_of_rows)
    else:
        outputs = (kept, weight_grad, bias_grad, dx)
        cpu.backward(grad, more, x, stats, passed, *outputs, mask, mask_of_g, weight_of_rows)


@lru_cache(maxsize=4096)
def _plan(
    name: str, processors: int, shape: tuple[int, int], dtype: Any, parameters: Any, *macros: int
) -> tuple[Kernel, tuple[int, int], tuple[int, int], int]:
    """The kernel, its grid and block, and the bytes of workspace that sums need."""
    width, grid, block, part_bytes = tiling(processors, dtype, True, *shape)
    settings = dict(zip(_MACROS[name], macros, strict=True))
    kernel = load("batch_norm.cu", name, T=dtype, V=width, P=parameters, **settings)
    return kernel, grid, block, part_bytes


def _parameter_dtype(*candidates: Any) -> Any:
    for array in candidates:
        if array is not None:
            return array.dtype
    return None

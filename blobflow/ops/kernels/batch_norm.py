"""Batch norm of a (rows, channels) matrix in four passes. batch_norm.cu describes the arrays.

Matrices start on 16 bytes and are contiguous, except that a gradient's rows may be further apart.
"""

from __future__ import annotations

import itertools
from functools import lru_cache
from typing import Any

import numpy as np

from .columns import tiling
from .cost import cheap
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
        return
    rows = len(x)
    with np.errstate(all="ignore"):
        wide = x.astype(stats.dtype, copy=False)
        mean = _column_sums(wide) / rows
        centred = wide - mean
        variance = np.einsum("rc,rc->c", centred, centred) / rows
        _write_stats(stats, mean, variance, weight, bias, eps)
        if running_mean is not None:
            share = 1 / int(counter) if momentum < 0 else momentum
            running_mean[...] = (1 - share) * running_mean + share * mean
            running_var[...] = (1 - share) * running_var + share * variance * rows / (rows - 1)
            if counter is not None and momentum >= 0:
                counter += 1


def recall(
    ctx: Any, mean: Any, variance: Any, weight: Any, bias: Any, stats: Any, eps: float
) -> None:
    if ctx.on_cuda:
        kernel = load("batch_norm.cu", "recall", T=stats.dtype, P=mean.dtype, V=1)
        grid = (ceil_div(len(mean), 256), 1)
        kernel(ctx, grid, (256, 1), mean, variance, weight, bias, stats, len(mean), eps)
        return
    with np.errstate(all="ignore"):
        _write_stats(stats, mean, variance.astype(stats.dtype), weight, bias, eps)


@cheap
def normalize(ctx: Any, x: Any, stats: Any, residual: Any, y: Any, passed: Any, relu: bool) -> None:
    if ctx.on_cuda:
        shape, processors = x.shape, ctx._launch_stream.processors
        kernel, grid, block, _ = _plan(
            "normalize", processors, shape, x.dtype, stats.dtype, residual is not None, relu
        )
        kernel(ctx, grid, block, x, stats, residual, y, passed, *shape)
        return
    with np.errstate(all="ignore"):
        values = _affine(x, stats)
        if residual is not None:
            values += residual
        if passed is not None and passed.size:
            passed[...] = np.packbits(values.reshape(*passed.shape, -1) > 0, 2, "little")[..., 0]
        y[...] = np.maximum(values, 0, out=values) if relu else values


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
        numbers = (rows, _row_step(grad), _row_step(more), channels)
        kernel(ctx, grid, block, grad, more, x, stats, passed, kept, parts, *numbers)
        kind = _parameter_dtype(weight_grad, bias_grad, stats)
        kernel = _plan("backward_input", *problem, kind, mask_of_g)[0]
        arrays = (g, x, stats, parts, dx, weight_grad, bias_grad)
        kernel(ctx, grid, block, *arrays, rows, _row_step(g), channels, grid[1], weight_of_rows)
        return
    with np.errstate(all="ignore"):
        wide = grad.astype(stats.dtype, copy=False)
        wide = _masked(wide if more is None else wide + more, x, stats, passed, mask)
        mean, inverse_std, scale, _ = stats
        values = x - mean
        total, moment = _column_sums(wide), np.einsum("rc,rc->c", wide, values)
        results = ((kept, wide), (weight_grad, moment * inverse_std), (bias_grad, total))
        for target, result in results:
            if target is not None:
                target[...] = result
        if dx is not None:
            share = -scale * weight_of_rows
            values *= share * moment * inverse_std**2
            values += share * total
            dx[...] = wide * scale + values if weight_of_rows else wide * scale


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


def _row_step(matrix: Any) -> int:
    return 0 if matrix is None else int(matrix.strides[0] // matrix.itemsize)


def _column_sums(matrix: Any) -> Any:
    return np.ones(len(matrix), matrix.dtype) @ matrix


def _write_stats(stats: Any, mean: Any, variance: Any, weight: Any, bias: Any, eps: float) -> None:
    stats[0] = mean
    stats[1] = 1 / np.sqrt(variance + eps)
    stats[2] = stats[1] if weight is None else stats[1] * weight
    stats[3] = 0 if bias is None else bias


def _affine(x: Any, stats: Any) -> Any:
    values = x - stats[0]
    values *= stats[2]
    values += stats[3]
    return values


def _masked(g: Any, x: Any, stats: Any, passed: Any, mask: int) -> Any:
    if mask == NO_MASK or not g.size:
        return g
    if mask == RECOMPUTED:
        positive = _affine(x, stats) > 0
    else:
        width = x.size // passed.size
        positive = np.unpackbits(passed[..., None], 2, width, "little").reshape(x.shape)
    return np.where(positive, g, g.dtype.type(0))

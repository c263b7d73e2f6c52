"""Batch normalisation. An add and a ReLU that follow it join its kernels, forward and backward."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...devices.arguments import Shape
from ..core import autograd, fusion, gradients, later, raw
from ..core import layout as layouts
from ..core.launch import launch
from ..core.tensor import Tensor
from ..dtypes import int64, require_float, uint8, widened
from ..kernels import batch_norm as kernels
from ..kernels.batch_norm import NO_MASK, RECOMPUTED, STORED


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | None = 0.1,
    eps: float = 1e-5,
    *,
    counter: Tensor | None = None,
) -> Tensor:
    """Normalises dimension 1. A 16-bit input may have float32 parameters.

    `counter` counts the training batches; with `momentum=None` they all weigh the same.
    """
    _check(input, running_mean, running_var, weight, bias, training, momentum, eps, counter)
    x = _as_rows(input)
    stats = raw.new(x.device, (4, x.shape[1]), widened(x.dtype))
    parameters = [None if p is None else raw.contiguous(p) for p in (weight, bias)]
    if not training:
        running = [None if r is None else raw.contiguous(r) for r in (running_mean, running_var)]
        launch("batch_norm scale", kernels.recall, (*running, *parameters), (stats,), eps)
    elif x.shape[0]:
        if momentum is None and counter is not None:
            counter += 1
        launch(
            "batch_norm statistics",
            kernels.measure,
            (x, *parameters),
            (stats,),
            -1.0 if momentum is None else momentum,
            eps,
            updates=(running_mean, running_var, counter),
        )
    layout = layouts.packed(input.shape, x.dtype, _channels_last(len(input.shape)))
    arguments = (input, weight, bias, x, stats, training)
    return later.put_off(_normalize, x.device, layout, *arguments, residual=None, relu=False)


def _normalize(
    input: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    x: Tensor,
    stats: Tensor,
    training: bool,
    residual: Tensor | None,
    relu: bool,
    filled: Tensor | None = None,
) -> Tensor:
    """`filled` is the result, if another task computes it."""
    inputs, shape = (input, weight, bias, residual), input.shape
    mask = NO_MASK if not relu else RECOMPUTED if residual is None else STORED
    passed = None
    if mask == STORED and autograd.wanted(*inputs):
        passed = raw.new(x.device, kernels.mask_shape(x.dtype, *x.shape), uint8)
    name = f"batch_norm{'' if residual is None else '+add'}{'+relu' if relu else ''}"
    result = filled
    if result is None:
        result, y = _new(x, shape)
        added = None if residual is None else _as_rows(residual)
        launch(name, kernels.normalize, (x, stats, added), (y, passed), relu)
    dtypes = [None if parameter is None else parameter.dtype for parameter in (weight, bias)]

    def backward(
        grad: Tensor, needs: list[bool], x: Tensor, stats: Tensor, passed: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        terms = [_as_rows(term, spaced=True) for term in gradients.terms_of(grad, 2)]
        g, more = terms if len(terms) == 2 else (terms[0], None)
        # The gradient behind the ReLU is stored if that saves the second pass any reading.
        keep = more is not None or mask == STORED
        inner, kept = _new(x, shape) if keep else (grad, None)
        weight_grad, bias_grad = (
            raw.new(x.device, x.shape[1:], dtype) if need and dtype is not None else None
            for need, dtype in zip(needs[1:3], dtypes, strict=True)
        )
        slopes = raw.new(x.device, (2, x.shape[1]), stats.dtype)
        reads, outputs = (g, more, x, stats, passed), (kept, weight_grad, bias_grad, slopes)
        launch(f"{name} backward sums", kernels.backward_sums, reads, outputs, mask, training)
        input_grad = None
        if needs[0]:
            input_grad, dx = _new(x, shape)
            reads = (kept, x, stats, slopes) if keep else (g, x, stats, slopes)  # type: ignore[assignment]
            left = NO_MASK if keep else mask
            launch(f"{name} backward", kernels.backward_input, reads, (dx,), left)
        return input_grad, weight_grad, bias_grad, inner

    return autograd.attach(result, "batch_norm", inputs, backward, x, stats, passed)


def _join(tensors: Sequence[Tensor], dim: int) -> tuple[Tensor, list[Tensor]] | None:
    """Put-off batch norms that are joined along the channels write straight into the result."""
    first = tensors[0]
    recipes: list[Any] = [later.recipe_of(part) for part in tensors]
    if dim != 1 or len(tensors) > kernels.MOST_PARTS or not first._layout.size:
        return None
    for part, recipe in zip(tensors, recipes, strict=True):
        if (
            recipe is None
            or recipe.make is not _normalize
            or recipe.options["residual"] is not None
        ):
            return None
        if part.dtype != first.dtype or part.shape[1] % 8 or not part.shape[1]:
            return None
    widths = [part.shape[1] for part in tensors]
    shape = (first.shape[0], sum(widths), *first.shape[2:])
    result = raw.new(first.device, shape, first.dtype, _channels_last(len(shape)))
    inputs = [operand for recipe in recipes for operand in recipe.arguments[3:5]]
    relus = tuple(recipe.options["relu"] for recipe in recipes)
    launch("batch_norm+cat", kernels.normalize_parts, inputs, (_as_rows(result),), relus)
    parts, start = [], 0
    for recipe, width in zip(recipes, widths, strict=True):
        place = layouts.strided(
            (shape[0], width, *shape[2:]), result.dtype, result._layout.strides, start
        )
        filled = raw.over(result._blob, place)
        parts.append(recipe.make(*recipe.arguments, **recipe.options, filled=filled))
        start += width
    return result, parts


fusion.JOINERS.append(_join)


def _channels_last(ndim: int) -> Shape:
    return (0, *range(2, ndim), 1)


def _new(like: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
    """A Tensor of `shape`, and the same memory as a matrix `like`."""
    result = raw.new(like.device, shape, like.dtype, _channels_last(len(shape)))
    return result, raw.over(result._blob, layouts.packed(like.shape, like.dtype))


def _as_rows(x: Tensor, spaced: bool = False) -> Tensor:
    """As the kernels' matrix. With `spaced`, a slice of the channels (from `cat`) is not copied."""
    shape = (math.prod(x.shape[2:]) * x.shape[0], x.shape[1])
    rows = layouts.reshaped(layouts.permuted(x._layout, _channels_last(len(x.shape))), shape)
    per_load = 16 // x.dtype.itemsize
    if rows is not None and rows.offset % per_load == 0:
        apart = spaced and rows.strides[1] == 1 and rows.strides[0] % per_load == 0
        if rows.contiguous or apart:
            return raw.over(x._blob, rows)
    copy = raw.copy_into(raw.new(x.device, x.shape, x.dtype, _channels_last(len(x.shape))), x)
    return raw.over(copy._blob, layouts.packed(shape, x.dtype))


def _check(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float | None,
    eps: float,
    counter: Tensor | None,
) -> None:
    raw.check_tensors("batch_norm", input, running_mean, running_var, weight, bias, counter)
    require_float("batch_norm", input=input)
    shape = input.shape
    if len(shape) < 2 or (training and input._layout.size == shape[1] > 0):
        raise ValueError(
            "batch_norm needs an input of shape (N, C, ...) with more than one value for each "
            f"channel in training, not {shape}"
        )
    given = [item for item in (running_mean, running_var, weight, bias) if item is not None]
    for item in given:
        if item.shape != shape[1:2]:
            raise ValueError(f"batch_norm got a parameter of shape {item.shape} for input {shape}")
        if item.dtype != given[0].dtype or item.dtype not in (input.dtype, widened(input.dtype)):
            dtypes = ", ".join(str(each.dtype) for each in given)
            raise TypeError(f"batch_norm got parameters of {dtypes} for an input of {input.dtype}")
    if running_mean is None or running_var is None:
        if not training or running_mean is not running_var:
            raise ValueError("batch_norm needs both running statistics, or in training neither")
    elif training and not (running_mean._layout.contiguous and running_var._layout.contiguous):
        raise ValueError("batch_norm can update only contiguous running statistics")
    elif training and momentum is None and counter is None:
        raise ValueError("batch_norm needs a counter when momentum is None")
    if counter is not None and (counter.dtype != int64 or counter.shape):
        raise TypeError(f"the counter must be a 0-d int64, not {counter.dtype}{counter.shape}")
    if not eps >= 0 or not (momentum is None or momentum >= 0):
        raise ValueError(
            f"batch_norm got eps={eps} and momentum={momentum}; neither may be negative"
        )

"""Reductions over dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ...devices.arguments import DType, Shape
from ..core import autograd, lookup, raw
from ..core import layout as layouts
from ..core.launch import launch
from ..core.tensor import Tensor
from ..core.views import as_dim
from ..core.watching import watchers
from ..dtypes import FLOATS, as_float, float64, int64, tensor_dtype
from ..kernels import reduction, sequences

Dims = int | Sequence[int] | None


def as_dims(dim: Dims, ndim: int) -> Shape:
    if dim is None:
        return tuple(range(ndim))
    dims = [as_dim(one, ndim) for one in (dim if isinstance(dim, (tuple, list)) else (dim,))]
    if len(set(dims)) != len(dims):
        raise ValueError(f"dimensions {dim} name one twice")
    return tuple(sorted(dims)) if ndim else ()


def reduced_dims(dim: Dims, ndim: int) -> Shape:
    """As `as_dims`, but an empty sequence means all, as it does to PyTorch's `sum`."""
    return as_dims(dim, ndim) or tuple(range(ndim))


def reduce(
    name: str, kind: str, x: Tensor, dims: Shape, keepdim: bool, dtype: DType, scale: float = 1
) -> Tensor:
    """Outside autograd. `kind` is one of `reduction.KINDS`; arg kinds count in logical order."""
    order = x._layout.order
    if kind.startswith("arg") and len(dims) > 1:
        order = tuple(range(len(order)))
    # The kernel wants the reduced dimensions side by side, which they often are in memory.
    places = sorted(order.index(dim) for dim in dims)
    if not places or places[-1] - places[0] + 1 != len(places):
        order = tuple(sorted(order, key=lambda dim: dim in dims))
        places = list(range(len(order) - len(dims), len(order)))
    sizes = tuple(x.shape[dim] for dim in order)
    start, stop = (places[0], places[-1] + 1) if places else (len(sizes), len(sizes))
    outer, length, inner = lookup.three_sizes(sizes, start, stop)
    source = raw.reshape(raw.contiguous(raw.permute(x, order)), (outer, length, inner))

    result = raw.new(x.device, _kept_shape(x.shape, dims), dtype, order)
    flat = raw.over(result._blob, layouts.packed((outer, inner), dtype))
    launch(name, reduction.reduce, (source,), (flat,), kind, scale)
    if watchers:
        for watcher in watchers.copy():
            watcher.reduced(name, kind, x, dims, scale, result)
    if keepdim:
        return result
    return raw.reshape(result, tuple(size for dim, size in enumerate(x.shape) if dim not in dims))


def _kept_shape(shape: Shape, dims: Shape) -> Shape:
    return tuple(1 if dim in dims else size for dim, size in enumerate(shape))


def spread(grad: Tensor, shape: Shape, dims: Shape) -> Tensor:
    """A view of a reduction's result, repeated along the dimensions that were reduced."""
    kept = raw.reshape(grad, _kept_shape(shape, dims))
    return raw.over(kept._blob, layouts.expanded(kept._layout, shape))


def accumulating(x: Tensor, dtype: Any) -> tuple[Tensor, DType]:
    """The input and the dtype of a sum or product: the one asked for, or for integers int64."""
    if dtype is not None:
        x = x.to(tensor_dtype(dtype))
    elif x.dtype not in FLOATS:
        return x, int64
    return x, x.dtype


def sum(input: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    raw.check_tensors("sum", input)
    shape, dims = input.shape, reduced_dims(dim, len(input.shape))
    input, dtype = accumulating(input, dtype)
    result = reduce("sum", "sum", input, dims, keepdim, dtype)
    return autograd.attach(result, "sum", (input,), lambda grad, _: (spread(grad, shape, dims),))


def mean(input: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    raw.check_tensors("mean", input)
    shape, dims = input.shape, reduced_dims(dim, len(input.shape))
    count = math.prod(shape[one] for one in dims)
    scale = 1 / count if count else math.nan
    if input.dtype not in FLOATS:  # float32 could not even count the elements of a large mask
        total = reduce("mean", "sum", input, dims, keepdim, float64, scale)
        return raw.converted(total, as_float(input.dtype))
    result = reduce("mean", "sum", input, dims, keepdim, input.dtype, scale)
    return autograd.attach(
        result, "mean", (input,), lambda grad, _: (spread(grad * scale, shape, dims),)
    )


def cumsum(input: Tensor, dim: int, *, dtype: Any = None) -> Tensor:
    raw.check_tensors("cumsum", input)
    dim = as_dim(dim, len(input.shape))
    sizes = lookup.three_sizes(input.shape, dim, dim + 1)
    input, dtype = accumulating(input, dtype)

    def running(x: Tensor, backwards: bool) -> Tensor:
        result = raw.new(x.device, x.shape, dtype)
        source, target = raw.reshape(raw.contiguous(x), sizes), raw.reshape(result, sizes)
        launch("cumsum", sequences.running_sum, (source,), (target,), backwards)
        return result

    result = running(input, False)
    return autograd.attach(result, "cumsum", (input,), lambda grad, _: (running(grad, True),))


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """Undo a broadcast from `shape`, outside autograd."""
    padded = (1,) * (len(x.shape) - len(shape)) + shape
    dims = tuple(dim for dim, size in enumerate(padded) if size != x.shape[dim])
    return raw.reshape(reduce("sum", "sum", x, dims, True, x.dtype) if dims else x, shape)

"""Picking elements by index. One out of range fails the task."""

from __future__ import annotations

import math
from typing import NamedTuple

from ...devices.arguments import as_count
from ...ir import layout as layouts
from ...ir.dtypes import int64
from ...tensors import autograd, raw, views
from ...tensors.modes import no_grad
from ...tensors.tensor import Tensor
from ..core import lookup
from ..core.registry import op
from . import choice, factories, logic


@op
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    table, dim, places = rows_of("index_select", input, dim, index)
    result = lookup.take("index_select", table, places, dim, dim + 1)
    return result if input.shape else result.reshape(())


def rows_of(
    name: str, x: Tensor, dim: int, index: Tensor, wraps: bool = False
) -> tuple[Tensor, int, Tensor]:
    """`x` with at least one dimension, `dim` from the front, and the checked vector `index`."""
    lookup.check_index(name, x, index)
    if len(index.shape) > 1:
        raise ValueError(f"{name} cannot take an index of shape {index.shape} from shape {x.shape}")
    table, dim = x if x.shape else x[None], views.as_dim(dim, len(x.shape))
    index = raw.reshape(index, (index.numel(),))
    return table, dim, lookup.locate(index, table.shape[dim], wraps=wraps)


@op
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """`result[i, j, k] = input[i, index[i, j, k], k]` for `dim=1`."""
    places, start, stop, along = places_of("gather", input, dim, index)
    return lookup.take("gather", input, places, start, stop, along=along)


class Places(NamedTuple):
    """As `lookup` takes them."""

    places: Tensor
    start: int
    stop: int
    along: int | None


def places_of(name: str, input: Tensor, dim: int, index: Tensor) -> Places:
    """Where `gather` reads. First and last dimensions that repeat the index are taken whole."""
    lookup.check_index(name, input, index)
    shape, dim = input.shape or (1,), views.as_dim(dim, len(input.shape))
    if not index.numel():
        return Places(raw.new(input.device, index.shape, int64), 0, input.ndim, None)
    if max(len(index.shape), 1) != len(shape) or any(
        index.shape[other] > shape[other] for other in range(len(shape)) if other != dim
    ):
        raise ValueError(
            f"{name} along dimension {dim} got an index of shape {index.shape} for shape "
            f"{input.shape}"
        )
    start, stop = 0, input.ndim
    if index._layout.repeats:
        sizes = zip(index.shape, shape, index._layout.strides, strict=True)
        is_repeated = [own == size > 1 and not step for own, size, step in sizes]
        is_repeated[dim] = False
        start, stop = is_repeated.index(False), stop - is_repeated[::-1].index(False)
        index = index[(*[0] * start, ..., *[0] * (len(shape) - stop))]
        shape, dim = shape[start:stop], dim - start
    base = None
    for other, size in enumerate(index.shape):
        if other != dim and size > 1:
            step = max(math.prod(shape[other + 1 :]), 1)
            offsets = factories.arange(0, size * step, step, device=input.device)
            offsets = raw.reshape(offsets, (size, *[1] * (len(shape) - other - 1)))
            base = offsets if base is None else base + offsets
    places = lookup.locate(index, shape[dim], math.prod(shape[dim + 1 :]), base)
    return Places(places, start, stop, dim if places.shape else None)


@op
def take(input: Tensor, index: Tensor) -> Tensor:
    """From the flattened `input`. A negative index counts from its end."""
    lookup.check_index("take", input, index)
    return lookup.take(
        "take", input, lookup.locate(index, input.numel(), wraps=True), 0, input.ndim
    )


@op
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """As `gather`, but the other dimensions broadcast, and an index may be negative."""
    lookup.check_index("take_along_dim", input, indices)
    if dim is None:
        return take(input, views.reshape(indices, -1))
    if input.ndim != indices.ndim:
        raise ValueError(f"take_along_dim got indices of shape {indices.shape} for {input.shape}")
    x, indices = input.movedim(dim, -1), indices.movedim(dim, -1)
    batch = layouts.broadcast("take_along_dim", x.shape[:-1], indices.shape[:-1])
    indices = lookup.locate(indices, x.size(-1), wraps=True).expand(*batch, -1)
    return gather(x.expand(*batch, -1), -1, indices).movedim(-1, dim)


@op(method=False)
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. The row `padding_idx` gets no gradient.

    Those of the rows whose norm is above `max_norm` are first scaled down, in `weight` itself.
    """
    if sparse:
        raise ValueError("there are no sparse gradients; pass sparse=False")
    lookup.check_index("embedding", weight, input)
    if len(weight.shape) != 2:
        raise ValueError(f"embedding needs a matrix as its weight, not shape {weight.shape}")
    rows, skipped = weight.shape[0], -1
    if padding_idx is not None:
        skipped = as_count("padding_idx", padding_idx, -rows, rows - 1) % rows
    places = lookup.locate(input, rows)
    if max_norm is not None:
        with no_grad():
            named = places.flatten()
            weight.index_copy_(0, named, weight[named].renorm(norm_type, 0, max_norm))
    result = lookup.take("embedding", weight, places, 0, 1, skipped)
    if not scale_grad_by_freq:
        return result
    uses = lookup.combine("count", factories.ones_like(places), places, (rows,), 0, 1)[places]
    return autograd.attach(
        result.detach(), "embedding", (result,), lambda g, _, n: (g / n,), uses[..., None]
    )


@op(method=False)
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """int64. Without `num_classes`, it waits for the largest value."""
    lookup.check_index("one_hot", tensor, tensor)
    if as_count("num_classes", num_classes, -1) == -1:
        if not tensor.numel():
            raise ValueError("one_hot needs num_classes for an empty tensor")
        num_classes = max(int(tensor.amax()) + 1, 0)
    places = raw.reshape(lookup.locate(tensor, num_classes), (*tensor.shape, 1))
    result = raw.new(tensor.device, (*tensor.shape, num_classes), int64)
    return logic.EQ.into(result, places, factories.arange(num_classes, device=tensor.device))


@op(in_place=True)
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros above the `diagonal` of the last two dimensions."""
    on_diagonal, columns = _columns("tril", input, diagonal)
    return choice.masked_fill(input, columns > on_diagonal, 0)


@op(in_place=True)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zeros below the `diagonal` of the last two dimensions."""
    on_diagonal, columns = _columns("triu", input, diagonal)
    return choice.masked_fill(input, columns < on_diagonal, 0)


def _columns(op: str, x: Tensor, diagonal: int) -> tuple[Tensor, Tensor]:
    """The column in which each row meets the diagonal, and all columns."""
    raw.check_tensors(op, x)
    if len(x.shape) < 2:
        raise ValueError(f"{op} needs two dimensions or more, not shape {x.shape}")
    (rows, columns), first = x.shape[-2:], as_count("diagonal", diagonal, -(2**62), 2**62)
    on_diagonal = factories.arange(first, first + rows, device=x.device)
    return raw.reshape(on_diagonal, (rows, 1)), factories.arange(columns, device=x.device)

"""Sorting. It is stable, and NaN counts as the largest value."""

from __future__ import annotations

import math

from ...backends import sorting as kernels
from ...devices.arguments import as_count
from ...ir.dtypes import boolean, int64, uint8, widened
from ...tensors import raw, views
from ...tensors.launch import launch
from ...tensors.tensor import Tensor
from ..core.registry import op
from . import selection, shaping
from .extremes import Extremes


@op
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    raw.check_tensors("argsort", input)
    dim = views.as_dim(dim, input.ndim)
    if input.numel() < 2:
        return raw.new(input.device, input.shape, int64)
    keys = input.detach().transpose(dim, -1)
    *outer, length = keys.shape
    # Turned round before and after a rising sort, equal values stay in their order.
    keys = keys[..., ::-1] if descending else keys
    keys = raw.contiguous(keys, uint8 if keys.dtype == boolean else widened(keys.dtype))
    order = raw.new(input.device, (math.prod(outer), length), int64)
    launch("argsort", kernels.rising, (raw.reshape(keys, order.shape),), (order,))
    order = raw.reshape(order, keys.shape)
    order = length - 1 - order[..., ::-1] if descending else order
    return views.nominally_contiguous(order.transpose(dim, -1))


@op
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Extremes:
    """The values in order, and where they were."""
    raw.check_tensors("sort", input)
    indices = argsort(input, dim, descending)
    return Extremes(selection.gather(input, dim, indices), indices)


@op
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Extremes:
    """The `k` largest values, and where they were. They are always in order."""
    raw.check_tensors("topk", input)
    k = as_count("k", k, 0, input.size(dim))
    indices = shaping.narrow(argsort(input, dim, largest), dim, 0, k).clone()
    return Extremes(selection.gather(input, dim, indices), indices)

"""Reading and writing by index Tensors: what `x[index]`, `gather` and `embedding` share.

The indices of the dimensions from `start` to `stop` are first folded into one Tensor of places.
"""

from __future__ import annotations

import math
from typing import Any

from ...devices.arguments import Shape
from ..dtypes import int64
from ..kernels import rows as kernels
from . import assignment, autograd, raw
from . import layout as layouts
from .launch import launch
from .tensor import Tensor


def check_index(op: str, x: Tensor, index: Any) -> None:
    raw.check_tensors(op, x)
    raw.check_tensors(op, index, x)
    if index.dtype.kind not in "iu":
        raise TypeError(f"{op} needs an index of integers, not of {index.dtype}")


def locate(
    index: Tensor, size: int, step: int = 1, base: Tensor | None = None, wraps: bool = False
) -> Tensor:
    """`base + index * step`. An index out of range fails this task, or on a GPU gives -1."""
    shape = index.shape if base is None else layouts.broadcast("index", index.shape, base.shape)
    places = raw.new(index.device, shape, int64)
    inputs = (index, 0 if base is None else base)
    launch("check index", kernels.locate, inputs, (places,), size, step, wraps)
    return places


def take(name: str, x: Tensor, places: Tensor, start: int, stop: int, skipped: int = -1) -> Tensor:
    """Differentiable. The place `skipped` gets no gradient."""
    shape = x.shape

    def backward(grad: Tensor, needs: list[bool], places: Tensor) -> tuple[Tensor]:
        total = raw.new(grad.device, shape, grad.dtype)
        rows = _three(raw.contiguous(grad), start, start + len(places.shape))
        table = _three(total, start, stop)
        launch(f"{name} backward", kernels.add_up, (rows, _flat(places)), (table,), skipped)
        return (total,)

    result = raw.new(x.device, (*shape[:start], *places.shape, *shape[stop:]), x.dtype)
    rows = _three(result, start, start + len(places.shape))
    launch(name, kernels.take, (_three(raw.contiguous(x), start, stop), _flat(places)), (rows,))
    return autograd.attach(result, name, (x,), backward, places)


def put(x: Tensor, places: Tensor, start: int, stop: int, values: Tensor) -> None:
    """In place and differentiable. `values` has the shape that `take` would give."""
    rows = _three(raw.contiguous(values, x.dtype), start, start + len(places.shape))
    if x._layout.contiguous and x._blob is not rows._blob and not autograd.wanted(x, values):
        _put(rows, places, _three(x, start, stop))
        return

    def backward(grad: Tensor, needs: list[bool], places: Tensor) -> list[Tensor | None]:
        rest = None
        if needs[0]:
            rest = _packed_copy(grad)
            _put(raw.new(grad.device, shape, grad.dtype), places, _three(rest, start, stop))
        return [rest, take("index", grad, places, start, stop) if needs[1] else None]

    changed, shape = _packed_copy(x), rows.shape
    _put(rows, places, _three(changed, start, stop))
    assignment.assign(x, autograd.attach(changed, "index put", (x, values), backward, places))


def _put(rows: Tensor, places: Tensor, table: Tensor) -> None:
    launch("index put", kernels.put, (rows, _flat(places)), (), updates=(table,))


def _packed_copy(x: Tensor) -> Tensor:
    return raw.copy_into(raw.new(x.device, x.shape, x.dtype), x)


def _flat(x: Tensor) -> Tensor:
    return raw.reshape(x, (x._layout.size,))


def _three(x: Tensor, start: int, stop: int) -> Tensor:
    return raw.reshape(x, three_sizes(x.shape, start, stop))


def three_sizes(shape: Shape, start: int, stop: int) -> Shape:
    """(outer, length, inner), where `length` spans the dimensions from `start` to `stop`."""
    return math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])

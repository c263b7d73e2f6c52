"""Weighted means over the ranks: many Tensors go into one bucket, and come out of its sum.

bucket = [weight * first | weight * second | ... | weight]
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...devices.arguments import DType, Shape
from ...devices.device import Device
from ...ops.core import raw
from ...ops.core.launch import launch
from ...ops.core.layout import Layout
from ...ops.core.tensor import Tensor
from ...ops.kernels import elementwise

_WEIGHTED = elementwise.Formula(np.multiply, "a * b")
_MEAN = elementwise.Formula(lambda a, b, c: np.where(b != 0, a / b, c), "b != 0 ? a / b : c")


def as_weight(name: str, value: Any) -> float:
    if not isinstance(value, (int, float, np.integer, np.floating)):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, not {value}")
    return float(value)


def pack(
    parts: Sequence[Tensor | None],
    layouts: Sequence[Layout],
    weight: float,
    device: Device,
    dtype: DType,
) -> Tensor:
    """None counts as zeros. Without weight no part is read: a mean of no samples is NaN."""
    bucket = raw.new(device, (sum(layout.size for layout in layouts) + 1,), dtype)
    bucket.blob.name = "bucket"
    inputs = [
        raw.permute(part, layout.order) if part is not None and weight else None
        for part, layout in zip(parts, layouts, strict=True)
    ]
    shapes = tuple(layout.physical_shape for layout in layouts)
    launch("pack bucket", _pack, inputs, (bucket,), shapes, weight)
    return bucket


def unpack(bucket: Tensor, targets: Sequence[Tensor], default: float | None) -> None:
    """If no rank had any weight, the targets get `default`, or with None stay as they are."""
    parts = [raw.permute(target, target._layout.order) for target in targets]
    outputs, updates = ((), parts) if default is None else (parts, ())
    launch("unpack bucket", _unpack, (bucket,), outputs, default, updates=updates)


def _pack(ctx: Any, *arguments: Any) -> None:
    *parts, bucket, shapes, weight = arguments
    for part, place in zip(parts, _places(bucket, shapes), strict=True):
        if place.size and part is None:
            elementwise.copy(ctx, 0.0, place)
        elif place.size:
            _WEIGHTED(ctx, part, weight, place, bucket.dtype)
    elementwise.copy(ctx, weight, bucket[-1:])


def _unpack(ctx: Any, bucket: Any, *arguments: Any) -> None:
    *parts, default = arguments
    weight = bucket[-1:].reshape(())
    for part, place in zip(parts, _places(bucket, [part.shape for part in parts]), strict=True):
        if place.size:
            _MEAN(ctx, place, weight, part if default is None else default, part, bucket.dtype)


def _places(bucket: Any, shapes: Sequence[Shape]) -> Iterator[Any]:
    stop = 0
    for shape in shapes:
        start, stop = stop, stop + math.prod(shape)
        yield bucket[start:stop].reshape(shape)

"""Tensors as plain memory, below autograd: what op definitions are built from."""

from __future__ import annotations

from typing import Any

from ...devices.arguments import DType, Shape
from ...devices.blob import Blob
from ...devices.device import Device
from ..kernels import elementwise
from . import layout as layouts
from .launch import launch, mixed_devices
from .layout import CHANNELS_FIRST, CHANNELS_LAST, Layout, Order
from .tensor import Tensor


def over(blob: Blob, layout: Layout) -> Tensor:
    tensor = object.__new__(Tensor)
    tensor._start(blob, layout)
    return tensor


def allocate(device: Device, layout: Layout) -> Tensor:
    """For a packed layout. It reads as zeros, at no cost if a task overwrites it first."""
    return over(device._new_blob(layout.physical_shape, layout.dtype), layout)


def new(device: Device, shape: Shape, dtype: DType, order: Order | None = None) -> Tensor:
    return allocate(device, layouts.packed(shape, dtype, order))


def new_like(x: Tensor, dtype: DType | None = None) -> Tensor:
    return new(x.device, x.shape, x.dtype if dtype is None else dtype, x._layout.order)


def alias(x: Tensor) -> Tensor:
    return over(x._blob, x._layout)


def permute(x: Tensor, dims: Order) -> Tensor:
    return over(x._blob, layouts.permuted(x._layout, dims))


def reshape(x: Tensor, shape: Shape) -> Tensor:
    if x.shape == shape:
        return x
    layout = layouts.reshaped(x._layout, shape)
    if layout is None:
        return over(contiguous(x)._blob, layouts.packed(shape, x.dtype))
    return over(x._blob, layout)


def copy_into(target: Tensor, source: Tensor | float, name: str = "copy") -> Tensor:
    """Broadcasts and converts. The two must not overlap."""
    launch(name, elementwise.copy, (source,), (target,))
    return target


def converted(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else copy_into(new_like(x, dtype), x, "cast")


def contiguous(x: Tensor, dtype: DType | None = None) -> Tensor:
    dtype = x.dtype if dtype is None else dtype
    if x._layout.contiguous and x.dtype == dtype:
        return x
    return copy_into(new(x.device, x.shape, dtype), x, "copy" if x.dtype == dtype else "cast")


def to_nhwc(x: Tensor, dtype: DType | None = None) -> Tensor:
    """An image batch as the kernels want it: contiguous, with the channels last."""
    return contiguous(permute(x, CHANNELS_LAST), dtype)


def from_nhwc(x: Tensor) -> Tensor:
    return permute(x, CHANNELS_FIRST)


def fills_blob(x: Tensor) -> bool:
    layout = x._layout
    return layout.dense and layout.nbytes == x._blob.nbytes


def check_tensors(op: str, *tensors: Any) -> None:
    """The first must be a Tensor, and the others None or Tensors on its device."""
    for index, tensor in enumerate(tensors):
        if isinstance(tensor, Tensor):
            if tensor.device is not tensors[0].device:
                raise ValueError(mixed_devices(op, tensors[0].device, tensor.device))
        elif tensor is not None or index == 0:
            raise TypeError(f"{op} takes Tensors, not {type(tensor).__name__}; see bf.tensor")

"""The arithmetic that the backward walk does between ops."""

from __future__ import annotations

from ..backends.elementwise import Formula
from ..devices.device import Device
from ..ir.layout import Layout, packed
from . import raw, reducing
from .base import blank, offer_grad
from .launch import launch
from .tensor import Tensor

_SUM = Formula(lambda a, b: a + b)


class _Ones(Tensor):
    __slots__ = ()


def seed(root: Tensor, grad: Tensor | None) -> Tensor:
    if grad is None:
        if root._layout.size != 1:
            raise ValueError(f"backward needs a grad for a result of shape {root.shape}")
        ones = blank(_Ones, root.device, packed(root.shape, root.dtype))
        ones._start(raw.allocate(root.device, ones._layout)._blob, ones._layout)
        return raw.copy_into(ones, 1.0, "fill")
    raw.check_tensors("backward", root, grad)
    if grad.shape != root.shape:
        raise ValueError(f"backward got a grad of shape {grad.shape} for a result of {root.shape}")
    return raw.converted(raw.alias(grad), root.dtype)


def is_ones(grad: Tensor) -> bool:
    """Whether it is the usual seed, unchanged. A loss has no need to multiply by that."""
    return type(grad) is _Ones and grad._blob.storage.version == 1


def conform(grad: Tensor, layout: Layout, device: Device) -> Tensor:
    """Undo the broadcasting, promotion and move that an op applied to its input."""
    if grad.shape != layout.shape:
        grad = reducing.sum_to(grad, layout.shape)
    if grad.dtype != layout.dtype:
        grad = raw.converted(grad, layout.dtype)
    return grad if grad.device is device else raw.moved(grad, device)


def add(first: Tensor, second: Tensor) -> Tensor:
    result = raw.new_like(first)
    launch("add gradients", _SUM, (first, second), (result,), result.dtype)
    return result


def accumulate(target: Tensor, term: Tensor) -> None:
    if term._blob._overlaps(target._blob):
        term = raw.copy_into(raw.new_like(term), term)
    launch("add", _SUM, (target, term), (target,), target.dtype)


def give(leaf: Tensor, grad: Tensor) -> None:
    """To a leaf that had no `.grad`. If another thread has been quicker, the two add up."""
    while not offer_grad(leaf, grad):
        if (existing := leaf.grad) is not None:
            accumulate(existing, grad)
            break

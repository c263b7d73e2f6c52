"""The arithmetic that the backward walk does between ops."""

from __future__ import annotations

from ...devices.device import Device
from ..math import arithmetic, reductions
from . import later, movement, raw
from .layout import Layout, packed
from .tensor import Tensor


def seed(root: Tensor, grad: Tensor | None) -> Tensor:
    if grad is None:
        if root._layout.size != 1:
            raise ValueError(f"backward needs a grad for a result of shape {root.shape}")
        # Put off, since a loss has no need to multiply by it.
        return later.put_off(
            ones, root.device, packed(root.shape, root.dtype), root.device, root._layout
        )
    raw.check_tensors("backward", root, grad)
    if grad.shape != root.shape:
        raise ValueError(f"backward got a grad of shape {grad.shape} for a result of {root.shape}")
    return raw.converted(raw.alias(grad), root.dtype)


def ones(device: Device, layout: Layout) -> Tensor:
    return raw.copy_into(raw.new(device, layout.shape, layout.dtype), 1.0, "fill")


def conform(grad: Tensor, layout: Layout, device: Device) -> Tensor:
    """Undo the broadcasting, promotion and move that an op applied to its input."""
    if grad.shape != layout.shape:
        grad = reductions.sum_to(grad, layout.shape)
    if grad.dtype != layout.dtype:
        grad = raw.converted(grad, layout.dtype)
    return grad if grad.device is device else movement.moved(grad, device)


def add(first: Tensor, second: Tensor) -> Tensor:
    """Put off, since the next op may read both terms in a kernel of its own."""
    layout = packed(first.shape, first.dtype, first._layout.order)
    return later.put_off(total, first.device, layout, first, second)


def terms_of(grad: Tensor) -> tuple[Tensor, ...]:
    """The one or two Tensors that `grad` is the sum of, for a kernel that can add them itself."""
    recipe = later.recipe_of_gradient(grad)
    return recipe.arguments if recipe is not None and recipe.make is total else (grad,)


def total(first: Tensor, second: Tensor) -> Tensor:
    return arithmetic.ADD.into(raw.new_like(first), first, second)

# cython: annotation_typing=False
"""Ops that give another view of the same memory, and so submit nothing."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from ..devices.arguments import Shape
from ..ir import layout as layouts
from ..ir.layout import Layout
from ..ir.layout import as_dim as as_dim
from . import autograd, movement, raw
from .base import UNTRACKED, ViewOf
from .modes import tracking
from .tensor import Tensor
from .watching import watchers


def as_sizes(arguments: tuple[Any, ...]) -> Shape:
    """`f(2, 3)` and `f((2, 3))` mean the same."""
    if len(arguments) == 1 and isinstance(arguments[0], (tuple, list)):
        arguments = tuple(arguments[0])
    try:
        return tuple(map(operator.index, arguments))
    except TypeError:
        raise TypeError(f"expected integers, not {arguments!r}") from None


def make_view(
    name: str,
    x: Tensor,
    layout: Layout,
    again: Callable[[Tensor], Tensor],
    undo: Callable[[Tensor], Tensor],
) -> Tensor:
    """`again` takes the same view of another Tensor; `undo` maps its gradient to that of `x`."""
    view = raw.over(x._blob, layout)
    if not tracking.get():
        view._view = untracked(x)
        return view
    autograd.attach(view, name, (x,), lambda grad, needs: (undo(grad),))
    view._view = view_of(x, again)
    return view


def untracked(x: Tensor) -> ViewOf | None:
    """What a view of `x` that is taken under no_grad knows of it."""
    return UNTRACKED if x._trainable or x._view is UNTRACKED or x._node is not None else None


def view_of(x: Tensor, again: Callable[[Tensor], Tensor]) -> ViewOf:
    """The base is the first Tensor over the memory of `x`."""
    earlier = x._view
    if earlier is not None and (base := earlier.base) is not None and base is earlier.held:
        return ViewOf(base, _Steps(earlier.rebuild, again), base._node, base._binding)
    return ViewOf(x, again, x._node, x._binding)


class _Steps:
    """Views of views, applied without recursion: a loop may slice its own result many times."""

    def __init__(self, first: Callable[[Tensor], Tensor], last: Callable[[Tensor], Tensor]) -> None:
        self.first, self.last = first, last

    def __call__(self, x: Tensor) -> Tensor:
        steps, step = [], self  # type: list[Any], Any
        while isinstance(step, _Steps):
            steps.append(step.last)
            step = step.first
        for each in (step, *reversed(steps)):
            x = each(x)
        return x


def reshape(input: Tensor, *shape: Any) -> Tensor:
    """For use inside ops: a view if the layout allows one, or else a copy. See aliasing.py."""
    raw.check_tensors("reshape", input)
    old, new = input.shape, full_shape(as_sizes(shape), input)
    layout = layouts.reshaped(input._layout, new)
    if layout is None:
        input, layout = movement.arranged(input, None), layouts.packed(new, input.dtype)
    return make_view(
        "reshape", input, layout, lambda x: reshape(x, new), lambda grad: raw.reshape(grad, old)
    )


def full_shape(shape: Shape, x: Tensor) -> Shape:
    """With a size in the place of -1."""
    size, known = x._layout.size, -math.prod(shape)
    filled = shape
    if shape.count(-1) == 1 and known > 0:
        filled = tuple(size // known if length == -1 else length for length in shape)
    if math.prod(filled) != size or min(filled, default=0) < 0:
        raise ValueError(f"cannot reshape a tensor of shape {x.shape} into {shape}")
    return filled


def nominally_contiguous(x: Tensor) -> Tensor:
    """For an op whose result is permuted or cut, where PyTorch's is contiguous."""
    if (x._layout.nominal or x._layout).contiguous:
        return x
    layout = layouts.nominally_contiguous(x._layout)
    return make_view("permute", x, layout, nominally_contiguous, lambda grad: grad)


def permute(input: Tensor, *dims: Any) -> Tensor:
    raw.check_tensors("permute", input)
    ndim = len(input.shape)
    order = tuple(as_dim(dim, ndim) for dim in as_sizes(dims))
    if sorted(order) != list(range(ndim)):
        raise ValueError(f"{as_sizes(dims)} is not an order of the dimensions of {input.shape}")
    back = tuple(map(order.index, range(ndim)))
    layout = layouts.permuted(input._layout, order)
    return make_view(
        "permute", input, layout, lambda x: permute(x, order), lambda grad: raw.permute(grad, back)
    )


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    raw.check_tensors("transpose", input)
    ndim = len(input.shape)
    first, second = as_dim(dim0, ndim), as_dim(dim1, ndim)
    return permute(input, [{first: second, second: first}.get(dim, dim) for dim in range(ndim)])


def expand(input: Tensor, *sizes: Any) -> Tensor:
    """Repeats dimensions of size 1 without copying. -1 keeps a size."""
    raw.check_tensors("expand", input)
    wanted = as_sizes(sizes)
    old = ((-1,) * len(wanted) + input.shape)[len(input.shape) :]
    shape = tuple(kept if size == -1 else size for size, kept in zip(wanted, old, strict=True))
    if min(shape, default=0) < 0:
        raise ValueError(f"cannot expand shape {input.shape} to {wanted}")
    layout = layouts.expanded(input._layout, shape)
    return make_view("expand", input, layout, lambda x: expand(x, shape), lambda grad: grad)


def basic_index(input: Tensor, key: tuple[Any, ...]) -> Tensor:
    """Indexing by integers, slices, None and Ellipsis."""
    shape, order = input.shape, input._layout.order

    def undo(grad: Tensor) -> Tensor:
        if is_whole:
            return grad
        whole = raw.new(grad.device, shape, grad.dtype, order)
        raw.copy_into(basic_index(whole, key), grad, "slice backward")
        return whole

    layout = layouts.indexed(input._layout, key)
    is_whole = layout is input._layout and not layout.repeats  # a repeated one might be reversed
    if watchers:
        for watcher in watchers.copy():
            watcher.sliced(input, key, layout)
    return make_view("slice", input, layout, lambda x: basic_index(x, key), undo)

"""The state of a Tensor: memory, layout and place in the autograd graph. No operations."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import cython

from ..devices.arguments import DType, Shape
from ..devices.blob import Blob
from ..devices.device import Device
from ..devices.held import holders, release_for_gradient
from ..devices.storage import Region, new_region
from ..ir.layout import Layout
from ..scheduler.bookkeeping import lock, next_serial, unlock
from ..scheduler.errors import UsageError
from ..scheduler.threads import this_thread

if TYPE_CHECKING:
    from .autograd import Node
    from .tensor import Tensor


class ViewOf(NamedTuple):
    """How a view was made, so that it can follow its base through in-place changes."""

    held: Tensor | weakref.ref[Tensor] | None  # a mirror does not keep its base alive
    rebuild: Callable[[Tensor], Tensor]
    base_node: Node | None  # as it was when the view's own node was made
    base_binding: int

    @property
    def base(self) -> Tensor | None:
        """None once it is gone, or lies in other memory."""
        base = self.held() if isinstance(self.held, weakref.ref) else self.held
        return base if base is not None and base._binding == self.base_binding else None


# Of a view that was taken under no_grad, of a Tensor that requires a gradient.
UNTRACKED = ViewOf(None, lambda base: base, None, 0)


class TensorState:
    shape: Shape
    dtype: DType
    device: Device
    _layout: Layout
    _trainable: bool  # a leaf that collects a gradient
    _view: ViewOf | None
    _grad: Tensor | None  # threads may share a leaf, so compiled code uses `grad_of` and `set_grad`
    _bfloat16: Any  # a weight's bfloat16 copy
    _stamp: int  # see `stamp_of`
    _binding: int  # 0 over its first memory, and another number over each later one
    _own_blob: Blob
    _own_region: Region | None  # made when first needed
    _own_node: Node | None

    @property
    def _blob(self) -> Blob:
        return blob_of(self)

    @property
    def _region(self) -> Region:
        return region_of(self)

    @property
    def _node(self) -> Node | None:
        return node_of(self)

    @_node.setter
    def _node(self, node: Node | None) -> None:
        with cython.critical_section(self):  # each reader of a view may renew its history
            self._own_node = node

    @property
    def grad(self) -> Tensor | None:
        return _use_grad(self, False)

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            check_tensors("grad", self, grad)
            if grad.shape != self.shape or grad.dtype != self.dtype:
                raise ValueError(
                    f"a {grad.dtype} tensor of shape {grad.shape} cannot be the gradient of a "
                    f"{self.dtype} one of shape {self.shape}"
                )
        _use_grad(self, True)
        set_grad(self, grad)

    def _start(self, blob: Blob, layout: Layout) -> None:
        self._point_at(blob, layout)
        self._trainable = False
        self._own_node = self._view = self._grad = self._bfloat16 = None

    def _point_at(self, blob: Blob, layout: Layout, stamp: int = 0) -> None:
        self._own_blob = blob
        self._own_region = None
        self._stamp = stamp
        self._layout = layout
        self.shape = layout.shape
        self.dtype = layout.dtype
        self.device = blob.device


def blank(kind: Any, device: Any, layout: Layout) -> Any:
    """A Tensor that has yet to get its memory."""
    x: TensorState = kind.__new__(kind)
    x._layout = layout
    x.shape = layout.shape
    x.dtype = layout.dtype
    x.device = device
    return x


def is_mirror(blob: Blob) -> bool:
    """See mirrors.py, which has the only subclass of Blob."""
    return type(blob) is not Blob


def blob_of(x: TensorState) -> Blob:
    if is_mirror(x._own_blob):
        x._own_blob.catch_up()  # type: ignore[attr-defined]
    return x._own_blob


def region_of(x: TensorState) -> Region:
    if x._own_region is None:
        blob: Blob = blob_of(x)
        region: Region = new_region(blob.storage, x._layout.geometry, x._layout)
        lock()
        if x._own_region is None:  # threads may share a weight
            x._own_region = region
        unlock()
    return x._own_region


def node_of(x: TensorState) -> Node | None:
    with cython.critical_section(x):
        node = x._own_node
    return node


def grad_of(x: TensorState) -> Tensor | None:
    with cython.critical_section(x):
        grad = x._grad
    return grad


def set_grad(x: TensorState, grad: Tensor | None) -> None:
    with cython.critical_section(x):
        x._grad = grad


def offer_grad(x: TensorState, grad: Tensor) -> bool:
    """For a caller that has found no `.grad`. False if another thread has given one since."""
    with cython.critical_section(x):
        if x._grad is not None:
            return False
        x._grad = grad
    if (recorder := this_thread().recorder) is not None:
        recorder.assumptions.use_gradient(x, 0, writing=True)
    return True


def _use_grad(x: TensorState, writing: bool) -> Tensor | None:
    """The present `.grad`, after telling the captured steps whose Python runs."""
    grad = grad_of(x)  # first: a step that comes to it later sees that it is held
    if holders:
        release_for_gradient(x)
    grad = grad_of(x)  # one that has just ended may have replaced it
    if (recorder := this_thread().recorder) is not None:
        recorder.assumptions.use_gradient(x, stamp_of(grad), writing)
    return grad


def stamp_of(x: TensorState | None) -> int:
    """A number for this Tensor over its present memory, which no other gets. None has 0."""
    if x is None:
        return 0
    if not x._stamp:
        lock()
        x._stamp = x._stamp or next_serial()
        unlock()
    return x._stamp


def check_fits(leaf: TensorState, grad: TensorState | None, what: str) -> None:
    """Assigning to `.data` may have changed the shape, dtype or device of either."""
    if grad is None:
        return
    if grad.shape != leaf.shape or grad.dtype != leaf.dtype or grad.device is not leaf.device:
        raise UsageError(
            f"a parameter is now {leaf.dtype}{list(leaf.shape)} on {leaf.device}, but {what} is "
            f"{grad.dtype}{list(grad.shape)} on {grad.device}. After such a change by `.data =`, "
            "call zero_grad() and run the forward pass again."
        )


def check_tensors(op: str, *tensors: Any) -> None:
    """The first must be a Tensor, and the others None or Tensors on its device."""
    tensor: TensorState
    device: Any = None
    for given in tensors:
        if isinstance(given, TensorState):
            tensor = given
            if device is None:
                device = tensor.device
            elif tensor.device is not device:
                raise ValueError(mixed_devices(op, device, tensor.device))
        elif given is not None or device is None:
            raise TypeError(f"{op} takes Tensors, not {type_name(given)}; see bf.tensor")


def type_name(given: Any) -> str:
    """For a message. Another library's Tensor goes by its full name, such as "torch.Tensor"."""
    kind = type(given)
    is_namesake = kind.__name__ in ("Tensor", "Parameter") and not isinstance(given, TensorState)
    return f"{kind.__module__}.{kind.__name__}" if is_namesake else kind.__name__


def mixed_devices(name: str, first: Any, second: Any) -> str:
    both = (
        f"two different {first} devices" if first.name == second.name else f"{first} and {second}"
    )
    return f"{name} got tensors on {both}. Move one of them with .to(device)."

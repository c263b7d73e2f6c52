"""The state of a Tensor: memory, layout and place in the autograd graph. No operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ...devices.arguments import DType, Shape
from ...devices.blob import Blob
from ...devices.device import Device
from ...devices.storage import Region
from .launch import region_of
from .layout import Layout

if TYPE_CHECKING:
    from .autograd import Node
    from .tensor import Tensor

# Bits of a Storage's tag: changes after which a recorded step would submit other tasks.
TRAINABLE_TAG, REPLACED_TAG = 1, 2


class ViewOf(NamedTuple):
    """How a view was made, so that it can follow its base through in-place changes."""

    base: Tensor
    rebuild: Callable[[Tensor], Tensor]
    base_node: Node | None  # as it was when the view's own node was made


class TensorState:
    __slots__ = (
        "__weakref__",
        "_blob",
        "_grad",
        "_layout",
        "_narrow",
        "_node",
        "_recipe",
        "_region",
        "_trainable",
        "_view",
        "device",
        "dtype",
        "shape",
    )

    shape: Shape
    dtype: DType
    device: Device
    _blob: Blob
    _layout: Layout
    _region: Region
    _trainable: bool  # a leaf that collects a gradient
    _node: Node | None
    _view: ViewOf | None
    _grad: Tensor | None
    _narrow: Any  # a weight's bfloat16 copy
    _recipe: Any  # only while it is put off

    def _start(self, blob: Blob, layout: Layout) -> None:
        self._point_at(blob, layout)
        self._trainable = False
        self._node = self._view = self._grad = self._narrow = None

    def _point_at(self, blob: Blob, layout: Layout) -> None:
        self._blob = blob
        self._layout = layout
        self._region = region_of(blob, layout)
        self.shape = layout.shape
        self.dtype = layout.dtype
        self.device = blob.device

"""Tensor: a view of a Blob, with operators and autograd. Every operation on it is a task."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from ...devices.arguments import DType, Shape
from ...devices.blob import Blob
from ...scheduler.errors import UsageError
from ..dtypes import FLOATS
from .base import TensorState
from .conversions import Conversions
from .methods import Methods
from .operators import Operators


class Tensor(TensorState, Operators, Methods, Conversions):
    """Made by `bf.tensor`, `bf.zeros` and ops. Methods that end in `_` work in place."""

    __slots__ = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("make a Tensor with bf.tensor(data) or bf.zeros(shape)")

    @property
    def blob(self) -> Blob:
        """The memory behind it, which all its views share, in its physical shape."""
        return self._blob

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def dim(self) -> int:
        return len(self.shape)

    @overload
    def size(self, dim: None = None) -> Shape: ...
    @overload
    def size(self, dim: int) -> int: ...
    def size(self, dim: int | None = None) -> Shape | int:
        if dim is None:
            return self.shape
        if not self.shape:
            raise ValueError(f"a 0-d tensor has no dimension {dim}")
        return self.shape[views.as_dim(dim, len(self.shape))]

    def is_floating_point(self) -> bool:
        return self.dtype in FLOATS

    def numel(self) -> int:
        return self._layout.size

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    # Autograd

    @property
    def requires_grad(self) -> bool:
        return autograd.source_of(self) is not None

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        self.requires_grad_(value)

    def requires_grad_(self, value: bool = True) -> Self:
        if self._node is None:
            self._check_trainable(self.dtype, value)
            if self._trainable != bool(value):  # an op that is put off saw the old value
                later.submit_readers(self._blob.storage)
            self._trainable = bool(value)
            self._view = None if value else self._view
        elif not value:
            raise UsageError("only a leaf can stop requiring a gradient; use detach()")
        return self

    @staticmethod
    def _check_trainable(dtype: DType, requires_grad: bool) -> None:
        if requires_grad and dtype not in FLOATS:
            raise TypeError(f"only a floating tensor can require a gradient, not one of {dtype}")

    def backward(self, grad: Tensor | None = None, retain_graph: bool = False) -> None:
        """Add to the `grad` of every leaf that this depends on. It submits, and does not wait."""
        autograd.backward(self, grad, retain_graph)

    def detach(self) -> Tensor:
        return raw.alias(self)

    @property
    def is_leaf(self) -> bool:
        return autograd.source_of(self) is self or not self.requires_grad

    @property
    def data(self) -> Tensor:
        """The same memory outside autograd. `x.data = y` moves `x` to the memory of `y`."""
        return raw.alias(self)

    @data.setter
    def data(self, values: Tensor) -> None:
        rebinding.assign_data(self, values)

    # The host

    def numpy(self) -> NDArray[Any]:
        """A copy of the values. It waits for this Tensor alone."""
        return movement.to_numpy(self)

    def item(self) -> Any:
        if self._layout.size != 1:
            raise ValueError(f"a tensor of shape {self.shape} is not a single value")
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Tensor can be read only by copying it")
        return np.asarray(self.numpy(), dtype)

    def __float__(self) -> float:
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __bool__(self) -> bool:
        return bool(self.item())

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._blob.__await__()
        return self

    def __index__(self) -> int:
        if self.dtype in FLOATS or self._layout.size != 1:
            raise TypeError(f"a {self.dtype} tensor of shape {self.shape} is not one integer")
        return int(self.item())

    def __repr__(self) -> str:
        return printing.describe(self)

    def __format__(self, spec: str) -> str:
        if self.shape and not spec:
            return repr(self)
        return format(self.item(), spec)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        from . import interop

        return interop.to_dlpack(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        from . import interop

        return interop.dlpack_device(self)

    # Copies and views

    def __copy__(self) -> Any:
        return copying.shallow(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copying.deep(self, memo)

    def __reduce__(self) -> tuple[Any, ...]:
        return copying.reduce(self)

    def to(
        self, *targets: Any, device: Any = None, dtype: Any = None, non_blocking: bool = False
    ) -> Tensor:
        """On another device, in another dtype, or both; itself if nothing changes."""
        return movement.to(self, *targets, device=device, dtype=dtype)

    def contiguous(self, memory_format: str = "contiguous") -> Tensor:
        return aliasing.contiguous(self, memory_format)

    def is_contiguous(self, memory_format: str = "contiguous") -> bool:
        return movement.is_contiguous(self, memory_format)

    def view_as(self, other: Tensor) -> Tensor:
        return aliasing.view(self, other.shape)

    def reshape_as(self, other: Tensor) -> Tensor:
        return aliasing.reshape(self, other.shape)

    def expand_as(self, other: Tensor) -> Tensor:
        return views.expand(self, other.shape)

    def flip(self, *dims: Any) -> Tensor:
        return shaping.flip(self, views.as_sizes(dims))

    def where(self, condition: Tensor, other: Any) -> Tensor:
        return choice.where(condition, self, other)

    def expand(self, *sizes: Any) -> Tensor:
        return views.expand(self, *sizes)

    @property
    def T(self) -> Tensor:
        return views.permute(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self) -> Tensor:
        return views.transpose(self, -2, -1)

    def __getitem__(self, key: Any) -> Tensor:
        return indexing.get_item(self, key)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool(self.eq(value).any())

    # In place

    def __setitem__(self, key: Any, value: Any) -> None:
        indexing.set_item(self, key, value)

    def copy_(self, source: Any) -> Tensor:
        """From a number, an array or a Tensor on any device."""
        return assignment.assign(self, source)

    def fill_(self, value: float) -> Tensor:
        return assignment.assign(self, value)

    def zero_(self) -> Tensor:
        return assignment.assign(self, 0)


# The ops need the class, and its methods need the ops. Loading starts from `math`, in this order.
from ..math import choice, shaping  # noqa: E402
from . import (  # noqa: E402
    aliasing,
    assignment,
    autograd,
    copying,
    indexing,
    later,
    movement,
    printing,
    raw,
    rebinding,
    views,
)

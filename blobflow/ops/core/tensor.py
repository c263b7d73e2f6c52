"""Tensor: a view of a Blob, with operators and autograd. Every operation on it is a task."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ...devices.arguments import DType
from ...devices.blob import Blob
from ...scheduler.errors import UsageError
from ..dtypes import FLOATS
from .base import TensorState


class Tensor(TensorState):
    """Made by `bf.tensor`, `bf.zeros` and ops. Methods that end in `_` work in place."""

    __slots__ = ()
    __array_ufunc__ = None  # makes `array + tensor` come to __radd__

    def __init__(self) -> None:
        raise TypeError("make a Tensor with bf.tensor(data) or bf.zeros(shape)")

    @property
    def blob(self) -> Blob:
        """The memory behind it, which all its views share, in its physical shape."""
        return self._blob

    @property
    def ndim(self) -> int:
        return len(self.shape)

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
            self._trainable = bool(value)
            self._view = None if value else self._view
        elif not value:
            raise UsageError("only a leaf can stop requiring a gradient; use detach()")
        return self

    @staticmethod
    def _check_trainable(dtype: DType, requires_grad: bool) -> None:
        if requires_grad and dtype not in FLOATS:
            raise TypeError(f"only a floating tensor can require a gradient, not one of {dtype}")

    @property
    def grad(self) -> Tensor | None:
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            raw.check_tensors("grad", self, grad)
            if grad.shape != self.shape or grad.dtype != self.dtype:
                raise ValueError(
                    f"a {grad.dtype} tensor of shape {grad.shape} cannot be the gradient of a "
                    f"{self.dtype} one of shape {self.shape}"
                )
        self._grad = grad

    def backward(self, grad: Tensor | None = None, retain_graph: bool = False) -> None:
        """Add to the `grad` of every leaf that this depends on. It submits, and does not wait."""
        autograd.backward(self, grad, retain_graph)

    def detach(self) -> Tensor:
        return raw.alias(self)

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

    def __repr__(self) -> str:
        return f"tensor(shape={self.shape}, dtype={self.dtype}, device={self.device})"

    # Copies and views

    def clone(self) -> Tensor:
        return movement.clone(self)

    def to(self, *targets: Any, device: Any = None, dtype: Any = None) -> Tensor:
        """On another device, in another dtype, or both; itself if nothing changes."""
        return movement.to(self, *targets, device=device, dtype=dtype)

    def contiguous(self, memory_format: str = "contiguous") -> Tensor:
        return movement.contiguous(self, memory_format)

    def is_contiguous(self, memory_format: str = "contiguous") -> bool:
        return movement.is_contiguous(self, memory_format)

    def reshape(self, *shape: Any) -> Tensor:
        return views.reshape(self, *shape)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Tensor:
        return views.flatten(self, start_dim, end_dim)

    def permute(self, *dims: Any) -> Tensor:
        return views.permute(self, *dims)

    def transpose(self, dim0: int, dim1: int) -> Tensor:
        return views.transpose(self, dim0, dim1)

    def expand(self, *sizes: Any) -> Tensor:
        return views.expand(self, *sizes)

    @property
    def T(self) -> Tensor:
        return views.permute(self, tuple(reversed(range(self.ndim))))

    def __getitem__(self, key: Any) -> Tensor:
        return indexing.get_item(self, key)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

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

    def __iadd__(self, other: Any) -> Tensor:
        return assignment.update(arithmetic.ADD, self, other)

    def __isub__(self, other: Any) -> Tensor:
        return assignment.update(arithmetic.SUB, self, other)

    def __imul__(self, other: Any) -> Tensor:
        return assignment.update(arithmetic.MUL, self, other)

    def __itruediv__(self, other: Any) -> Tensor:
        return assignment.update(arithmetic.DIV, self, other)

    # Arithmetic

    def __add__(self, other: Any) -> Tensor:
        return arithmetic.add(self, other)

    def __radd__(self, other: Any) -> Tensor:
        return arithmetic.ADD(other, self)

    def __sub__(self, other: Any) -> Tensor:
        return arithmetic.SUB(self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return arithmetic.SUB(other, self)

    def __mul__(self, other: Any) -> Tensor:
        return arithmetic.MUL(self, other)

    def __rmul__(self, other: Any) -> Tensor:
        return arithmetic.MUL(other, self)

    def __truediv__(self, other: Any) -> Tensor:
        return arithmetic.DIV(self, other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return arithmetic.DIV(other, self)

    def __neg__(self) -> Tensor:
        return arithmetic.NEG(self)

    def __matmul__(self, other: Tensor) -> Tensor:
        return products.matmul(self, other)

    def sum(self, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
        return reductions.sum(self, dim, keepdim, dtype=dtype)

    def mean(self, dim: Any = None, keepdim: bool = False) -> Tensor:
        return reductions.mean(self, dim, keepdim)


# The ops need the class, and its methods need the ops. Loading starts from `math`, in this order.
from ..math import arithmetic, products, reductions  # noqa: E402, I001
from . import assignment, autograd, indexing, movement, raw, views  # noqa: E402

"""Finds the native calls that a kernel function makes, by calling it on arrays without memory.

A worker can then make those calls without Python. The stand-ins offer only what follows from the
layouts. A function that wants more, as NumPy does, raises and so gets no launch list.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import EllipsisType, SimpleNamespace
from typing import Literal, NoReturn, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...devices.arguments import DType, Shape
from ...devices.memory import Geometry, address_of
from .native import HostLaunchList, Place

Kernel = TypeVar("Kernel", bound=Callable[..., object])
Key = int | slice | EllipsisType | None


def listed(kernel: Kernel) -> Kernel:
    """Marks a kernel function that treats a stand-in as it does an array, or raises."""
    vars(kernel)["is_listed"] = True
    return kernel


class StandIn(Place):
    __slots__ = ()
    __array_ufunc__ = None

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def flags(self) -> SimpleNamespace:
        packed = self._as(self.shape, None).strides
        steps = zip(self.shape, self.strides, packed, strict=True)
        return SimpleNamespace(c_contiguous=all(size == 1 or a == b for size, a, b in steps))

    @property
    def T(self) -> StandIn:
        return self._as(self.shape[::-1], self.strides[::-1])

    def reshape(self, first: int | Shape, *others: int) -> StandIn:
        shape = (first, *others) if isinstance(first, int) else tuple(first)
        if shape == self.shape:
            return self
        if (
            not self.flags.c_contiguous
            or min(shape, default=0) < 0
            or math.prod(shape) != self.size
        ):
            self.__array__()
        return self._as(shape, None)

    def ravel(self, order: Literal["K"]) -> StandIn:
        by_step = sorted(zip(self.strides, self.shape, strict=True), reverse=True)
        in_order = self._as(tuple(size for _, size in by_step), tuple(step for step, _ in by_step))
        return in_order.reshape(self.size)

    def astype(self, dtype: DType, copy: bool = True) -> StandIn:
        if copy or dtype != self.dtype:
            self.__array__()
        return self

    def __getitem__(self, key: Key | tuple[Key, ...]) -> StandIn:
        keys = key if isinstance(key, tuple) else (key,)
        if not all(isinstance(each, Key) for each in keys):
            self.__array__()
        whole = as_strided(np.empty(0, self.dtype), self.shape, self.strides)  # it is never read
        part = whole[keys if ... in keys else (*keys, ...)]
        return self._as(part.shape, part.strides, address_of(part) - address_of(whole))

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, *arguments: object, **keywords: object) -> NoReturn:
        raise TypeError("a stand-in has no values")

    __array_function__ = __array__

    def _as(self, shape: Shape, strides: Shape | None, shift: int = 0) -> StandIn:
        geometry = shape, self.dtype, self.offset + shift, strides
        return StandIn(self.launch_list, self.slot, geometry)


def run_dry(
    kernel: Callable[..., object], arguments: Sequence[object], geometries: dict[int, Geometry]
) -> HostLaunchList | None:
    """`geometries` are those of the arrays among the `arguments`, by position."""
    launch_list = HostLaunchList()
    given = list(arguments)
    for slot, (at, geometry) in enumerate(geometries.items()):
        given[at] = StandIn(launch_list, slot, geometry)
    rng_key = StandIn(launch_list, len(geometries), ((2,), np.dtype(np.uint64), 0, None))
    try:
        kernel(SimpleNamespace(on_cuda=False, deterministic=True, rng_key=rng_key), *given)
    except Exception:  # if the fault is the kernel's own, the real call will raise it again
        return None
    launch_list.finish()
    return launch_list

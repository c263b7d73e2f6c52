"""`exec(..., args=...)`: which of the arguments arrive as arrays."""

from __future__ import annotations

from typing import Any

from ..scheduler.accesses import Parts, allows
from ..scheduler.binding.passing import bind_with
from ..scheduler.constants import READ
from ..scheduler.engine import Task
from ..scheduler.threads import this_thread
from .blob import Blob
from .c_functions import bind_c_function
from .context import stand_in
from .slices import BlobSlice
from .storage import MANAGED, Region, Storage, new_region


def with_arguments(task: Task, args: Any, private: tuple[Any, ...], space: Any, is_c: bool) -> Any:
    """The bound function of a task that has declared all its accesses, and runs in `space`."""
    region: Region | None
    if not isinstance(args, (tuple, list)):
        raise TypeError(f"args must be a tuple, not one {type(args).__name__}")
    values: list[Any] = list(args)
    arrays: list[tuple[int, Region, bool]] = []
    for position, arg in enumerate(values):
        if type(arg) is int or type(arg) is float or (region := plain_region(arg)) is None:
            continue
        if is_c:
            check_layout(arg, region, position, private)
        if private:
            region = stand_in(private, region)
        is_written = _is_written(task, region, position)
        if region.storage.space not in (space, MANAGED):
            raise ValueError(
                f"args[{position}] is {region.storage.label()}, which a task on "
                f"{task.queue.name} cannot address. Copy it with .to(device) first."
            )
        values[position] = None
        arrays.append((position, region, is_written))
    if is_c:
        return bind_c_function(task, values, arrays)
    recorded: bool = this_thread().recorder is not None
    return bind_with(task.fn, tuple(values), tuple(arrays), private, recorded)


def plain_region(target: Any) -> Region | None:
    """Of a Blob, slice or Tensor, and otherwise None. It does not keep the Blob alive."""
    view: BlobSlice
    region: Region
    storage: Storage
    if isinstance(target, Blob):
        storage = target.storage
        return new_region(storage, storage.geometry)
    if isinstance(target, BlobSlice):
        view = target
        region = new_region(view.storage, view.geometry)
        region._box = view.box()
        return region
    return target._region if isinstance(getattr(target, "_blob", None), Blob) else None


def check_layout(arg: Any, region: Region, position: Any, private: tuple[Any, ...]) -> int:
    """An address has no strides. Those of a slice are its Blob's, unless it gets other memory."""
    shape, dtype, _, strides = region.geometry
    if strides is None or 0 in shape:
        return 0
    is_moved = region.storage.space is MANAGED or stand_in(private, region) is not region
    if isinstance(arg, BlobSlice) and not is_moved:
        return 0
    step = dtype.itemsize
    for size, stride in zip(shape[::-1], strides[::-1], strict=True):
        if size != 1 and stride != step:
            raise ValueError(
                f"args[{position}] is not row-major in memory, which a C function cannot see. "
                "Give it a contiguous copy."
            )
        step *= size
    return 0


def _is_written(task: Task, region: Region, position: Any) -> bool:
    mode = task.mode_of(region.storage)
    if type(mode) is Parts:
        if allows(mode, region.box(), True):
            return True
        mode = READ if allows(mode, region.box(), False) else None
    if mode is None:
        raise ValueError(
            f"args[{position}] is {region.storage.label(region.box())}, which task {task.name!r} "
            "does not declare. List it in reads, writes, overwrites or adds."
        )
    return mode is not READ

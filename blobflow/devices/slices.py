"""Slices of Blobs, for every dtype. They need no Tensor, and so none of the ops."""

from __future__ import annotations

import operator
from collections.abc import Generator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from . import transfers
from .arguments import DType, Shape
from .memory import Geometry
from .registry import resolve
from .storage import MANAGED, Region, Storage, new_region

if TYPE_CHECKING:
    from numpy.typing import NDArray


class BlobSlice(Region):
    """Made by `blob[a:b, c]`: a view, which a task can declare in the place of the whole Blob."""

    blob: Any

    @property
    def shape(self) -> Shape:
        return self.geometry[0]

    @property
    def dtype(self) -> DType:
        dtype: DType = self.geometry[1]
        return dtype

    @property
    def nbytes(self) -> int:
        nbytes: int = self.geometry[1].itemsize
        for size in self.geometry[0]:
            nbytes *= size
        return nbytes

    @property
    def device(self) -> Any:
        return self.blob.device

    @property
    def _blob(self) -> Any:
        return self.blob

    @property
    def _place(self) -> Geometry:
        return self.geometry

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the tasks that write this part. Raises `TaskError` if it is marked."""
        self.blob._wait(self.box(), timeout)

    def numpy(self) -> NDArray[Any]:
        """A copy of the content. It waits for this part alone."""
        self.wait()
        if self.device._launcher is None or self.blob.managed:
            return transfers.read_on_host(self.blob, self)
        return transfers.read_on_host(self.to(self.device))

    def copy_from(self, source: Any) -> None:
        """Replace the content by that of a Blob or slice on any device, or by an array's."""
        if self.blob.managed or (_is_blob(source) and source.storage.space is MANAGED):
            return _copy_managed(source, self)
        is_here = _is_blob(source) and source.device is self.device
        if not is_here or source.storage is self.storage or self.storage.aliases:
            source = _brought(source, self)
        transfers.check_alike(source, self)
        _copy(self.device, source[...], self)

    def to(self, device: Any) -> Any:
        """A Blob with a copy, on `device`."""
        target = resolve(device)
        target._check_may_submit()
        device = target if self.blob.managed else self.device
        packed = device.blob(self.shape, self.dtype, self.storage.get_name())
        _copy(device, self, packed[...])
        return packed if target is device else packed.to(target)

    def numpy_async(self) -> Any:
        """Like `numpy`, without blocking the event loop."""
        self.blob._last_writes(self.box())
        if self.device._launcher is None or self.blob.managed:
            return transfers.read_on_host_async(self.blob, self)
        return self.device._without_waiting(partial(self.to, self.device)).numpy_async()

    def copy_from_async(self, source: Any) -> Any:
        """Like `copy_from`, but waits for room without blocking the event loop."""
        return self.device._defer(partial(self.copy_from, source))

    def to_async(self, device: Any) -> Any:
        """Like `to`, but waits for room without blocking the event loop."""
        return self.device._defer(partial(self.to, device))

    def __getitem__(self, key: Any) -> BlobSlice:
        return sliced(self.blob, self.storage, self.geometry, key)

    def __setitem__(self, key: Any, source: Any) -> None:
        """As `copy_from`, but a number or an array is broadcast."""
        target = self[key]
        if not _is_blob(source):
            source = transfers.checked_array(source, target.storage)
            source = np.broadcast_to(source, target.shape)
        target.copy_from(source)

    def __await__(self) -> Generator[Any, None, BlobSlice]:
        yield from self.blob._written(self.box())
        return self

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Blob can be read only by copying it")
        return self.numpy() if dtype is None else self.numpy().astype(dtype)

    def __repr__(self) -> str:
        return f"<BlobSlice {list(self.shape)} in {self.storage.label(self.box())}>"


def sliced(blob: Any, storage: Storage, geometry: Geometry, key: Any) -> BlobSlice:
    """NumPy's basic indexing of the part of `blob` that `geometry` describes."""
    parts: tuple[Any, ...] = key if type(key) is tuple else (key,)
    sizes: tuple[Any, ...] = geometry[0]
    steps: tuple[Any, ...] = geometry[3] or _row_major(sizes, geometry[1].itemsize)
    offset, dim, taken, dots = geometry[2], 0, 0, 0
    for part in parts:
        dots += part is ...
        taken += part is not ... and part is not None
    if dots > 1:
        raise IndexError("an index can have only one ...")
    if taken > len(sizes):
        raise IndexError(f"too many indices for shape {sizes}: {taken}")
    shape: list[Any] = []
    strides: list[Any] = []
    for part in parts:
        if part is None:
            shape.append(1)
            strides.append(0)
        elif part is ...:
            count = len(sizes) - taken
            shape += sizes[dim : dim + count]
            strides += steps[dim : dim + count]
            dim += count
        else:
            size, stride = sizes[dim], steps[dim]
            if type(part) is slice:
                start, stop, step = part.indices(size)
                count = max(0, -((start - stop) // step))
                shape.append(count)
                strides.append(stride * step if count > 1 else stride)
            else:
                start = _as_index(part, size, dim)
            offset += start * stride
            dim += 1
    shape += sizes[dim:]
    strides += steps[dim:]
    if len(shape) > 64:
        raise IndexError(f"an array has at most 64 dimensions, not {len(shape)}")
    view: BlobSlice = BlobSlice.__new__(BlobSlice)
    view.blob, view.storage = blob, storage
    view.geometry = (tuple(shape), geometry[1], 0 if 0 in shape else offset, tuple(strides))
    return view


def _row_major(shape: tuple[Any, ...], itemsize: Any) -> tuple[Any, ...]:
    strides = []
    for size in reversed(shape):
        strides.append(itemsize)
        itemsize *= size or 1
    strides.reverse()
    return tuple(strides)


def _as_index(part: Any, size: Any, dim: Any) -> Any:
    is_array = getattr(part, "shape", ()) != ()
    if is_array or isinstance(part, (bool, np.bool_)) or not hasattr(part, "__index__"):
        raise TypeError(
            f"a Blob is indexed by integers, slices, None and ..., not by {type(part).__name__}"
        )
    index = operator.index(part)
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of range for dimension {dim}, of size {size}")
    return index % size


def _is_blob(source: Any) -> bool:
    """Or a slice of one."""
    return isinstance(getattr(source, "storage", None), Storage)


def _brought(source: Any, target: BlobSlice) -> Any:
    """A new Blob on the device of `target`, with the content of `source`."""
    if not _is_blob(source):
        array = transfers.checked_array(source, target.storage)
        transfers.check_shape(array.shape, target)
        return transfers.upload(target.device, array, None, target.dtype)
    transfers.check_alike(source, target)
    return source.to(target.device)


def _copy_managed(source: Any, target: BlobSlice) -> None:
    """On the device of a Blob that cannot move, or else on the host, where all of it fits."""
    host = target.device if target.device._launcher is None else resolve("cpu")
    if not _is_blob(source):
        array = transfers.checked_array(source, target.storage)
        transfers.check_shape(array.shape, target)
        source = transfers.snapshot(host, array, target.dtype)
    transfers.check_alike(source, target)
    fixed = [end for end in (source, target) if end.storage.space is end.device._space]
    _copy(fixed[0].device if fixed else host, source[...], target)


def _copy(device: Any, source: BlobSlice, target: BlobSlice) -> None:
    """The task holds plain regions, which keep no Blob alive."""
    regions = [new_region(each.storage, each.geometry) for each in (source, target)]
    fn = partial(_copy_region, *regions)
    task = device._prepare(fn, (source,), (), (target,), "copy", transfers.COPY_PRIORITY, False)
    task.replayable = True
    device._submit(task)


def _copy_region(source: Region, target: Region, ctx: Any) -> None:
    read, written = ctx.read(source), ctx.write(target)
    if written.itemsize <= 8:  # as integers, which every array library moves bit for bit
        bits = f"u{written.itemsize}"
        read, written = read.view(bits), written.view(bits)
    written[...] = read

"""Blob: an array on a device, by which tasks are ordered."""

from __future__ import annotations

from collections.abc import Coroutine, Generator
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

from ..scheduler import waiting
from ..scheduler.boxes import Box
from ..scheduler.constants import READ
from ..scheduler.engine import earlier_of
from ..scheduler.ownership import disown
from . import transfers
from .arguments import DType, Shape
from .held import holders, release_for
from .registry import resolve
from .slices import BlobSlice, sliced
from .storage import MANAGED, Storage

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from .device import Device


class Lease:
    """Keeps a Blob's memory out of its pool.

    Tasks and recordings hold this and not the Blob, so a Blob dies exactly when the user drops it.
    """

    storage: Storage
    device: Device

    def __del__(self) -> None:
        if self.storage.note is not None:
            self.storage.note.freed = perf_counter()
        self.storage.directory = None
        block = self.storage.block
        if block is not None and block.pool is not None:
            block.pool.give_back(block, self.storage)


class Blob:
    """An array on a device. Made by `device.blob` and `device.upload`.

    Its memory goes back when it is dropped. `blob[key]` gives a `BlobSlice` for integers, slices,
    `None` and `...`. `blob[key] = source` copies into that, and broadcasts a number or an array.
    `await blob` waits for its writers.
    """

    storage: Storage
    device: Device
    lease: Lease

    @property
    def shape(self) -> Shape:
        return self.storage.geometry[0]

    @property
    def dtype(self) -> DType:
        dtype: DType = self.storage.geometry[1]
        return dtype

    @property
    def nbytes(self) -> int:
        return self.storage.nbytes

    @property
    def managed(self) -> bool:
        """Whether the library moves it to the device of each task that declares it."""
        return self.storage.space is MANAGED

    @property
    def name(self) -> str | None:
        return self.storage.get_name()

    @name.setter
    def name(self, name: str | None) -> None:
        self.storage.set_name(name)

    def wait(self, timeout: float | None = None) -> None:
        """Wait for the tasks that write this Blob. Raises `TaskError` if it is marked."""
        self._wait(None, timeout)

    def numpy(self) -> NDArray[Any]:
        """A copy of the content. It waits for this Blob alone."""
        return transfers.read_on_host(self)

    def copy_from(self, source: ArrayLike | Blob | BlobSlice) -> None:
        """Replace the content by that of a Blob on any device, or by a snapshot of an array."""
        if isinstance(source, Blob):
            transfers.copy(source, self)
        elif isinstance(source, BlobSlice):
            self[...].copy_from(source)
        else:
            transfers.copy_from_host(source, self)

    def to(self, device: Device | str) -> Blob:
        """A copy on `device`."""
        copy = resolve(device).blob(self.shape, self.dtype, name=self.name)
        transfers.copy(self, copy)
        return copy

    def numpy_async(self) -> Coroutine[Any, Any, NDArray[Any]]:
        """Like `numpy`, without blocking the event loop. It gives the content as of this call."""
        self._last_writes(None)
        return transfers.read_on_host_async(self)

    def copy_from_async(self, source: ArrayLike | Blob) -> Coroutine[Any, Any, None]:
        """Like `copy_from`, but waits for room without blocking the event loop."""
        return self.device._defer(partial(self.copy_from, source))  # type: ignore[no-any-return]

    def to_async(self, device: Device | str) -> Coroutine[Any, Any, Blob]:
        """Like `to`, but waits for room without blocking the event loop."""
        return self.device._defer(partial(self.to, device))  # type: ignore[no-any-return]

    def _overlaps(self, other: Blob) -> bool:
        """Whether it is `other`, or DLPack has laid the two over the same memory."""
        return self is other or (
            self.storage.aliases is not None and other.storage in self.storage.overlapping()
        )

    def __getitem__(self, key: Any) -> BlobSlice:
        """A view by integers, slices, `None` and `...`, which tasks can declare on its own."""
        return sliced(self, self.storage, self.storage.geometry, key)

    def __setitem__(self, key: Any, source: ArrayLike | Blob | BlobSlice) -> None:
        self[key][...] = source

    def __await__(self) -> Generator[Any, None, Blob]:
        yield from self._written(None)
        return self

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Blob can be read only by copying it")
        return self.numpy() if dtype is None else self.numpy().astype(dtype)

    def __repr__(self) -> str:
        return f"<{self.storage.label()}>"

    def __del__(self) -> None:
        if self.storage is not None:
            self.storage.orphaned = True

    def _wait(self, box: Box | None, timeout: float | None) -> None:
        writers, failures = self._last_writes(box)
        for writer in writers:
            waiting.wait_until_done(writer, timeout)
        self._raise(box, [*failures, *[writer.failure for writer in writers]])

    def _written(self, box: Box | None) -> Generator[Any, None, None]:
        writers, failures = self._last_writes(box)
        for writer in writers:
            yield from waiting.until_done(writer).__await__()
        self._raise(box, [*failures, *[writer.failure for writer in writers]])

    def _last_writes(self, box: Box | None) -> tuple[list[Any], list[Any]]:
        """The pending writers, and the marks that they will leave in place."""
        waiting.check_may_wait(self.storage.queue)
        self.storage.queue.check_usable()
        if holders:
            release_for({self.storage: READ})
        writers, failures = self.storage.last_writes(box)
        if self.storage.aliases is not None:
            for alias in self.storage.overlapping():
                writers += alias.last_writes(None)[0]
        return writers, failures

    def _raise(self, box: Box | None, failures: list[Any]) -> None:
        first = None
        for failure in failures:
            first = earlier_of(first, failure)
        if first is not None:
            raise first.error(f"{self.storage.label(box)} has no value")


def new_blob(device: Any, storage: Storage) -> Blob:
    blob: Blob = Blob.__new__(Blob)
    blob.storage = storage
    blob.device = device
    blob.lease = Lease.__new__(Lease)
    blob.lease.storage = storage
    blob.lease.device = device
    disown(blob)
    disown(blob.lease)
    return blob

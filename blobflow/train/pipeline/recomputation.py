"""Runs a stage a second time, on what it saw the first time and without a second effect.

Random keys cannot be used again: a replay deals out new ones, inside its CUDA graphs. So what was
drawn is kept instead, which for dropout is one bit for each value.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from ...devices.blob import Blob
from ...devices.device import Device
from ...devices.storage import Storage
from ...devices.transfers import mover
from ...layers import Module
from ...ops.core.modes import mask_keeper
from ...ops.core.tensor import Tensor
from ...scheduler.errors import UsageError
from ...scheduler.task import Task, declare
from ...scheduler.terms import READ
from .boundaries import Parcel, copy_later
from .submitter import Submitter


class Recomputation:
    """Made before the first run of `modules` on `parcels`."""

    def __init__(self, modules: Iterable[Module], parcels: Iterable[Parcel]) -> None:
        self._draws = Draws()
        self._inputs = [(parcel, list(map(_Snapshot, parcel.tensors))) for parcel in parcels]
        self._buffers: list[tuple[dict[str, Any], str, _Snapshot]] = []
        snapshots: dict[int, _Snapshot] = {}
        for attributes in (vars(layer) for module in modules for layer in module.modules()):
            for name in attributes.get("_buffers", ()):
                if (buffer := attributes.get(name)) is not None:
                    if id(buffer) not in snapshots:
                        snapshots[id(buffer)] = _Snapshot(buffer)
                    self._buffers.append((attributes, name, snapshots[id(buffer)]))

    @contextmanager
    def first_run(self, submitter: Submitter) -> Iterator[None]:
        submitter.draws = self._draws
        token = mask_keeper.set(self._draws.mask)
        try:
            yield
        finally:
            mask_keeper.reset(token)
            submitter.draws = None

    @contextmanager
    def second_run(self, submitter: Submitter) -> Iterator[None]:
        """The parcels are full again. Running statistics are old copies, and are thrown away."""
        self._draws.repeating = True
        for parcel, snapshots in self._inputs:
            parcel.tensors = [snapshot.value() for snapshot in snapshots]
        current = [attributes[name] for attributes, name, _ in self._buffers]
        try:
            for attributes, name, snapshot in self._buffers:
                attributes[name] = snapshot.value()
            with self.first_run(submitter):
                yield
        finally:
            for (attributes, name, _), buffer in zip(self._buffers, current, strict=True):
                attributes[name] = buffer
        if self._draws.kept:
            raise _unrepeatable()


class _Snapshot:
    """What a Tensor holds now. It costs a copy only if the Tensor is changed."""

    def __init__(self, x: Tensor) -> None:
        self._original, self._copy = x, copy_later(x, x.device)

    def value(self) -> Tensor:
        return self._copy if self._copy._recipe is None else self._original


class Draws:
    """The random results of the first run, in order: dropout masks, and copies of all others."""

    def __init__(self) -> None:
        self.kept: deque[Tensor | list[Blob]] = deque()
        self.repeating = False

    def mask(self, new: Tensor) -> Tensor:
        if not self.repeating:
            self.kept.append(new)
            return new
        old = self._next()
        if not isinstance(old, Tensor) or old.shape != new.shape:
            raise _unrepeatable()
        return old

    def repeatable(self, device: Device, task: Task) -> Task | None:
        """Returns a task that keeps what a random one writes, or turns that into a copy of it."""
        accesses: dict[Any, int] = task.accesses
        if (
            self.kept
            and isinstance(last := self.kept[-1], Tensor)
            and last.blob.storage in accesses
        ):
            return None  # the dropout that fills this mask
        written = [s for s, mode in accesses.items() if mode != READ and s.space is device._space]
        move = mover(device)
        if not self.repeating:
            copies = [device.blob(*storage.geometry[:2]) for storage in written]
            self.kept.append(copies)
            fn = partial(_copy, move, written, [copy.storage for copy in copies])
            keeper: Task = device._prepare(fn, (), (), copies, "keep random values", 0, False)
            for storage in written:
                declare(keeper, storage, READ)
            keeper.owners = [*(keeper.owners or ()), *(task.owners or ())]
            keeper.replayable = not device.check
            return keeper
        old = self._next()
        if isinstance(old, Tensor) or [b.nbytes for b in old] != [s.nbytes for s in written]:
            raise _unrepeatable()
        task.fn = partial(_copy, move, [copy.storage for copy in old], written)
        task.accesses = task.accesses | {copy.storage: READ for copy in old}
        task.owners = [*(task.owners or ()), *[copy.lease for copy in old]]
        task.rng_key, task.replayable = None, not device.check
        return None

    def _next(self) -> Tensor | list[Blob]:
        if not self.kept:
            raise _unrepeatable()
        return self.kept.popleft()


def _copy(move: Any, sources: list[Storage], targets: list[Storage], ctx: Any) -> None:
    for source, target in zip(sources, targets, strict=True):
        move(target.array(), source.array())


def _unrepeatable() -> UsageError:
    return UsageError(
        "a stage used other random ops when it was recomputed than the first time. With "
        "recompute=True, what it runs must follow from its input and its buffers alone."
    )

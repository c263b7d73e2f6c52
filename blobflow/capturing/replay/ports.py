"""Submits a recording again, with one call's inputs, outputs and live tasks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...backends import elementwise
from ...backends.call import new_call
from ...devices.blob import Blob, Lease
from ...devices.context import Context
from ...devices.device import Device
from ...devices.sinks import deal_keys, only_queues
from ...devices.storage import HOST, Storage, new_region
from ...devices.transfers import COPY_PRIORITY, copy_storage, mover
from ...devices.write_watchers import announce_writes
from ...ir.program import Op
from ...scheduler.accesses import add_access, as_whole
from ...scheduler.binding.checks import call_bound
from ...scheduler.constants import OVERWRITE, READ
from ...scheduler.engine import Batch, Task
from ...scheduler.origins import user_origin
from ...scheduler.threads import ThreadState, this_thread
from .batching import new_batch
from .in_place import InPlace

Sources = list[tuple[Lease, int]]  # each with an offset in bytes
Leases = list[Lease]

_BYTE = np.dtype(np.uint8)


class LiveTask(NamedTuple):
    """The function of an op that differs from call to call, and the host data that it uploads."""

    fn: Callable[[Context], object]
    snapshots: list[Lease]
    binding: Any  # the checks of a user's function on its variables, if it has any


class LiveTasks(dict[int, LiveTask]):
    """By `Op.live`. Those of a proved call come again, and then get a batch."""

    uses: int = 0
    batch: Batch | None = None


def _bare(task: LiveTask) -> Any:
    """Its function, without the `call_bound` around it if that has nothing to check."""
    is_needless = task.binding is not None and not task.binding.has_checks
    bound: Any = task.fn
    return bound.args[1] if is_needless and bound.func is call_bound else task.fn


def _stays_the_same(task: LiveTask) -> bool:
    is_bound_again = task.binding is not None and task.binding.resubmitted(task.fn) is not task.fn
    return not (task.snapshots or is_bound_again)


class Replayer:
    def __init__(self, recording: Any) -> None:
        self.inputs: list[Blob] = recording.inputs
        self.outputs: list[Blob] = recording.outputs
        self.owners: list[Any] = recording.owners
        self.written: list[Storage] = recording.written
        self.units: list[Op] = recording.units
        self.edges: list[Any] = recording.edges
        self.is_one_graph: bool = recording.is_one_graph
        self.devices: list[Device] = list({unit.device: None for unit in self.units})
        self.batch: Batch | None = None  # if no task is live
        self.in_place: Any = InPlace(self.units if self.edges else (), self.inputs, self.outputs)

    def run(self, sources: Sources, targets: Leases, live: LiveTasks, submit: Any) -> None:
        """Fill the inputs from `sources`, replay, and copy the outputs to `targets`.

        If the recording is one graph, `submit` may make another task of it: see `repeating.py`.
        """
        announce_writes(self.written)
        if self.is_one_graph:
            self._launch_graph(sources, targets, submit)
            return
        thread: ThreadState = this_thread()
        # A thread's sink keeps tasks for later, and orders them by what they declare.
        has_edges: bool = bool(self.edges) and thread.sink is None
        stand_ins: dict[Storage, Lease] = {}
        if has_edges and self.in_place.users:
            stand_ins = self.in_place.stand_ins([lease for lease, _ in sources] + targets)
        for index, port in enumerate(self.inputs):
            if port.storage not in stand_ins:
                _fill(port, *sources[index])
        if has_edges:
            batch: Batch | None = None if stand_ins else self._batch_for(live)
            if batch is None:
                self._submit_with_edges(live, stand_ins)
            else:
                batch.submit(self._deal_keys)
        else:
            for unit in self.units:
                unit, owners = self._as_called(unit, live)
                unit.submit(owners)
        for index, port in enumerate(self.outputs):
            if port.storage not in stand_ins:
                _empty(port, targets[index])

    def _as_called(self, unit: Any, live: LiveTasks) -> tuple[Any, Any]:
        if unit.live is None:
            return unit, self.owners
        fn, snapshots, binding = live[unit.live]
        if binding is not None:
            fn = binding.resubmitted(fn)
        accesses = unit.accesses | {lease.storage: READ for lease in snapshots}
        return replace(unit, fn=fn, accesses=accesses), [self.owners, *snapshots]

    def _batch_for(self, live: LiveTasks) -> Batch | None:
        """Workers take a whole replay at once, if no sink has to see its tasks."""
        for device in self.devices:
            if not only_queues(device):
                return None
        if not live:
            self.batch = self.batch or self._new_batch(live)
            return self.batch
        live.uses += 1
        if live.uses == 2 and all(map(_stays_the_same, live.values())):
            live.batch = self._new_batch(live)
        return live.batch

    def _new_batch(self, live: LiveTasks) -> Batch:
        functions = [
            unit.fn if unit.live is None else _bare(live[unit.live]) for unit in self.units
        ]
        return new_batch(self.units, functions, [linked for _, linked in self.edges], self.owners)

    def _deal_keys(self, at: int, count: int) -> tuple[int, int]:
        return deal_keys(self.units[at].device, count)

    def _submit_with_edges(self, live: LiveTasks, stand_ins: Any) -> int:
        """Only what other tasks can reach is linked. The arenas keep two replays apart."""
        device: Device
        task: Task
        parents: list[int]
        tasks: list[Task] = []
        moved: dict[int, Op] = self.in_place.units_on(stand_ins) if stand_ins else {}
        for index, unit in enumerate(self.units):
            parents, linked = self.edges[index]
            owners = self.owners
            if unit.live is not None:
                linked = linked | {lease.storage: READ for lease in live[unit.live].snapshots}
                unit, owners = self._as_called(unit, live)
            elif index in moved:
                leases = [stand_ins[used] for used in unit.accesses if used in stand_ins]
                linked = linked | {lease.storage: READ for lease in leases}
                unit, owners = moved[index], [owners, *leases]
            device = unit.device
            task = device._recorded_task(unit, unit.fn, unit.accesses, owners)
            task.linked, task.after = linked, [tasks[parent] for parent in parents]
            device._submit(task)
            tasks.append(task)
        return 0

    def _launch_graph(self, sources: Sources, targets: Leases, submit: Any) -> int:
        lease: Lease
        unit = self.units[0]
        device: Device = unit.device
        accesses: dict[Any, int] = unit.accesses.copy()
        launch: _Launch = _Launch.__new__(_Launch)
        launch.graph, launch.places = unit.fn, []
        owners: list[Any] = [self.owners]
        for index, (lease, offset) in enumerate(sources):
            if lease.storage in accesses:
                accesses[lease.storage] = as_whole(accesses[lease.storage])
            else:
                _read_for(self.inputs[index], lease.storage, offset, accesses)
            owners.append(lease)
            launch.places.append((lease.storage, offset))
        for lease in targets:
            accesses[lease.storage] = OVERWRITE
            owners.append(lease)
            launch.places.append((lease.storage, 0))
        if submit is None:
            device._submit_recorded(unit, launch, accesses, owners)
        else:
            submit(unit, accesses, owners, launch.places)
        return 0


class _Launch:
    """The function of one replay's task. Its Blobs have addresses only once that is launched."""

    graph: Any
    places: list[tuple[Storage, int]]

    def __call__(self, ctx: Context) -> None:
        storage: Storage
        places = []
        for storage, offset in self.places:
            assert storage.block is not None
            places.append(storage.block.memory.ptr + offset)
        self.graph.launch(ctx.lane.gpu, ctx.task.rng_key or (0, 0), places, ctx.task.note)


def _fill(port: Blob, source: Lease, offset: int) -> None:
    fn = _native_copy(port, source.storage, offset, port.storage) or partial(
        _copy_part, mover(port.device), port.storage, source.storage, offset
    )
    accesses: Any = {port.storage: OVERWRITE}
    _read_for(port, source.storage, offset, accesses)
    Op(port.device, fn, "copy input", user_origin(), accesses).submit([port.lease, source])


def _read_for(port: Blob, source: Storage, offset: Any, accesses: Any) -> int:
    """Declare the bytes that fill `port`."""
    if port.storage.nbytes == source.nbytes:
        accesses[source] = READ
        return 0
    part = new_region(source, ((port.storage.nbytes,), _BYTE, offset, None))
    return add_access(accesses, source, part.box(), READ)


def _empty(port: Blob, target: Lease) -> None:
    fn = _native_copy(port, port.storage, 0, target.storage) or partial(
        copy_storage, mover(port.device), port.storage, target.storage
    )
    accesses: Any = {port.storage: READ, target.storage: OVERWRITE}
    op = Op(port.device, fn, "copy", user_origin(), accesses, COPY_PRIORITY)
    op.submit([port.lease, target])


def _native_copy(port: Blob, source: Storage, offset: Any, target: Storage) -> Any:
    """The bytes of a port, by a kernel that workers run without Python. None on other devices."""
    if not only_queues(port.device) or source.space is not HOST:
        return None
    size = (port.storage.nbytes,)
    ends = [
        new_region(source, (size, _BYTE, offset, None)),
        new_region(target, (size, _BYTE, 0, None)),
    ]
    return new_call(elementwise.copy, ends, 1)


def _copy_part(move: Any, port: Storage, source: Storage, offset: int, ctx: Any) -> None:
    target, whole = (storage.array().reshape(-1).view(_BYTE) for storage in (port, source))
    move(target, whole[offset : offset + port.nbytes])

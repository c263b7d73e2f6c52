"""A finished recording: its memory, its CUDA graphs, and how it is submitted again.

Every task of a replay reads the arena of its device, and each replay starts by overwriting the
arenas, so two replays never share them. Runs of tasks that may join a CUDA graph become one task.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...scheduler import engine, waiting
from ...scheduler.origins import user_origin
from ...scheduler.task import Resource
from ...scheduler.terms import OVERWRITE, READ, WRITE
from ..blob import Blob
from ..device import Device
from ..memory import Block
from ..storage import Storage, new_storage
from . import memory_plan, ordering
from .memory_plan import Tenant
from .recorder import Recorder, Step

_BYTE = np.dtype(np.uint8)


class Recording:
    def __init__(self, recorder: Recorder, name: str) -> None:
        self.name = name
        temporaries = {storage for storage in recorder.made_here if storage.orphaned}
        self.kept = [storage for storage in recorder.leases if storage not in temporaries]
        self.owners: list[Any] = [recorder.leases[storage] for storage in self.kept]
        steps = [replace(step, accesses=dict(step.accesses)) for step in recorder.steps]
        self.task_count = len(steps)
        accesses = merged_accesses(steps)
        self.written = [storage for storage in self.kept if accesses[storage] != READ]
        devices = list(recorder.devices)
        self.arenas: list[Blob] = []
        try:
            self.units = self._build(steps, devices, temporaries)
        except BaseException:
            for storage in temporaries:
                storage.block = None
            raise
        self.temporary_bytes = sum(storage.nbytes for storage in temporaries)

    @property
    def graph(self) -> Step | None:
        """The one task that a replay is, if all of the step is in one CUDA graph."""
        return (
            self.units[1] if len(self.units) == 2 and hasattr(self.units[1].fn, "launch") else None
        )

    def submit(self) -> None:
        for unit in self.units:
            unit.submit(self.owners)

    def _build(self, steps: list[Step], devices: list[Device], temporaries: set[Storage]) -> Any:
        if not steps:
            return []
        by_queue = {device._queue: device for device in devices}
        for storage in self.kept:
            if storage.pool is not None and storage.is_blank():
                _materialize(by_queue[storage.queue], storage, self.owners)
        runs = [(builder, list(run)) for builder, run in _runs(steps)]
        for device in devices:
            if _builder(device) is not None:
                # Plans are tuned and kernels compiled by then, and the first call's memory is free.
                waiting.drain(device._queue, engine.last_id())
        scratch = _measure_scratch(runs, temporaries)
        slack = dict(zip(steps, ordering.slack(steps), strict=True))

        tenants: dict[Any, Tenant] = {}
        arena_of = {device._queue: index for index, device in enumerate(devices)}
        for index, step in enumerate(steps):
            for storage in temporaries.intersection(step.accesses):
                tenants.setdefault(storage, Tenant(storage.nbytes, arena_of[storage.queue]))
                tenants[storage].users |= 1 << index
            if scratch.get(step):
                tenants[step] = Tenant(scratch[step], arena_of[step.device._queue], 1 << index)
        in_order = sorted(tenants.values(), key=lambda tenant: (tenant.first, tenant.users))
        tokens = _add_edges(steps, memory_plan.plan(ordering.conflicts(steps), in_order))

        for index, device in enumerate(devices):
            ends = (tenant.offset + tenant.size for tenant in in_order if tenant.arena == index)
            self.arenas.append(_new_arena(device, max(ends, default=0)))
        self.owners += self.arenas
        places = {
            key: _part_of(self.arenas[tenant.arena], tenant) for key, tenant in tenants.items()
        }
        for storage in temporaries:
            storage.block, storage.written = places[storage], True

        units = []
        for builder, run in runs:
            if builder is None:
                units += run
                continue
            graph = builder.build(run, [slack[step] for step in run], list(map(places.get, run)))
            self.owners += graph.memory
            random_tasks = sum(step.random_tasks for step in run)
            accesses = merged_accesses(run)
            units.append(
                Step(
                    run[0].device, graph, self.name, user_origin(), accesses, 0, None, random_tasks
                )
            )
        return self._fenced(units, temporaries | set(tokens), tokens)

    def _fenced(self, units: list[Step], private: set[Any], tokens: list[Resource]) -> list[Step]:
        if len(units) == 1:  # nothing else has to be ordered against what is private
            units[0].accesses = {r: m for r, m in units[0].accesses.items() if r not in private}
            tokens = []
        arenas = [arena.storage for arena in self.arenas]
        for unit in units:
            unit.accesses |= dict.fromkeys(arenas, READ)
        accesses: dict[Resource, int] = dict.fromkeys([*arenas, *tokens], OVERWRITE)
        fence = Step(units[0].device, _nothing, f"start {self.name}", user_origin(), accesses)
        return [fence, *units]


def merged_accesses(steps: Sequence[Step]) -> dict[Resource, int]:
    """What a task must declare that does the work of all `steps`."""
    merged: dict[Resource, int] = {}
    for step in steps:
        for resource, mode in step.accesses.items():
            if merged.setdefault(resource, mode) == READ and mode != READ:
                merged[resource] = WRITE
    return merged


def _builder(device: Device) -> Any:
    return None if device._launcher is None else device._launcher.driver.graph_builder(device)


def _runs(steps: list[Step]) -> Any:
    return itertools.groupby(steps, lambda step: _builder(step.device) if step.replayable else None)


def _measure_scratch(runs: Any, temporaries: set[Storage]) -> dict[Step, int]:
    """The bytes of workspace and CuPy temporaries that each step of a graph asks for."""
    found: dict[Step, int] = {}
    for builder, run in runs:
        if builder is not None:
            used = temporaries.intersection(itertools.chain(*(step.accesses for step in run)))
            found |= zip(run, builder.rehearse(run, used), strict=True)
    return found


def _add_edges(steps: list[Step], further_waits: list[list[int]]) -> list[Resource]:
    """As a write after reads, which orders tasks and passes no failure on."""
    tokens: list[Resource] = []
    for step, earlier in zip(steps, further_waits, strict=True):
        if earlier:
            tokens.append(new_storage((0,), _BYTE, "memory plan", step.device._queue, None, None))
            step.accesses[tokens[-1]] = OVERWRITE
            for index in earlier:
                steps[index].accesses[tokens[-1]] = READ
    return tokens


def _new_arena(device: Device, nbytes: int) -> Blob:
    arena = device._new_blob((nbytes,), _BYTE, "replay arena")
    arena.storage.weight = 0
    if device._launcher is None:
        arena.storage.array()
    else:
        device._launcher.release_cached()
        _materialize(device, arena.storage, [arena])
        arena.wait()
    return arena


def _materialize(device: Device, storage: Storage, owners: list[Any]) -> None:
    storage.version -= 1  # its content stays what it was
    Step(device, _nothing, "allocate", user_origin(), {storage: WRITE}).submit(owners)


def _part_of(arena: Blob, tenant: Tenant) -> Block:
    block = arena.storage.block
    assert block is not None
    return Block(block.memory, tenant.size, partial(_shifted, block.make_array, tenant.offset))


def _shifted(make: Callable[..., Any], by: int, memory: Any, geometry: Any, writable: bool) -> Any:
    shape, dtype, offset, strides = geometry
    return make(memory, (shape, dtype, offset + by, strides), writable)


def _nothing(ctx: Any) -> None:
    """A task that is there for what it declares."""

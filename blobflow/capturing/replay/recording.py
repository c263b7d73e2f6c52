"""A finished recording: its memory, its CUDA graphs, and how it is submitted again.

Every task that has temporaries reads the arenas, and each replay starts by overwriting the
arenas, so two replays never share them. The ops of each CUDA graph become one task.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...compiler import memory_plan, ordering
from ...compiler.memory_plan import Allocation
from ...compiler.partition import partition
from ...devices.blob import Blob, Lease
from ...devices.device import Device
from ...devices.memory import Block
from ...devices.storage import Storage, new_storage
from ...ir.program import Op, merged_accesses
from ...scheduler import engine, waiting
from ...scheduler.accesses import Parts, as_whole
from ...scheduler.constants import OVERWRITE, READ, WRITE
from ...scheduler.engine import Resource
from ...scheduler.origins import user_origin

# Each launch of a graph links its boxes. With more than this in one Blob, it declares the Blob.
MOST_GRAPH_BOXES = 16

_BYTE = np.dtype(np.uint8)

builders: weakref.WeakKeyDictionary[Device, Any] = weakref.WeakKeyDictionary()


class Recording:
    """`inputs` and `outputs` are fixed Blobs, which each replay has to fill and to empty."""

    def __init__(
        self,
        name: str,
        ops: list[Op],
        temporaries: set[Storage],
        kept: Sequence[Lease],
        inputs: list[Blob],
        outputs: list[Blob],
        devices: list[Device],
        recomputes: bool,
    ) -> None:
        """`kept` has every Blob of the ops but the `temporaries`. The ops become its own."""
        self.name, self.inputs, self.outputs = name, inputs, outputs
        # A step that spends time to save memory gives less of it away again.
        self.spare_bytes = memory_plan.SPARE_BYTES // (4 if recomputes else 1)
        accesses = merged_accesses(ops)
        self.written = [k.storage for k in kept if accesses.get(k.storage, READ) != READ]
        self.task_count = len(ops)
        self.temporary_bytes = sum(storage.nbytes for storage in temporaries)
        self.owners: list[Any] = list(kept)
        self.arenas: list[Blob] = []
        self.units: list[Op] = []
        self.edges: list[ordering.Edges] = []  # of each unit, or of none
        self.is_one_graph = False  # then its one unit also serves the inputs and outputs
        for lease in kept:
            if lease.storage.pool is not None and lease.storage.is_blank():
                _materialize(lease)
        try:
            if ops:
                self._build(ops, devices, temporaries)
        except BaseException:
            for storage in temporaries:
                storage.block = None
            raise

    def _build(self, ops: list[Op], devices: list[Device], temporaries: set[Storage]) -> None:
        sizes: dict[Resource, int] = {storage: storage.nbytes for storage in temporaries}
        units, behind = partition(ops, set(filter(joins_graph, ops)), sizes)
        runs = [(_builder_of(unit[0]), unit) for unit in units]
        ops = list(itertools.chain(*units))
        for device in devices:
            if _builder(device) is not None:
                # Plans are tuned and kernels compiled by then, and the first call's memory is free.
                waiting.drain(device._queue, engine.last_id())
        scratch = _measure_scratch(runs, temporaries)
        slack = dict(zip(ops, ordering.slack(ops), strict=True))
        places, tokens = self._plan_memory(ops, devices, temporaries, scratch, behind)
        first = ops[0].device
        self.is_one_graph = (
            len(runs) == 1
            and runs[0][0] is not None
            and all(blob.device is first for blob in (*self.inputs, *self.outputs))
        )
        ports = (self.inputs, self.outputs) if self.is_one_graph else None
        for builder, run in runs:
            if builder is None:
                self.units += run
            else:
                self.units.append(self._unit_for(run, builder.build(run, slack, places, ports)))

        arenas = [arena.storage for arena in self.arenas]
        if self.is_one_graph:
            shared = self.units[0].accesses.keys() - temporaries - set(tokens)
            self.units[0].accesses = {
                **{blob.storage: READ for blob in self.outputs},
                **{used: mode for used, mode in self.units[0].accesses.items() if used in shared},
                **dict.fromkeys([*arenas, *(blob.storage for blob in self.inputs)], OVERWRITE),
            }
            return
        private = {*temporaries, *tokens}
        for unit in self.units:
            if unit.is_graph or not private.isdisjoint(unit.accesses):
                unit.accesses |= dict.fromkeys(arenas, READ)
        fenced: dict[Resource, int] = dict.fromkeys([*arenas, *tokens], OVERWRITE)
        self.units.insert(
            0, Op(first, engine.Nothing(), f"start {self.name}", user_origin(), fenced)
        )
        if not any(device.check for device in devices):  # its checksums follow every Blob's version
            self.edges = ordering.stored_edges(self.units, private)

    def _plan_memory(
        self,
        ops: list[Op],
        devices: list[Device],
        temporaries: set[Storage],
        scratch: dict[Op, int],
        behind: dict[Op, int],
    ) -> tuple[dict[Any, Block], list[Resource]]:
        """The place of each temporary and of each op's scratch; and the added edges' tokens."""
        allocations: dict[Any, Allocation] = {}
        arena_of = {device._queue: index for index, device in enumerate(devices)}
        for index, op in enumerate(ops):
            for used in op.accesses:
                if isinstance(used, Storage) and used in temporaries:
                    allocation = allocations.setdefault(
                        used, Allocation(used.nbytes, arena_of[used.queue])
                    )
                    if not allocation.users:  # the others must all follow it
                        op.accesses[used] = as_whole(op.accesses[used])
                    allocation.users.append(index)
            if scratch.get(op):
                allocations[op] = Allocation(scratch[op], arena_of[op.device._queue], [index])
        further_waits = memory_plan.plan(
            ordering.conflicts(ops),
            list(allocations.values()),
            self.spare_bytes,
            [behind[op] for op in ops],
        )

        for index, device in enumerate(devices):
            ends = (own.offset + own.size for own in allocations.values() if own.arena == index)
            self.arenas.append(_new_arena(device, max(ends, default=0)))
        self.owners += self.arenas
        places = {key: _part_of(self.arenas[own.arena], own) for key, own in allocations.items()}
        for storage in temporaries:
            storage.block, storage.written = places[storage], True
        return places, _add_edges(ops, further_waits)

    def _unit_for(self, ops: list[Op], graph: Any) -> Op:
        self.owners += graph.blobs
        accesses = merged_accesses(ops) | {blob.storage: READ for blob in graph.blobs}
        for used, mode in accesses.items():
            if type(mode) is Parts and len(mode.boxes) > MOST_GRAPH_BOXES:
                accesses[used] = as_whole(mode)
        unit = Op(ops[0].device, graph, self.name, user_origin(), accesses, is_graph=True)
        unit.random_tasks = sum(op.random_tasks for op in ops)
        return unit


def _builder(device: Device) -> Any:
    if device._launcher is None or not device._launcher.driver.has_graphs:
        return None
    if device not in builders:
        from ..cuda.graph_builder import GraphBuilder  # it loads CuPy

        builders[device] = GraphBuilder(device)
    return builders[device]


def joins_graph(op: Op) -> bool:
    return _builder_of(op) is not None


def _builder_of(op: Op) -> Any:
    return _builder(op.device) if op.replayable else None


def _measure_scratch(runs: Any, temporaries: set[Storage]) -> dict[Op, int]:
    """The bytes of workspace and CuPy temporaries that each op of a graph asks for."""
    found: dict[Op, int] = {}
    for builder, run in runs:
        if builder is not None:
            used = temporaries.intersection(itertools.chain(*(op.accesses for op in run)))
            found |= builder.run_dry(run, used)
    return found


def _add_edges(ops: list[Op], further_waits: list[list[int]]) -> list[Resource]:
    """As a write after reads, which orders tasks and passes no failure on."""
    tokens: list[Resource] = []
    for op, earlier in zip(ops, further_waits, strict=True):
        if earlier:
            tokens.append(new_storage((0,), _BYTE, "memory plan", op.device._queue, None, None))
            op.accesses[tokens[-1]] = OVERWRITE
            for index in earlier:
                ops[index].accesses[tokens[-1]] = READ
    return tokens


def _new_arena(device: Device, nbytes: int) -> Blob:
    arena = device._new_blob((nbytes,), _BYTE, "replay arena")
    arena.storage.weight, arena.storage.divided = 0, True
    if device._launcher is None:
        arena.storage.array()
    else:
        device._launcher.release_cached()
        _materialize(arena.lease)
        arena.wait()
    return arena


def _materialize(lease: Lease) -> None:
    task = engine.new_task(_nothing, lease.device._queue, "allocate", 0)
    task.accesses, task.owners = {lease.storage: WRITE}, [lease]
    task.keeps_values, task.layer = True, ""
    lease.device._submit(task)


def _part_of(arena: Blob, allocation: Allocation) -> Block:
    block = arena.storage.block
    assert block is not None
    return Block(
        block.memory, allocation.size, partial(_shifted, block.make_array, allocation.offset)
    )


def _shifted(make: Callable[..., Any], by: int, memory: Any, geometry: Any, writable: bool) -> Any:
    shape, dtype, offset, strides = geometry
    return make(memory, (shape, dtype, offset + by, strides), writable)


def _nothing(ctx: Any) -> None:
    """A task that is there for what it declares."""

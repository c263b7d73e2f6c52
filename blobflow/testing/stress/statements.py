"""The simple statements of a stress program. Each acts on the devices and on the plain arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from types import FunctionType
from typing import Any

import numpy as np

from ...devices.storage import new_region
from ...ops.core.creation import from_blob
from ...scheduler.task import Task
from . import arithmetic
from .state import HOMES, NAMES, State, length_of

View = tuple[int, slice | None]  # a slot, or a part of it

_RAMP = np.arange(arithmetic.LONGEST, dtype=np.int64)


class PlannedError(Exception):
    """A failure that the program asks for."""


def _call(action: Any, state: State) -> Any:
    return action(state)


@cache
def at_line(number: int) -> Any:
    """`_call` as if it stood at "program:number", which is then the origin of its tasks."""
    code = _call.__code__.replace(co_filename="program", co_firstlineno=number - 1)
    return FunctionType(code, {})


def run_all(statements: Iterable[Statement], state: State) -> None:
    for statement in statements:
        at_line(statement.number)(statement.run, state)


@dataclass(slots=True)
class Statement:
    number: int  # from 1; kept when the program is shrunk

    def run(self, state: State) -> None:
        self.apply(state, self.submit(state))

    def submit(self, state: State) -> Any:
        """The part on the devices."""

    def apply(self, state: State, task: Any = None) -> None:
        """The part in the plain loop. `task` is what `submit` returned."""

    def text(self) -> str:
        raise NotImplementedError

    def lines(self, indent: str = "") -> Iterator[str]:
        yield f"{self.number:6}  {indent}{self.text()}"

    def simpler(self) -> Iterator[list[Statement]]:
        """What might stand in its place when the program is shrunk."""
        return iter(())


@dataclass(slots=True)
class Update(Statement):
    """One task of `arithmetic.update`. Its slots may repeat."""

    target: View
    sources: tuple[View, ...] = ()  # at most two, on the target's device
    overwrites: bool = False
    also_reads: tuple[int, ...] = ()  # declared for the order alone, on any device
    also_writes: tuple[int, ...] = ()
    workspace: int = 0
    delay: float = 0
    priority: int = 0
    fails: bool = False
    cancels: bool = False
    replayable: bool = True

    def submit(self, state: State) -> Task:
        arguments, options = self._arguments(state)
        task = state.devices[HOMES[self.target[0]]].exec(*arguments, **options)
        if self.cancels:
            task.cancel()
        return task

    async def submit_async(self, state: State) -> Task:
        arguments, options = self._arguments(state)
        task = await state.devices[HOMES[self.target[0]]].exec_async(*arguments, **options)
        if self.cancels:
            task.cancel()
        return task

    def apply(self, state: State, task: Any = None) -> None:
        slot, part = self.target
        # Whether a cancellation came in time is the one thing that the plain loop has to be told.
        succeeds = not (self.fails or (self.cancels and task.cancelled))
        if state.marked and succeeds:
            needed = [*(source for source, _ in self.sources), *self.also_reads, *self.also_writes]
            succeeds = state.marked.isdisjoint(needed if self.overwrites else [slot, *needed])
        if task is not None:
            state.fates.append((task, succeeds))
        if not succeeds:
            state.marked.update((slot, *self.also_writes))
            return
        state.marked.discard(slot)
        arrays = state.arrays
        sources = [arrays[own] if cut is None else arrays[own][cut] for own, cut in self.sources]
        target = arrays[slot] if part is None else arrays[slot][part]
        arithmetic.store(target, arithmetic.total_of(self.number, sources), self.overwrites)

    def text(self) -> str:
        reads = [*map(_view_text, self.sources), *(NAMES[slot] for slot in self.also_reads)]
        writes = [NAMES[slot] for slot in self.also_writes]
        overwrites: list[str] = []
        (overwrites if self.overwrites else writes).insert(0, _view_text(self.target))
        lists = {"reads": reads, "writes": writes, "overwrites": overwrites}
        options = {"workspace": self.workspace, "delay": self.delay, "priority": self.priority}
        words = [
            "fail" if self.fails else "update",
            *(f"{role}=[{', '.join(names)}]" for role, names in lists.items() if names),
            *(f"{name}={value}" for name, value in options.items() if value),
            *([] if self.replayable else ["replayable=False"]),
        ]
        call = f"d{HOMES[self.target[0]]}.exec({', '.join(words)})"
        return f"{call}.cancel()" if self.cancels else call

    def simpler(self) -> Iterator[list[Statement]]:
        changes: list[dict[str, Any]] = [
            *({name: ()} for name in ("also_reads", "also_writes", "sources")),
            *({"sources": ((slot, None),)} for slot, _ in self.sources),
            *({name: 0} for name in ("workspace", "delay", "priority", "fails", "cancels")),
            {"target": (self.target[0], None)},
        ]
        return ([other] for change in changes if (other := replace(self, **change)) != self)

    def _arguments(self, state: State) -> tuple[tuple[Any, ...], dict[str, Any]]:
        blobs = state.blobs
        reads, regions = [], []
        for view in self.sources:
            declared, region = _resolve(blobs, view)
            reads.append(declared)
            regions.append(region)
        writes = []
        if self.also_reads or self.also_writes:
            reads += [blobs[slot] for slot in self.also_reads]
            writes += [blobs[slot] for slot in self.also_writes]
        options = {
            "name": f"statement {self.number}",
            "priority": self.priority,
            "replayable": self.replayable,
        }
        declared, region = _resolve(blobs, self.target)
        if self.overwrites:
            options["overwrites"] = (declared,)
        else:
            writes.append(declared)
        settings = (self.number, self.overwrites, self.workspace, self.delay)
        fn = _fail if self.fails else partial(arithmetic.update, region, regions, *settings)
        return (fn, reads, writes), options


@dataclass(slots=True)
class Renew(Statement):
    """Drops a Blob, whatever is pending on it."""

    slot: int

    def submit(self, state: State) -> None:
        state.blobs[self.slot] = state.new_blob(self.slot)

    def apply(self, state: State, task: Any = None) -> None:
        state.arrays[self.slot].fill(0)
        state.marked.discard(self.slot)

    def text(self) -> str:
        return f"{NAMES[self.slot]} = d{HOMES[self.slot]}.blob({length_of(self.slot)})"


@dataclass(slots=True)
class Upload(Statement):
    slot: int
    in_place: bool

    def run(self, state: State) -> None:
        slot = self.slot
        array = _RAMP[: length_of(slot)] + self.number
        if self.in_place:
            state.blobs[slot].copy_from(array)
        else:
            state.blobs[slot] = state.devices[HOMES[slot]].upload(array, NAMES[slot])
        state.arrays[slot][:] = array
        state.marked.discard(slot)
        array.fill(-1)  # the device has taken a snapshot

    def text(self) -> str:
        if self.in_place:
            return f"{NAMES[self.slot]}.copy_from(array)"
        return f"{NAMES[self.slot]} = d{HOMES[self.slot]}.upload(array)"


@dataclass(slots=True)
class Copy(Statement):
    """Between two slots of one length, on any devices."""

    target: int
    source: int
    in_place: bool

    def run(self, state: State) -> None:
        target, source, blobs = self.target, self.source, state.blobs
        if self.in_place:
            blobs[target].copy_from(blobs[source])
        else:
            blobs[target] = blobs[source].to(state.devices[HOMES[target]])
            blobs[target].name = NAMES[target]
        state.arrays[target][:] = state.arrays[source]
        (state.marked.add if source in state.marked else state.marked.discard)(target)

    def text(self) -> str:
        if self.in_place:
            return f"{NAMES[self.target]}.copy_from({NAMES[self.source]})"
        return f"{NAMES[self.target]} = {NAMES[self.source]}.to(d{HOMES[self.target]})"


@dataclass(slots=True)
class Read(Statement):
    slot: int

    def run(self, state: State) -> None:
        state.compare(self.slot, f"in statement {self.number}")

    def text(self) -> str:
        return f"{NAMES[self.slot]}.numpy()"


@dataclass(slots=True)
class Sync(Statement):
    home: int

    def run(self, state: State) -> None:
        state.sync(self.home)

    def text(self) -> str:
        return f"d{self.home}.sync()"


def _resolve(blobs: list[Any], view: View) -> tuple[Any, Any]:
    """What to declare, and a Region for the function, which so does not keep the Blob alive."""
    blob, part = blobs[view[0]], view[1]
    if part is None:
        return blob, new_region(blob.storage, blob.storage.geometry)
    tensor = from_blob(blob)[part]
    return tensor, tensor._region


def _view_text(view: View) -> str:
    slot, part = view
    return NAMES[slot] + ("" if part is None else f"[{part.start}:{part.stop}:{part.step}]")


def _fail(ctx: Any) -> None:
    raise PlannedError

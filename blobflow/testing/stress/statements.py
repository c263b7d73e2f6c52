"""The simple statements of a stress program. Each acts on the devices and on the plain arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from . import arithmetic
from .state import HOMES, NAMES, Scope, State, length_of

_RAMP = np.arange(arithmetic.LONGEST, dtype=np.int64)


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

    def submit(self, state: Scope) -> Any:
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
class Renew(Statement):
    """Drops a Blob, whatever is pending on it."""

    slot: int

    def submit(self, state: Scope) -> None:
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

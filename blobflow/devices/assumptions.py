"""How the library tells a captured step about state of its own: what the step found, and left.

A captured step watches what the user's code reads, but not the library's. Library code whose tasks
follow from changing state reports it here, whenever `current_assumptions` gives an object.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from ..scheduler.origins import locate, user_origin
from ..scheduler.threads import this_thread

SHARING = "shares its Tensors with another thread"


class Requirement(NamedTuple):
    holds: Callable[[], bool]
    subject: str  # for the message when it does not


@dataclass
class GradientUse:
    leaf: weakref.ref[object]
    found: int | None  # the stamp of the gradient that was read; None if it was replaced first
    written: bool = False


class Assumptions:
    """Each key is reported once: what matters is the state that the step found.

    Guards and effects refer weakly to whatever owns Tensors, or a dropped model would stay alive.
    """

    def __init__(self) -> None:
        self.requirements: list[Requirement] = []  # all hold when the recording applies
        self.effects: list[Callable[[], object]] = []  # to apply after each replay
        self.gradients: dict[int, GradientUse] = {}
        self.settable: set[tuple[int, str]] = set()  # by the id of the attributes' dict
        self.obstacle: str | None = None  # why the step must run its Python each time
        self.reads: object = None  # what the user's code has read, if that is being watched
        self.on_trial = False  # whether replays may follow from this call
        self._seen: set[Hashable] = set()
        self._at_the_end: list[Callable[[], object]] = []

    def is_new(self, key: Hashable) -> bool:
        new = key not in self._seen
        self._seen.add(key)
        return new

    def require(self, holds: Callable[[], bool], subject: str) -> None:
        self.requirements.append(Requirement(holds, f"{subject} ({locate(user_origin())})"))

    def forbid(self, action: str) -> None:
        self.obstacle = self.obstacle or f"it {action} ({locate(user_origin())})"

    def may_set(self, owner: object, name: str) -> bool:
        """Excuse a change of an attribute that an effect repeats. True the first time."""
        count = len(self.settable)
        self.settable.add((id(vars(owner)), name))
        return len(self.settable) > count

    def use_gradient(self, leaf: object, stamp: int, writing: bool) -> None:
        """Call before `leaf.grad` is read or replaced."""
        # An object has one such reference. It is kept, so its id is not used again.
        reference = weakref.ref(leaf)
        if id(reference) not in self.gradients:
            self.gradients[id(reference)] = GradientUse(reference, None if writing else stamp)
        use = self.gradients[id(reference)]
        if stamp and use.found == 0 and not use.written:
            self.forbid(SHARING)
        use.written |= writing

    def uses_gradient(self, leaf: object) -> bool:
        return id(weakref.ref(leaf)) in self.gradients

    def at_the_end(self, action: Callable[[], object]) -> None:
        self._at_the_end.append(action)

    def finish(self) -> None:
        for action in self._at_the_end:
            action()
        self._at_the_end.clear()
        self._seen.clear()


def current_assumptions() -> Assumptions | None:
    recorder = this_thread().recorder
    return None if recorder is None else recorder.assumptions


def forbid_replay(action: str) -> None:
    """For a call that a replay could not repeat. `action` completes "the step ..."."""
    if (assumptions := current_assumptions()) is not None:
        assumptions.forbid(action)


@contextmanager
def outside_step() -> Iterator[None]:
    """A block whose tasks are submitted at once, and which may wait for them."""
    thread = this_thread()
    outer, thread.recorder, thread.sink = (thread.recorder, thread.sink), None, None
    try:
        yield
    finally:
        thread.recorder, thread.sink = outer

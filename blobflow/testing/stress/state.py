"""The variables of a stress program, twice: as Blobs, and as the arrays of a plain loop.

A variable is a slot, whose device and length are fixed, so that any statement fits anywhere.
"""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from ...devices.blob import Blob
from ...devices.device import Device
from ...scheduler.errors import TaskError
from ...scheduler.task import Task
from .arithmetic import LONGEST

# Two lengths in one size class and one in another, so that blocks change hands in both ways.
LENGTHS = (4, 16, LONGEST)
SLOTS = range(18)
# These exist only inside a captured step.
TEMPORARIES, ARGUMENTS = range(18, 24), range(24, 27)
HOMES = (0,) * 12 + (1,) * 3 + (2,) * 3 + (0,) * 9  # the device of each slot
NAMES = (
    *(f"x{slot}" for slot in SLOTS),
    *(f"t{index}" for index in range(len(TEMPORARIES))),
    *("argument" for _ in ARGUMENTS),
)


def length_of(slot: int) -> int:
    return LENGTHS[slot % len(LENGTHS)]


class Scope:
    """The Blobs that a statement can name, by slot."""

    def __init__(self, devices: list[Device], blobs: dict[int, Any]) -> None:
        self.devices, self.blobs = devices, blobs

    def new_blob(self, slot: int) -> Blob:
        return self.devices[HOMES[slot]].blob(length_of(slot), "int64", NAMES[slot])


class State(Scope):
    def __init__(self, devices: list[Device]) -> None:
        super().__init__(devices, {})
        for slot in SLOTS:
            self.blobs[slot] = self.new_blob(slot)
        self.arrays = [np.zeros(length_of(slot), np.int64) for slot in range(len(HOMES))]
        self.marked: set[int] = set()  # by a failure, in the plain loop
        self.fates: list[tuple[Task, bool]] = []  # and whether the task should succeed
        self.differences: list[str] = []
        self.served: Counter[str] = Counter()  # the calls of captured steps, by how

    def compare(self, slot: int, when: str) -> None:
        try:
            found = self.blobs[slot].numpy()
        except TaskError as error:
            if slot not in self.marked:
                self.differences.append(f"{when}, {error}")
            return
        expected = self.arrays[slot]
        if slot in self.marked:
            self.differences.append(f"{when}, {NAMES[slot]} has a value in spite of a failure")
        elif found.tobytes() != expected.tobytes():
            at = int(np.argmax(found != expected))
            self.differences.append(
                f"{when}, {NAMES[slot]}[{at}] is {found[at]}, and {expected[at]} in a plain loop"
            )

    def sync(self, home: int) -> None:
        try:
            self.devices[home].sync()
        except TaskError:  # the program's own failures are checked by slot and by task
            self.devices[home]._queue.check_usable()

    def finish(self) -> None:
        for home in range(len(self.devices)):
            self.sync(home)
        for slot in SLOTS:
            self.compare(slot, "at the end")
        for task, succeeds in self.fates:
            if (task.state == "done") != succeeds:
                self.differences.append(f"{task.name} is {task.state}, unlike in a plain loop")
        self.fates.clear()

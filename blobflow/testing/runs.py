"""One run of a program under one schedule."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..devices.device import Device
from ..scheduler.errors import TaskError
from ..scheduler.origins import locate
from ..scheduler.task import Task
from .results import difference, on_host
from .schedules import Schedule
from .steered import Steered

Program = Callable[[Device], Any]


@dataclass
class Run:
    results: Any
    error: Exception | None
    tasks: list[Task]  # by number, as is `moments`
    moments: list[int]
    order: list[int]
    suspects: list[int]

    def difference_from(self, expected: Run) -> str | None:
        if self.error is not None:
            return f"the run raised {type(self.error).__name__}: {self.error}"
        # The program may have caught these.
        if failed := self._failed() - expected._failed():
            return f"{self.label(min(failed))} failed"
        if spared := expected._failed() - self._failed():
            return f"{expected.label(min(spared))} did not fail"
        return difference(expected.results, self.results)

    def label(self, number: int) -> str:
        task = self.tasks[number]
        return f"task {task.name!r} (submission {number + 1}, at {locate(task.origin)})"

    def _failed(self) -> set[int]:
        return {number for number, task in enumerate(self.tasks) if task.state == "failed"}


def run(program: Program, schedule: Schedule) -> Run:
    results, error = None, None
    device = Steered(schedule)
    # Closing raises only for failures that come on top of `error`.
    with contextlib.suppress(TaskError), device:
        try:
            returned = program(device)
            if not device.closed:
                device.sync()
            results = on_host(returned)
        except Exception as raised:
            error = raised
    driver = device.driver
    return Run(results, error, device.tasks, driver.moments, driver.order, device.suspects)

"""From a program that shows a fault to a short one that still does."""

from __future__ import annotations

import time
from dataclasses import replace

from .statements import Statement
from .trials import Trial

# A fault may depend on timing, so a shorter program gets more than one run to show it.
RUNS = 2
HANG_SECONDS = 2.0


def shrink(failed: Trial, seconds: float) -> Trial:
    """The trial of the shortest program, found in about `seconds`, with a fault of those kinds."""
    return _Shrinker(failed, seconds).run()


class _Shrinker:
    def __init__(self, failed: Trial, seconds: float) -> None:
        self.best = failed
        # A race shows in nearly every run, and the wrong result that it may cause only in some.
        self.wanted = {"race"} if "race" in failed.faults else set(failed.faults)
        self.deadline = time.monotonic() + seconds

    @property
    def statements(self) -> list[Statement]:
        return self.best.program.statements

    def run(self) -> Trial:
        before = None
        while self.best is not before:
            before = self.best
            self._remove()
            self._simplify()
        return self.best

    def _remove(self) -> None:
        size = len(self.statements)
        while size > 1:
            size = (min(size, len(self.statements)) + 1) // 2
            stop = len(self.statements)
            while stop > 0 and self._has_time():
                start = max(stop - size, 0)
                self._try([*self.statements[:start], *self.statements[stop:]])
                stop = start

    def _simplify(self) -> None:
        index = 0
        while index < len(self.statements) and self._has_time():
            before, after = self.statements[:index], self.statements[index + 1 :]
            options = self.statements[index].simpler()
            if not any(self._try([*before, *simpler, *after]) for simpler in options):
                index += 1

    def _try(self, statements: list[Statement]) -> bool:
        for _ in range(RUNS):
            if self._has_time():
                trial = Trial(replace(self.best.program, statements=statements), HANG_SECONDS)
                if self.wanted & set(trial.faults):
                    self.best = trial
                    return True
        return False

    def _has_time(self) -> bool:
        return time.monotonic() < self.deadline

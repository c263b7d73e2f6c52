"""Schedules, as the moment at which each task falls due. Tasks are numbered as submitted.

    the program submits task j ──▶ before(j) ──▶ serial(j) ──▶ after(j) ──▶ the program goes on

A task runs once it is due and its dependencies have run. While the program waits, tasks that are
not due run too, the earliest first.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence

# From a task's number, and the moment of the pending task that it continues, to its own moment.
Schedule = Callable[[int, int | None], int]

LATE = 2**60  # no program submits that many tasks
NEWEST_FIRST_EVERY = 64


def before(number: int) -> int:
    return 3 * number


def serial(number: int) -> int:
    return 3 * number + 1


def after(number: int) -> int:
    return 3 * number + 2


def task_at(moment: int) -> int:
    return moment // 3


def delaying(moments: Mapping[int, int]) -> Schedule:
    """Serial, but for the tasks in `moments`."""
    return lambda number, _: moments.get(number, serial(number))


def seeded(seed: int, suspects: Sequence[int]) -> Schedule:
    """Consecutive odd seeds hold back each of `suspects` in turn, and so invert all their pairs."""
    if seed % NEWEST_FIRST_EVERY == 0:
        return lambda number, _: LATE - number
    if seed % 2 and suspects:
        # Shuffled, so that a few seeds reach all parts of a long program.
        turns = random.Random(0).sample(suspects, len(suspects))
        return delaying({turns[seed // 2 % len(turns)]: LATE})
    return _random_priorities(random.Random(seed))


def _random_priorities(draw: random.Random) -> Schedule:
    delayed = draw.choice((0.1, 0.5, 1.0, 1.0))
    # With a new priority for every task, one long chain would hardly ever overtake another.
    inherited = draw.choice((0.0, 0.9, 1.0))

    def moment(number: int, continued: int | None) -> int:
        if continued is not None and draw.random() < inherited:
            return continued
        return LATE + draw.getrandbits(32) if draw.random() < delayed else serial(number)

    return moment

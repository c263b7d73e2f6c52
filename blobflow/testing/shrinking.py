"""From a schedule that changes the result to the smallest reordering that still does."""

from __future__ import annotations

from collections.abc import Callable

from .runs import Program, Run, run
from .schedules import LATE, after, before, delaying, serial, task_at

# Where bisection does not apply, tasks are tried one by one, and each try is a run.
MOST_TRIES = 64
LISTED_TASKS = 8
NOT_REPEATED = "none, since the difference did not come back. It may depend on timing."


class _Probe:
    """Tells whether some delays change the result."""

    def __init__(self, program: Program, expected: Run, failing: Run) -> None:
        self.program, self.expected = program, expected
        # The latest run that differed. After a delay the program may submit other tasks than in
        # the serial run, so only this one can name them.
        self.run = failing

    def __call__(self, moments: dict[int, int]) -> bool:
        found = run(self.program, delaying(moments))
        if found.difference_from(self.expected) is None:
            return False
        self.run = found
        return True


def smallest_reordering(program: Program, expected: Run, failing: Run) -> str:
    """In words."""
    differs = _Probe(program, expected, failing)
    moments = {n: moment for n, moment in enumerate(failing.moments) if moment > serial(n)}
    if not moments or not differs(moments):
        return NOT_REPEATED
    moments = _fewest_delays(moments, differs)
    for number in sorted(moments, reverse=True)[:MOST_TRIES]:
        if number < len(expected.tasks) and differs({number: LATE}):
            return _shortest_delay(expected, number, differs)
    last = differs.run
    delayed = [last.label(number) for number in last.order if number in moments]
    if len(delayed) > LISTED_TASKS:
        delayed[LISTED_TASKS:] = [f"and {len(delayed) - LISTED_TASKS} more"]
    return "\n    ".join(["these tasks run late, in this order:", *delayed])


def _fewest_delays(moments: dict[int, int], differs: _Probe) -> dict[int, int]:
    delays = list(moments.items())
    start = _boundary(len(delays), 0, lambda start: differs(dict(delays[start:])))
    end = _boundary(start, len(delays), lambda end: differs(dict(delays[start:end])))
    kept = dict(delays[start:end])
    for number in list(kept)[1:-1][:MOST_TRIES]:
        fewer = {other: moment for other, moment in kept.items() if other != number}
        if differs(fewer):
            kept = fewer
    return kept


def _shortest_delay(expected: Run, late: int, differs: _Probe) -> str:
    count = len(expected.tasks)
    moment = _boundary(serial(late), before(count), lambda moment: differs({late: moment}))
    passed = task_at(moment)
    # The tasks that depend on `late` were delayed with it, and one of them may be the culprit.
    order = differs.run.order
    behind = order[order.index(late) :] if late in order else []
    dragged = sorted(number for number in behind if late < number < passed)
    for number in [n for n in reversed(dragged) if n in expected.suspects][:MOST_TRIES]:
        if differs({number: moment}):
            late = number
            break
    last = differs.run
    if late >= len(last.tasks):
        return NOT_REPEATED
    submitted = passed < min(count, len(last.tasks))
    if submitted and moment == after(passed):
        return (
            f"{last.label(passed)}\n    runs before {last.label(late)}.\n"
            "  Nothing that they declare orders them. If they share state, list one Blob in the "
            "writes of both."
        )
    where = f"submits {last.label(passed)}" if submitted else "ends"
    return (
        f"{last.label(late)}\n    runs only when the program {where}.\n"
        "  It shares state with the program's own code before that point, such as a list. "
        "Give the task a copy, or wait for the task."
    )


def _boundary(same: int, different: int, differs: Callable[[int], bool]) -> int:
    """A value that differs, next to one that does not. Either end may be the larger."""
    while abs(different - same) > 1:
        middle = (same + different) // 2
        if differs(middle):
            different = middle
        else:
            same = middle
    return different

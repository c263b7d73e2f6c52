"""From a schedule that changes the result to the smallest reordering that still does."""

from __future__ import annotations

from collections.abc import Callable

from .runs import Program, Run, run
from .schedules import LATE, after, before, delaying, serial, task_at

# Where bisection does not apply, tasks are tried one by one, and each try is a run.
MOST_TRIES = 64
LISTED_TASKS = 8


def smallest_reordering(program: Program, expected: Run, failing: Run) -> str:
    """In words."""

    def differs(moments: dict[int, int]) -> bool:
        return run(program, delaying(moments)).difference_from(expected) is not None

    moments = {n: moment for n, moment in enumerate(failing.moments) if moment > serial(n)}
    if not moments or not differs(moments):
        return "none, since the difference did not come back. It may depend on timing."
    moments = _fewest_delays(moments, differs)
    for number in sorted(moments, reverse=True)[:MOST_TRIES]:
        if number < len(expected.tasks) and differs({number: LATE}):
            return _shortest_delay(program, expected, number, differs)
    last = run(program, delaying(moments))
    delayed = [last.label(number) for number in last.order if number in moments]
    if len(delayed) > LISTED_TASKS:
        delayed[LISTED_TASKS:] = [f"and {len(delayed) - LISTED_TASKS} more"]
    return "\n    ".join(["these tasks run late, in this order:", *delayed])


def _fewest_delays(
    moments: dict[int, int], differs: Callable[[dict[int, int]], bool]
) -> dict[int, int]:
    delays = list(moments.items())
    start = _boundary(len(delays), 0, lambda start: differs(dict(delays[start:])))
    end = _boundary(start, len(delays), lambda end: differs(dict(delays[start:end])))
    kept = dict(delays[start:end])
    for number in list(kept)[1:-1][:MOST_TRIES]:
        fewer = {other: moment for other, moment in kept.items() if other != number}
        if differs(fewer):
            kept = fewer
    return kept


def _shortest_delay(
    program: Program, expected: Run, late: int, differs: Callable[[dict[int, int]], bool]
) -> str:
    count = len(expected.tasks)
    moment = _boundary(serial(late), before(count), lambda moment: differs({late: moment}))
    passed = task_at(moment)
    # The tasks that depend on `late` were delayed with it, and one of them may be the culprit.
    order = run(program, delaying({late: moment})).order
    behind = order[order.index(late) :] if late in order else []
    dragged = sorted(number for number in behind if late < number < passed)
    for number in [n for n in reversed(dragged) if n in expected.suspects][:MOST_TRIES]:
        if differs({number: moment}):
            late = number
            break
    if moment == after(passed):
        return (
            f"{expected.label(passed)}\n    runs before {expected.label(late)}.\n"
            "  Nothing that they declare orders them. If they share state, list one Blob in the "
            "writes of both."
        )
    where = f"submits {expected.label(passed)}" if passed < count else "ends"
    return (
        f"{expected.label(late)}\n    runs only when the program {where}.\n"
        "  It shares state with the program's own code before that point, such as a loop variable. "
        "Bind the value with functools.partial, or wait for the task."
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

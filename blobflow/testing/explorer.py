"""Finds races through undeclared state, by running a program under many schedules."""

from __future__ import annotations

import inspect
from typing import Any

from ..devices.arguments import as_count, as_seed
from ..scheduler.errors import RaceError, UsageError
from ..scheduler.threads import refuse_inside_task
from .runs import Program, Run, run
from .schedules import delaying, seeded
from .shrinking import smallest_reordering

CONCURRENT = (
    "Several threads or coroutines submit tasks, in an order that no seed fixes. "
    "A result that depends on that order may differ from run to run."
)


def explore(program: Program, schedules: int = 100, seed: int = 0) -> Any:
    """Run `program(device)` serially and under `schedules` seeded orders, and compare the bits.

    Returns the serial results as host values. A difference raises `RaceError`, with the call that
    reproduces it and the smallest reordering found. Serial runs that differ raise `UsageError`.
    """
    _check_program(program)
    schedules, seed = as_count("schedules", schedules), as_seed(seed)
    refuse_inside_task("explore a program")
    expected = run(program, delaying({}))
    if expected.error is not None:
        raise expected.error
    _check_repeatable(program, expected)
    for step in range(schedules):
        this_seed = (seed + step) % 2**64
        found = run(program, seeded(this_seed, expected.suspects))
        if (difference := found.difference_from(expected)) is not None:
            reordering = smallest_reordering(program, expected, found)
            # A program may change by itself only after some runs, and that is no race.
            _check_repeatable(program, expected)
            caveat = f"\n  {CONCURRENT}" if found.concurrent else ""
            raise RaceError(
                f"the program depends on the schedule. With seed {this_seed}, {difference}.\n"
                f"  Reproduce it: bf.testing.explore(program, schedules=1, seed={this_seed})\n"
                f"  Smallest reordering found: {reordering}{caveat}"
            ) from found.error
    return expected.results


def _check_program(program: Any) -> None:
    if not callable(program):
        raise TypeError(f"program must be a function of a device, not {program!r}")
    if inspect.iscoroutinefunction(program) or inspect.isgeneratorfunction(program):
        raise TypeError(f"program must be a plain function, not the suspending {program!r}")
    try:
        inspect.signature(program).bind(None)
    except TypeError as error:
        raise TypeError(f"program must take one argument, the device: {error}") from None
    except ValueError:
        pass  # some built-in functions have no signature


def _check_repeatable(program: Program, expected: Run) -> None:
    again = run(program, delaying({}))
    if (difference := again.difference_from(expected)) is not None:
        caveat = f" {CONCURRENT}" if again.concurrent else ""
        raise UsageError(
            f"two serial runs of the program differ, so schedules cannot be compared: {difference}."
            " Make its state anew inside the program, and seed its random numbers there "
            f"(bf.manual_seed).{caveat}"
        ) from again.error

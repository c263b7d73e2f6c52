"""The cost of an empty task."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from . import peers
from .graphs import SHAPES, Graph
from .runners import RUNNERS, check, replayed, seconds_a_task
from .timing import CORES, print_head, print_row, ratios, spread
from .workload import Workload

RUNS, TASKS = 9, 48_000
# A replay has a large step's tasks, and is called until it has run as many as the others.
STEP_TASKS = 4_000
OPENMP = "OpenMP (C)"
REPLAYS = {
    "blobflow, replay": partial(replayed, False),
    "blobflow, replay of C functions": partial(replayed, True),
}
# The slow peers get fewer, which makes a task no dearer for them.
FEWER = {"ThreadPoolExecutor": 8_000, "Dask": 2_000}


def _load(name: str, shape: Callable[[int], Graph]) -> Workload:
    if name in REPLAYS:
        return Workload(shape(STEP_TASKS), calls=TASKS // STEP_TASKS)
    return Workload(shape(FEWER.get(name, TASKS)))


def run() -> None:
    columns, runners = [], RUNNERS | REPLAYS | peers.installed()
    for shape in SHAPES.values():
        check(runners, shape(480), CORES)
        entries = {name: (runner, _load(name, shape)) for name, runner in runners.items()}
        columns.append(seconds_a_task(entries, CORES, RUNS))
    print_head("An empty task, µs", *SHAPES)
    for name in runners:
        print_row(name, *(spread(times[name], 1e6) for times in columns))
    for name in (name for name in runners if name.startswith("blobflow")):
        print_row(
            f"{name} / OpenMP", *(spread(ratios(each[name], each[OPENMP])) for each in columns)
        )

"""The cost of an empty task."""

from __future__ import annotations

from .graphs import SHAPES
from .runners import RUNNERS, check, seconds_a_task
from .timing import CORES, print_head, print_row, ratios, spread
from .workload import Workload

RUNS = 5
# The slow peers get fewer, which makes a task no dearer for them.
TASKS = {"blobflow": 48_000, "ThreadPoolExecutor": 8_000, "Dask": 2_000, "OpenMP (C)": 48_000}


def run() -> None:
    columns = []
    for shape in SHAPES.values():
        check(RUNNERS, shape(480), CORES)
        entries = {name: (runner, Workload(shape(TASKS[name]))) for name, runner in RUNNERS.items()}
        columns.append(seconds_a_task(entries, CORES, RUNS))
    print_head("An empty task, µs", *SHAPES)
    for name in RUNNERS:
        print_row(name, *(spread(times[name], 1e6) for times in columns))
    for name in list(RUNNERS)[1:]:
        shares = (ratios(times[name], times["blobflow"]) for times in columns)
        print_row(f"{name} / blobflow", *map(spread, shares))

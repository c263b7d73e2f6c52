"""What more workers give. The last column shows what they cost when there is nothing to share."""

from __future__ import annotations

from functools import partial

from . import tiled
from .graphs import stencil
from .runners import bare_threads, blobflow, blobflow_in_c, check, one_core, openmp, seconds_a_task
from .timing import CORES, in_turns, print_head, print_row, ratios, spread
from .workload import Workload, lasting

RUNS = 9
WORKERS = [count for count in (1, 2, 4, 8, 16) if count <= CORES]
MICROSECONDS = (60, 1000)
WIDTH, SIDE = 64, 256
SECONDS = 0.06  # of work for each worker in a run
EMPTY_TASKS = 20_000
RUNNERS = {"blobflow": blobflow, "in C": blobflow_in_c, "OpenMP": openmp}
TIMED = RUNNERS | {"bare threads": bare_threads}


def run() -> None:
    matrix = tiled.example.positive_definite(tiled.SIZE)
    stencils = [f"{name}, {length} µs" for length in MICROSECONDS for name in TIMED]
    print(f"Speed-up over one core on a stencil {WIDTH} wide, and Cholesky in tiles of {SIDE}")
    print_head("Workers", *stencils, f"Cholesky {tiled.SIZE}², ms", "An empty task, µs")
    for workers in WORKERS:
        check(RUNNERS, stencil(10 * WIDTH, WIDTH), workers)
        cells = [cell for length in MICROSECONDS for cell in _speed_ups(length, workers)]
        cholesky = tiled.trial(partial(tiled.blobflow, SIDE, workers), matrix)
        cells.append(spread(in_turns({"": cholesky}, RUNS)[""], 1e3))
        empty = {"": (blobflow, Workload(stencil(EMPTY_TASKS, WIDTH)))}
        print_row(workers, *cells, spread(seconds_a_task(empty, workers, RUNS)[""], 1e6))


def _speed_ups(microseconds: int, workers: int) -> list[str]:
    tasks = max(round(SECONDS / microseconds * 1e6), WIDTH)
    load = lasting(stencil(tasks * workers, WIDTH), microseconds)
    entries = {name: (runner, load) for name, runner in TIMED.items()}
    entries["serial"] = (one_core, lasting(stencil(tasks, WIDTH), microseconds))
    times = seconds_a_task(entries, workers, RUNS)
    return [spread(ratios(times["serial"], times[name])) for name in TIMED]

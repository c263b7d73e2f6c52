"""How each contender runs a workload. What it can prepare is ready before the clock starts."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial

import blobflow as bf

from .graphs import Graph
from .timing import Samples, fastest, in_turns, seconds
from .workload import Workload, lasting, library, nothing

Run = Callable[[], object]
Runner = Callable[[Workload, int], list[Run]]  # its ways, of which the fastest counts

CHECKED_MICROSECONDS = 5
WARMING_CALLS = 5

device_with = cache(bf.CPU)
pool_with = cache(ThreadPoolExecutor)


def blobflow(load: Workload, workers: int) -> list[Run]:
    device = device_with(workers)
    cells = [device.blob(1) for _ in range(load.graph.cells)]
    tasks = [
        (function, [cells[cell] for cell in node.reads], [cells[node.writes]])
        for function, node in zip(load.functions, load.graph.nodes, strict=True)
    ]

    def run() -> None:
        for function, reads, writes in tasks:
            device.exec(function, reads=reads, writes=writes)
        device.sync()

    return [run]


def blobflow_in_c(load: Workload, workers: int) -> list[Run]:
    device = device_with(workers)
    submit = _submitter(device, load, load.c_calls)

    def run() -> None:
        submit()
        device.sync()

    return [run]


def replayed(is_in_c: bool, load: Workload, workers: int) -> list[Run]:
    device = device_with(workers)
    calls = load.c_calls if is_in_c else [(function, ()) for function in load.functions]
    submit = _submitter(device, load, calls)
    step = bf.capture(lambda: submit(), assume_constant=[submit, library().work, library().nothing])

    def run() -> None:
        for _ in range(load.calls):
            step()
        device.sync()

    # A Python task with work in it holds C objects, so its step keeps running its Python.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for _ in range(WARMING_CALLS):
            run()
    if load.functions[0] is nothing and not step.stats()["replays"]:
        raise SystemExit(f"the empty tasks are not replayed: {step.stats()['reason']}")
    return [run]


def _submitter(device: bf.CPU, load: Workload, calls: Sequence[tuple[Callable, tuple]]) -> Run:
    cells = [device.blob(1) for _ in range(load.graph.cells)]
    tasks = [
        (function, [cells[cell] for cell in node.reads], [cells[node.writes]], arguments)
        for (function, arguments), node in zip(calls, load.graph.nodes, strict=True)
    ]

    def submit() -> None:
        for function, reads, writes, arguments in tasks:
            device.exec(function, reads, writes, args=arguments)

    return submit


def thread_pool(load: Workload, workers: int) -> list[Run]:
    """It knows no dependencies, so these are the usual ways to do without."""
    functions, width = load.functions, load.graph.width

    def in_order() -> None:
        """One thread takes tasks as they came. That is the quickest when they are very short."""
        pool = pool_with(1)
        for function in functions:
            future = pool.submit(function)
        future.result()

    def row_by_row() -> None:
        pool = pool_with(workers)
        for start in range(0, len(functions), width):
            for future in [pool.submit(function) for function in functions[start : start + width]]:
                future.result()

    def waiting_inside() -> None:
        pool = pool_with(workers)
        futures: list[Future[None]] = []
        for function, node in zip(functions, load.graph.nodes, strict=True):
            futures.append(pool.submit(_after, [futures[at] for at in node.after], function))
        for future in futures[-width:]:
            future.result()

    if width == 1:
        return [in_order]
    return [in_order, row_by_row] + [waiting_inside] * (width < len(functions))


def _after(earlier: list[Future[None]], function: Run) -> None:
    for future in earlier:
        future.result()
    function()


def dask(load: Workload, workers: int) -> list[Run]:
    """Its threaded scheduler on a finished graph, without the cost of `delayed`."""
    from dask.task_spec import Task, TaskRef
    from dask.threaded import get

    graph = {
        f"task-{index}": Task(
            f"task-{index}", function, *(TaskRef(f"task-{at}") for at in node.after)
        )
        for index, (function, node) in enumerate(zip(load.functions, load.graph.nodes, strict=True))
    }
    followed = {f"task-{at}" for node in load.graph.nodes for at in node.after}
    return [
        partial(get, graph, [key for key in graph if key not in followed], pool=pool_with(workers))
    ]


def openmp(load: Workload, workers: int) -> list[Run]:
    return [partial(library().run_openmp, *load.arguments, workers)]


def bare_threads(load: Workload, workers: int) -> list[Run]:
    """No scheduler and no order: the most that the GIL leaves of such tasks."""

    def share(first: int) -> None:
        for function in load.functions[first::workers]:
            function()

    return [lambda: list(pool_with(workers).map(share, range(workers)))]


def one_core(load: Workload, workers: int) -> list[Run]:
    return [load.run_in_turn]


RUNNERS: dict[str, Runner] = {
    "blobflow": blobflow,
    "blobflow, C functions": blobflow_in_c,
    "ThreadPoolExecutor": thread_pool,
    "Dask": dask,
    "OpenMP (C)": openmp,
}


def check(runners: Mapping[str, Runner], graph: Graph, workers: int) -> None:
    load = lasting(graph, CHECKED_MICROSECONDS)
    wanted = load.outcome(load.run_in_turn)
    for name, runner in runners.items():
        if any(load.outcome(run) != wanted for run in runner(load, workers)):
            raise SystemExit(f"{name} did not give the result of a serial run")


def seconds_a_task(
    entries: Mapping[str, tuple[Runner, Workload]], workers: int, runs: int
) -> dict[str, Samples]:
    """From the first submission to the last completion."""
    trials = {
        (name, way): partial(_time_a_task, run, load)
        for name, (runner, load) in entries.items()
        for way, run in enumerate(runner(load, workers))
    }
    samples = in_turns(trials, runs)
    return {name: fastest(samples[key] for key in samples if key[0] == name) for name in entries}


def _time_a_task(run: Run, load: Workload) -> float:
    return seconds(run) / (len(load.functions) * load.calls)

"""What tracing adds to an empty CPU task, and how long analysis and export take.

python benchmarks/tracing.py [--sizes N ...]
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import networkx  # noqa: F401  (its import is not what is measured)

import blobflow as bf

TASKS, RUNS = 50_000, 7
WIDTH = 16


def nothing(ctx: bf.Context) -> None:
    pass


def stencil(device: bf.Device, tasks: int) -> None:
    """Each task reads one Blob and overwrites another: about three dependencies a task."""
    blobs = [device.blob(16, name=f"cell {index}") for index in range(WIDTH)]
    for index in range(tasks):
        device.exec(nothing, [blobs[index * 7 % WIDTH]], overwrites=[blobs[(index + 1) % WIDTH]])
    device.sync()


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def print_cost_of_a_task(device: bf.Device) -> None:
    times: dict[Callable[[], object], list[float]] = {contextlib.nullcontext: [], bf.trace: []}
    for _ in range(RUNS):  # in turns, so that a noisy moment meets both
        for context, samples in times.items():
            with context():
                samples.append(seconds(partial(stencil, device, TASKS)) / TASKS * 1e6)
    off, on = map(statistics.median, times.values())
    print(f"A task, median of {RUNS} runs: {off:.2f} µs with tracing off, {on:.2f} µs with it on\n")


def time_analyses(device: bf.Device, tasks: int, directory: Path) -> dict[str, float]:
    with bf.trace() as trace:
        stencil(device, tasks)
    actions: dict[str, Callable[[], object]] = {
        "tasks (the first use)": lambda: trace.tasks,
        "critical_path, with the dependencies": trace.critical_path,
        "why": lambda: trace.why(trace.tasks[0].id, trace.tasks[-1].id),
        "summary, with advice": trace.summary,
        "graph": trace.graph,
    }
    for extension in (".json", ".html", ".dot", ".graphml"):
        actions[f"save {extension}"] = partial(trace.save, directory / f"run{extension}")
    actions["load_trace"] = partial(bf.load_trace, directory / "run.json")
    return {name: seconds(action) for name, action in actions.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000], metavar="N")
    sizes = parser.parse_args().sizes
    with bf.CPU(2) as device, tempfile.TemporaryDirectory() as directory:
        print_cost_of_a_task(device)
        columns = [time_analyses(device, size, Path(directory)) for size in sizes]
    print("| Seconds |", *(f"{size:,} tasks |" for size in sizes))
    print("|---" * (len(sizes) + 1) + "|")
    for name in columns[0]:
        print(f"| {name} |", *(f"{column[name]:.2f} |" for column in columns))


if __name__ == "__main__":
    main()

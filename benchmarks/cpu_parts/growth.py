"""Whether a task gets dearer with more tasks, and a declared Blob with more Blobs."""

from __future__ import annotations

from functools import partial

import blobflow as bf

from .graphs import SHAPES
from .runners import blobflow, device_with, seconds_a_task
from .timing import CORES, in_turns, print_head, print_row, ratios, seconds, spread
from .workload import Workload, nothing

RUNS = 7
FEW, MANY = 20_000, 200_000
BLOBS = {1: 50_000, 10: 20_000, 100: 5_000, 1_000: 5_000}  # for each task, and how many tasks


def run() -> None:
    print_head("An empty task, µs", f"of {FEW:,}", f"of {MANY:,}", "Ratio")
    for name, shape in SHAPES.items():
        entries = {str(tasks): (blobflow, Workload(shape(tasks))) for tasks in (FEW, MANY)}
        few, many = seconds_a_task(entries, CORES, RUNS).values()
        print_row(name, spread(few, 1e6), spread(many, 1e6), spread(ratios(many, few)))

    print()
    print_head("A declared Blob, ns", *(f"{count:,} a task" for count in BLOBS), "Last / first")
    device = device_with(CORES)
    for role in ("reads", "writes"):
        trials = {count: partial(_time_a_blob, device, role, count) for count in BLOBS}
        times = list(in_turns(trials, 3).values())
        print_row(role, *(spread(own, 1e9) for own in times), spread(ratios(times[-1], times[0])))


def _time_a_blob(device: bf.Device, role: str, count: int) -> float:
    blobs = [device.blob(1) for _ in range(count)]
    reads, writes = (blobs, []) if role == "reads" else ([], blobs)

    def submit() -> None:
        for _ in range(BLOBS[count]):
            device.exec(nothing, reads, writes)
        device.sync()

    return seconds(submit) / BLOBS[count] / count

"""What it costs a task that `exec` binds the variables of its function."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

import blobflow as bf

from .timing import in_turns, print_head, print_row, seconds, spread

RUNS, TASKS = 25, 20_000
SCALE = 2

Function = Callable[[bf.Context], object]


def scaled(number: int) -> int:
    return SCALE * number


def functions(a: int, b: int) -> dict[str, Function]:
    return {
        "no variable": lambda ctx: None,
        "two cells": lambda ctx: (a, b),
        "two cells and a module": lambda ctx: (a, b, np),
        "two globals": lambda ctx: (SCALE, np),
        "a cell, and a helper with a global": lambda ctx: scaled(a),
    }


def chain(device: bf.Device, function: Function) -> None:
    writes = [device.blob(1)]
    for _ in range(TASKS):
        device.exec(function, writes=writes)
    device.sync()


def run() -> None:
    with bf.CPU(1) as device:
        chains = {name: partial(chain, device, each) for name, each in functions(1, 2).items()}
        times = in_turns({name: partial(seconds, each) for name, each in chains.items()}, RUNS)
    print_head("The task's function names", "µs a task")
    for name, samples in times.items():
        print_row(name, spread(samples, 1e6 / TASKS))

"""The cost of `a + b` on four numbers, from submission to completion."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

import blobflow as bf

from .timing import in_turns, print_head, print_row, ratios, seconds, spread

RUNS, OPS = 9, 40_000


def run() -> None:
    a, b = np.random.default_rng(0).random((2, 4), np.float32)
    device = bf.device("cpu")
    contenders = {
        "blobflow": (bf.tensor(a, device), bf.tensor(b, device), device.sync),
        "PyTorch": (torch.tensor(a), torch.tensor(b), lambda: None),
        "NumPy": (a, b, lambda: None),
    }
    for name, (x, y, _) in contenders.items():
        if (x + y).tolist() != (a + b).tolist():
            raise SystemExit(f"{name} gave a wrong sum")
    trials = {name: partial(seconds, partial(_add, *own)) for name, own in contenders.items()}
    times = in_turns(trials, RUNS)
    print_head("`a + b`, 4 numbers", "µs", "blobflow / this")
    for name, own in times.items():
        print_row(name, spread(own, 1e6 / OPS), spread(ratios(times["blobflow"], own)))


def _add(a: Any, b: Any, finish: Callable[[], object]) -> None:
    for _ in range(OPS):
        a + b
    finish()

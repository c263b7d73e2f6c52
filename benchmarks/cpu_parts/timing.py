"""Times contenders in turns, and prints tables of the outcome."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

from blobflow.devices.cpu import usable_cores

CORES = len(usable_cores())
# The threads of OpenMP and of BLAS spin after their work, which would cost the next contender.
PAUSE_SECONDS = 0.02

Key = TypeVar("Key")
Trial = Callable[[], float]  # runs once, and gives its time
Samples = Sequence[float]


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def in_turns(
    trials: Mapping[Key, Trial], runs: int, pause: float = PAUSE_SECONDS
) -> dict[Key, list[float]]:
    samples: dict[Key, list[float]] = {key: [] for key in trials}
    for _ in range(runs):
        for key, trial in trials.items():
            time.sleep(pause)
            samples[key].append(trial())
    return samples


def ratios(above: Samples, below: Samples) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]


def spread(samples: Samples, scale: float = 1) -> str:
    figures = (statistics.median(samples), min(samples), max(samples))
    digits = 0 if figures[0] * scale >= 100 else 1 if figures[0] * scale >= 10 else 2
    return "{} ({} to {})".format(*(f"{figure * scale:.{digits}f}" for figure in figures))


def print_head(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")


def print_row(*cells: object) -> None:
    print("|", *(f"{cell} |" for cell in cells), flush=True)


def fastest(ways: Iterable[Samples]) -> Samples:
    return min(ways, key=statistics.median)

"""The example's tiled Cholesky, as a trial whose first result is checked."""

from __future__ import annotations

import runpy
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .runners import device_with
from .timing import Trial, seconds

SIZE = 4096
TOLERANCE = 1e-13

example = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "examples/cholesky.py")))

# Copies the matrix, and gives what factors that copy and what then fetches the factor.
Setup = Callable[[Any], tuple[Callable[[], object], Callable[[], Any]]]


def trial(setup: Setup, matrix: Any) -> Trial:
    checked = False

    def run() -> float:
        nonlocal checked
        factorize, fetch = setup(matrix)
        time = seconds(factorize)
        if not checked and not (residual := example.residual(matrix, fetch())) < TOLERANCE:
            raise SystemExit(f"{setup} left a residual of {residual}")
        checked = True
        return time

    return run


def blobflow(side: int, workers: int, matrix: Any) -> Any:
    device = device_with(workers)
    tiles = {place: device.upload(tile) for place, tile in example.cut(matrix, side).items()}

    def factorize() -> None:
        example.submit(device, tiles)
        device.sync()

    return factorize, lambda: example.joined(tiles, len(matrix), side)

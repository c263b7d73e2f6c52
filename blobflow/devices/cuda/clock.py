"""Reads CUDA events on the host's clock."""

from __future__ import annotations

from time import perf_counter
from typing import Any

import cupy

from .cards import on_card

# CUDA gives the time between events in float32 milliseconds, and the two clocks drift apart.
ANCHOR_SECONDS = 1.0
TRIES = 3


class Clock:
    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.anchor: tuple[float, Any] = (-ANCHOR_SECONDS, None)
        self.spare: list[Any] = []

    def mark(self, stream: Any) -> tuple[Any, tuple[float, Any]]:
        with on_card(self.ordinal):
            if perf_counter() - self.anchor[0] >= ANCHOR_SECONDS:
                readings = [self._read() for _ in range(TRIES)]
                self.anchor = min(readings, key=lambda reading: reading[0])[1]
            event = self.spare.pop() if self.spare else cupy.cuda.Event()
            event.record(stream)
        return event, self.anchor

    def seconds(self, mark: tuple[Any, tuple[float, Any]]) -> float:
        """Once for each mark, after it has happened."""
        event, (then, anchor) = mark
        elapsed: float = cupy.cuda.get_elapsed_time(anchor, event) / 1e3
        self.spare.append(event)
        return then + elapsed

    def _read(self) -> tuple[float, tuple[float, Any]]:
        """How long it took to see an event on an idle stream, and when that must have been."""
        event = cupy.cuda.Event()
        before = perf_counter()
        event.record(self.stream)
        event.synchronize()
        after = perf_counter()
        return after - before, ((before + after) / 2, event)

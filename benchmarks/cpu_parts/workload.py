"""A graph with work in its tasks: a C function, which ctypes calls without the GIL."""

from __future__ import annotations

import ctypes
import functools
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from .graphs import Graph, chain
from .timing import seconds


def compiled(name: str, *flags: str) -> ctypes.CDLL:
    source = Path(__file__).with_name(name)
    variable, default = ("CC", "cc") if source.suffix == ".c" else ("CXX", "c++")
    with tempfile.TemporaryDirectory() as folder:
        built = os.path.join(folder, f"{source.stem}.so")
        command = [*shlex.split(os.environ.get(variable, default)), "-O2", "-shared", "-fPIC"]
        subprocess.run([*command, source, *flags, "-o", built], check=True, capture_output=True)
        return ctypes.CDLL(built)


@functools.cache
def library() -> ctypes.CDLL:
    loaded = compiled("tasks.c", "-fopenmp")
    loaded.work.restype = loaded.nothing.restype = None
    return loaded


def nothing(*_: object) -> None:
    pass


class Workload:
    """With no `rounds`, the tasks are empty. A replay is called `calls` times in a run."""

    def __init__(self, graph: Graph, rounds: int = 0, calls: int = 1) -> None:
        self.graph, self.calls = graph, calls
        self.cells = np.zeros(graph.cells, np.uint64)
        rows = [(node.writes, len(node.reads), *node.reads, 0, 0, 0)[:5] for node in graph.nodes]
        self.table = np.array(rows, np.int32)
        cells, start = ctypes.c_void_p(self.cells.ctypes.data), self.table.ctypes.data
        amount = ctypes.c_int64(rounds)
        self.arguments = (cells, ctypes.c_void_p(start), ctypes.c_int64(len(rows)), amount)
        # They ignore their arguments, so that every contender can call the same ones.
        addresses = range(start, start + self.table.nbytes, self.table.strides[0])
        self.functions: list[Callable[..., None]] = [
            _task(cells, ctypes.c_void_p(address), amount) if rounds else nothing
            for address in addresses
        ]
        # The same work as C functions, each with its arguments.
        self.c_calls = [
            (library().work, (cells.value, address, rounds)) if rounds else (library().nothing, ())
            for address in addresses
        ]

    def run_in_turn(self) -> None:
        """On one core, in C."""
        library().run_in_turn(*self.arguments)

    def outcome(self, run: Callable[[], object]) -> bytes:
        self.cells.fill(0)
        run()
        return self.cells.tobytes()


def _task(*arguments: object) -> Callable[..., None]:
    work = library().work

    def task(*_: object) -> None:
        work(*arguments)

    return task


@functools.cache
def rounds_a_second() -> float:
    rounds = 1_000_000
    run = Workload(chain(1), rounds).run_in_turn
    return rounds / min(seconds(run) for _ in range(20))


def lasting(graph: Graph, microseconds: float) -> Workload:
    return Workload(graph, round(rounds_a_second() * microseconds / 1e6))

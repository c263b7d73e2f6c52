"""Runs the Runners side by side, and gives out the card."""

from __future__ import annotations

import multiprocessing
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait

from training import CACHES

from .runners import Blobflow, Figures, Runner

CORES = len(os.sched_getaffinity(0))
SHARED_GIBIBYTES = 44  # for first steps; the rest of an 80 GiB card holds the waiting processes
TURN_SECONDS = 400
GPU_SETTINGS = {
    "OMP_NUM_THREADS": "4",
    "TORCHINDUCTOR_COMPILE_THREADS": "4",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}


@dataclass
class _Job:
    model: str
    runner: Runner
    process: multiprocessing.Process
    pipe: Connection
    state: str = "preparing"  # then "asking" and "sharing", if it runs there; "ready"; "measuring"
    gibibytes: int = 0
    deadline: float = float("inf")


def _work(runner: Runner, pipe: Connection) -> None:
    @contextmanager
    def card(gibibytes: int | None) -> Iterator[None]:
        pipe.send(("asking", gibibytes or SHARED_GIBIBYTES))
        pipe.recv()
        yield

    try:
        runner.prepare(card)
        pipe.send(("ready", 0))
        pipe.recv()
        for result in runner.measure():
            pipe.send(("result", result))
    except Exception:
        text = traceback.format_exc(limit=-5)
        pipe.send(("failure", text if len(text) < 1600 else f"{text[:800]}\n...\n{text[-800:]}"))
    sys.stdout.flush()
    pipe.send(("done", 0))
    os._exit(0)  # the libraries take seconds to shut down, while the next process waits


def _start(model: str, runner: Runner, folder: str) -> _Job:
    context = multiprocessing.get_context("spawn")
    if runner.settings.gpu:
        os.environ.update(GPU_SETTINGS)
    if runner.settings.cold:
        for key in (*CACHES, "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
            os.environ[key] = tempfile.mkdtemp(dir=folder)
    ours, theirs = context.Pipe()
    process = context.Process(target=_work, args=(runner, theirs))
    process.start()
    theirs.close()
    return _Job(model, runner, process, ours)


def _grant(jobs: list[_Job]) -> None:
    """First steps share the card, and come first. Timing has it alone, and a quiet host."""

    def in_state(*states: str) -> list[_Job]:
        return [job for job in jobs if job.state in states]

    def let(job: _Job, state: str) -> None:
        job.state, job.deadline = state, time.monotonic() + TURN_SECONDS
        job.pipe.send(None)

    if in_state("measuring"):
        return
    for job in in_state("asking"):
        if job.gibibytes + sum(x.gibibytes for x in in_state("sharing")) <= SHARED_GIBIBYTES:
            let(job, "sharing")
    busy = in_state("preparing", "asking", "sharing")
    # A step on the CPU uses every core, so nothing may compile beside it.
    spare = CORES // 4 if all(job.runner.settings.gpu for job in jobs) else 0
    if len(busy) <= spare and not any(isinstance(job.runner, Blobflow) for job in busy):
        for job in in_state("ready")[:1]:
            let(job, "measuring")


def run(runners: list[tuple[str, Runner]]) -> Iterator[tuple[str, str, Figures | str]]:
    """Yields a model, a contender, and its figures or why there are none."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        jobs = [_start(model, runner, folder) for model, runner in runners]
        try:
            while jobs:
                heard = wait([job.pipe for job in jobs], timeout=5)
                for job in list(jobs):
                    if time.monotonic() > job.deadline:
                        job.process.kill()
                    if job.pipe in heard:
                        yield from _hear(job, jobs)
                _grant(jobs)
        finally:
            for job in jobs:
                job.process.kill()


def _hear(job: _Job, jobs: list[_Job]) -> Iterator[tuple[str, str, Figures | str]]:
    names = " and ".join(job.runner.contenders)
    try:
        kind, value = job.pipe.recv()
    except (EOFError, ConnectionError):
        job.process.join()
        yield job.model, names, f"its process ended with {job.process.exitcode} while {job.state}"
        kind = "done"
    if kind == "done":
        job.process.join()
        jobs.remove(job)
    elif kind == "result":
        job.runner.contenders.remove(value[0])
        if others := sum(each.state == "preparing" for each in jobs):
            value[1].note += f" (beside {others} compiling)"
        yield job.model, *value
    elif kind == "failure":
        yield job.model, names, value
    else:
        job.state, job.gibibytes, job.deadline = kind, value, float("inf")

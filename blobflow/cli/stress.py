"""Run random programs, and check them against a plain loop and for races."""

from __future__ import annotations

import argparse
import itertools
import math
import resource
import sys
import textwrap
import time
from collections import Counter
from typing import TYPE_CHECKING

from tqdm import tqdm

import blobflow as bf
from blobflow.cli.arguments import positive_number, whole_number
from blobflow.cli.errors import CommandError
from blobflow.devices.arguments import is_switched_on

if TYPE_CHECKING:
    from blobflow.testing.stress.trials import Trial

DEFAULT_SECONDS = 10
HANG_SECONDS = 30
SHRINK_SECONDS = 10
WARM_TASKS = 100_000  # by then the caches are full, and memory must stay as it is


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="auto, cpu, cuda:N or sim (default: %(default)s)"
    )
    parser.add_argument(
        "--seconds",
        type=positive_number,
        metavar="N",
        help=f"start no program after N seconds (default: {DEFAULT_SECONDS}, without --tasks)",
    )
    parser.add_argument(
        "--tasks",
        type=whole_number(minimum=1),
        metavar="N",
        help="start no program after N tasks on this kind of device",
    )
    parser.add_argument(
        "--seed",
        type=whole_number(minimum=0),
        default=0,
        metavar="N",
        help="of the first program; the next has N + 1 (default: %(default)s)",
    )


def run(args: argparse.Namespace) -> None:
    # Here, since they load asyncio, which the other commands do without.
    from blobflow.testing.stress.programs import draw
    from blobflow.testing.stress.trials import Trial

    try:
        device = bf.device(args.device).name
    except ValueError as error:
        raise CommandError(str(error)) from error
    if is_switched_on("BLOBFLOW_SERIAL"):
        print("BLOBFLOW_SERIAL is set: tasks run one at a time, and cannot race", file=sys.stderr)
    seconds = args.seconds or (math.inf if args.tasks else DEFAULT_SECONDS)
    totals = _Totals(device)
    bar = tqdm(total=args.tasks, unit=" tasks", unit_scale=True, leave=False, disable=None)
    try:
        for seed in itertools.count(args.seed):
            program, actions = draw(device, seed)
            trial = Trial(program, HANG_SECONDS)
            totals.add(trial, actions)
            bar.set_description(f"seed {seed}", refresh=False)
            bar.update(trial.tasks)
            if trial.faults or totals.tasks >= (args.tasks or math.inf) or totals.seconds > seconds:
                break
    finally:
        bar.close()
        if totals.programs:  # also after Ctrl-C, which is how a long run often ends
            totals.show()
    if trial.faults:
        _explain(trial, device, seed)
        raise CommandError(f"the program of seed {seed} shows a fault: {', '.join(trial.faults)}")
    print("no wrong result, race or hang")


class _Totals:
    def __init__(self, device: str) -> None:
        self.device = device
        self.start = time.monotonic()
        self.seconds = 0.0
        self.tasks = self.all_tasks = self.accesses = self.programs = 0
        self.actions: Counter[str] = Counter()
        self.warm: str | None = None

    def add(self, trial: Trial, actions: Counter[str]) -> None:
        self.seconds = time.monotonic() - self.start
        self.programs += 1
        self.tasks += trial.tasks
        self.all_tasks += trial.all_tasks
        self.accesses += trial.accesses
        self.actions += actions + trial.served + Counter({"orders of small programs": trial.orders})
        if self.warm is None and self.tasks >= WARM_TASKS:
            self.warm = f" ({_peak_megabytes():.0f} MB after {self.tasks:,} tasks)"

    def show(self) -> None:
        print(
            f"{self.tasks:,} tasks on {self.device} in {self.seconds:.1f} s "
            f"({self.tasks / self.seconds:,.0f} a second), {self.programs:,} program"
            + "s"
            * (self.programs != 1)
        )
        for kind, count in self.actions.most_common():
            print(f"{count:14,}  {kind}")
        print(f"checked for races: {self.accesses:,} accesses by {self.all_tasks:,} tasks in all")
        print(f"peak resident memory: {_peak_megabytes():.0f} MB{self.warm or ''}")


def _explain(failed: Trial, device: str, seed: int) -> None:
    from blobflow.testing.stress.shrinking import shrink

    _show_faults(failed)
    print(f"\nReproduce it: blobflow stress --device {device} --seed {seed} --tasks 1", flush=True)
    shrunk = shrink(failed, SHRINK_SECONDS)
    sizes = (len(trial.program.statements) for trial in (failed, shrunk))
    print("\nThe program, shrunk from {} statements to {}:".format(*sizes))
    print(*shrunk.program.lines(), sep="\n")
    if shrunk is not failed:
        _show_faults(shrunk)
    sys.stdout.flush()


def _show_faults(trial: Trial) -> None:
    for kind, text in trial.faults.items():
        print(f"\n{kind}:\n{textwrap.indent(text, '  ')}")


def _peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6

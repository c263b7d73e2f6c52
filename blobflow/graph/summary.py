"""The figures of a run, and the report that they print as. Times are seconds."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from . import text
from .advice import Advice
from .records import TaskRecord
from .stages import StageUse

_HOST_BOUND = 0.25  # of the wall time with nothing submitted
_ROWS = 5
_ADVICE_ROWS = 3
_NAME_WIDTH = 40


class LaneUse(NamedTuple):
    device: str
    lane: str
    tasks: int
    busy: float
    idle: float


class Cost(NamedTuple):
    name: str
    tasks: int
    seconds: float
    critical: float  # the part that lies on the critical path


@dataclass(frozen=True, slots=True, repr=False)
class Summary:
    wall: float  # from the first submission to the last thing that happened
    work: float  # the sum of all durations
    span: float  # that along the critical path
    starved: float  # while every task submitted so far had finished
    lanes: tuple[LaneUse, ...]
    copying: float  # while any copy ran
    overlap: float  # while a copy and a computation both ran
    peak_memory: dict[str, int]  # bytes, by device
    states: dict[str, int]
    by_name: tuple[Cost, ...]  # the costliest first
    by_layer: tuple[Cost, ...]
    first_failure: TaskRecord | None
    dropped: int
    advice: tuple[Advice, ...]
    stages: tuple[StageUse, ...] = ()  # of a pipeline

    @property
    def best_speedup(self) -> float:
        """What any number of lanes could gain over one."""
        return self.work / self.span if self.span else 1.0

    @property
    def host_bound(self) -> bool:
        return self.starved > _HOST_BOUND * self.wall

    @property
    def idle_share(self) -> float | None:
        """How much of a pipeline's steps its stages spent idle, on average. None without one."""
        whole = sum(use.busy + use.idle for use in self.stages)
        return sum(use.idle for use in self.stages) / whole if whole else None

    def __repr__(self) -> str:
        sections = [self._headline(), self._limits(), self._lanes(), self._stages()]
        sections += [self._costs("Task", self.by_name), self._costs("Layer", self.by_layer)]
        sections.append(f"Advice: {each}" for each in self.advice[:_ADVICE_ROWS])
        return "\n\n".join(filter(None, ("\n".join(lines) for lines in sections)))

    def _headline(self) -> Iterator[str]:
        tasks = text.count(sum(self.states.values()), "task")
        others = ", ".join(f"{n:,} {state}" for state, n in self.states.items() if state != "done")
        yield f"{tasks} in {text.duration(self.wall)}" + (f" ({others})" if others else "")
        if self.dropped:
            yield f"Not recorded: {text.count(self.dropped, 'later task')}, past the trace's limit"
        if failure := self.first_failure:
            yield f"First failure: {text.describe(failure)}: {text.printable(failure.error or '')}"

    def _limits(self) -> Iterator[str]:
        if self.work and self.wall:
            yield (
                f"Work {text.duration(self.work)}, span {text.duration(self.span)}: "
                f"the best speed-up over one lane is {self.best_speedup:.2f}x, "
                f"and this run had {self.work / self.wall:.2f}x"
            )
            yield (
                f"The host's submission was {'a' if self.host_bound else 'not the'} limit: "
                f"the queues were empty for {self.starved / self.wall:.0%} of the time"
            )
        if self.copying:
            yield (
                f"Copies ran for {text.duration(self.copying)}, "
                f"{self.overlap / self.copying:.0%} of it beside computation"
            )
        if (idle := self.idle_share) is not None:
            yield f"The pipeline's stages were idle for {idle:.0%} of the time"
        if self.peak_memory:
            peaks = (f"{text.size(n)} on {device}" for device, n in self.peak_memory.items())
            yield text.printable(f"Peak memory: {', '.join(peaks)}")

    def _lanes(self) -> Iterator[str]:
        rows = [_use(f"{use.device} {use.lane}", use, self.wall) for use in self.lanes]
        return _table(("Lane", "tasks", "busy", "idle", "use"), rows)

    def _stages(self) -> Iterator[str]:
        rows = [_use(f"stage {use.stage}", use, use.busy + use.idle) for use in self.stages]
        return _table(("Pipeline", "tasks", "busy", "idle", "use"), rows)

    def _costs(self, title: str, costs: tuple[Cost, ...]) -> Iterator[str]:
        rows = [
            (
                cost.name,
                f"{cost.tasks:,}",
                text.duration(cost.seconds),
                _share(cost.seconds, self.work),
                _share(cost.critical, self.span),
            )
            for cost in costs[:_ROWS]
            if cost.seconds
        ]
        return _table((title, "tasks", "time", "of work", "of span"), rows)


def _use(name: str, use: LaneUse | StageUse, whole: float) -> tuple[str, str, str, str, str]:
    times = text.duration(use.busy), text.duration(use.idle)
    return name, f"{use.tasks:,}", *times, _share(use.busy, whole)


def _share(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def _table(header: tuple[str, ...], rows: list[tuple[str, str, str, str, str]]) -> Iterator[str]:
    if not rows:
        return
    names = [header[0], *(text.shortened(text.printable(row[0]), _NAME_WIDTH) for row in rows)]
    width = max(20, *map(len, names))
    for name, row in zip(names, [header, *rows], strict=True):
        yield name.ljust(width) + "".join(cell.rjust(10) for cell in row[1:])

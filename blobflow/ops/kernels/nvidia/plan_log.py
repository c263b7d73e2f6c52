"""Which cuDNN plan each convolution got, and what its rivals measured."""

from dataclasses import dataclass

from .conv_problem import ConvProblem, Direction


@dataclass(frozen=True)
class Measurement:
    """One plan, timed by autotune."""

    plan: str
    workspace_bytes: int
    seconds: float


@dataclass(frozen=True)
class PlanRecord:
    """The choice made for one direction of one convolution."""

    problem: ConvProblem
    direction: Direction
    mode: str
    plan: str | None  # None where cuDNN had no plan to trust
    workspace_bytes: int
    measurements: tuple[Measurement, ...]  # fastest first; empty unless autotuned
    from_disk: bool


_records: list[PlanRecord] = []


def plans() -> list[PlanRecord]:
    """Every choice that this process has made, oldest first."""
    return list(_records)


def record(entry: PlanRecord) -> None:
    _records.append(entry)

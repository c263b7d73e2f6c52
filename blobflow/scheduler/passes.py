"""How a pipeline and a backward pass mark their tasks for a trace."""

from typing import Literal, NamedTuple

Phase = Literal["receive", "forward", "recompute", "backward", "weights"]


class InBackward(str):
    """The layer of a task that `backward` submits."""

    __slots__ = ()


class InPass(NamedTuple):
    """Stands in for a task's layer, and so reaches the trace of a replay too."""

    layer: str
    stage: int
    microbatch: int
    phase: Phase

"""How a pipeline marks its tasks for a trace."""

from typing import Literal, NamedTuple

Phase = Literal["receive", "forward", "recompute", "backward", "weights"]


class InPass(NamedTuple):
    """Stands in for a task's layer, and so reaches the trace of a replay too."""

    layer: str
    stage: int
    microbatch: int
    phase: Phase

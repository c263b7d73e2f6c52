"""Tells a captured step the modes and settings of the modules that it uses."""

from __future__ import annotations

from functools import partial
from operator import attrgetter
from typing import Any

from ..devices.replay.recorder import Assumptions

_state = attrgetter("training", "_edits")


def note_use(assumptions: Assumptions, module: Any) -> None:
    if assumptions.is_new("modules"):
        found: dict[int, Any] = {}
        assumptions.notes["modules"] = found
        assumptions.at_the_end(partial(_conclude, assumptions, found))
    assumptions.notes["modules"].setdefault(id(module), (module, _state(module)))


def _conclude(assumptions: Assumptions, found: dict[int, Any]) -> None:
    modules, states = map(list, zip(*found.values(), strict=True))
    assumptions.guards.append(lambda: list(map(_state, modules)) == states)
    for module, (training, _) in found.values():
        if module.training != training:
            assumptions.effects.append(partial(setattr, module, "training", module.training))

"""Tells a captured step which gradients it found, and which it leaves behind."""

from __future__ import annotations

import weakref
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ...devices.replay.recorder import Assumptions
    from .tensor import Tensor


def note_gradient(assumptions: Assumptions, leaf: Tensor, writing: bool) -> None:
    """Call before `leaf.grad` is read or replaced."""
    owner = weakref.ref(leaf)
    # A Tensor has one such reference. The action below keeps it, so its id is not used again.
    first_use = assumptions.is_new(("grad", id(owner)))
    if writing and assumptions.is_new(("new grad", id(owner))):
        assumptions.at_the_end(partial(_leave, assumptions, owner))
    elif first_use:
        found = None if leaf._grad is None else weakref.ref(leaf._grad)
        assumptions.at_the_end(partial(_require, assumptions, owner, found))


def _require(assumptions: Assumptions, owner: Any, found: Any) -> None:
    if (leaf := owner()) is not None:  # otherwise it was one of the step's own
        assumptions.guards.append(partial(_has_gradient, leaf, found))


def _has_gradient(leaf: Tensor, expected: Any) -> bool:
    grad = leaf._grad
    return grad is None if expected is None else grad is not None and grad is expected()


def _leave(assumptions: Assumptions, owner: Any) -> None:
    if (leaf := owner()) is not None:
        assumptions.effects.append(partial(setattr, leaf, "_grad", leaf._grad))

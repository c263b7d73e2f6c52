"""The process's seed, which `bf.manual_seed` sets, and the seeds that follow from it."""

from __future__ import annotations

import itertools
import weakref
from typing import TYPE_CHECKING

import numpy as np

from ..scheduler.errors import CaptureError
from ..scheduler.origins import locate, user_origin
from ..scheduler.threads import this_thread
from .arguments import as_seed
from .assumptions import forbid_replay

if TYPE_CHECKING:
    from .device import Device

_CARDS, _NEW_SEEDS = range(2)  # the streams that branch off the process's seed

_seed = 0
_drawn = itertools.count()
# The devices that have no seed of their own. A dict, whose keys can be listed atomically.
_followers: weakref.WeakKeyDictionary[Device, None] = weakref.WeakKeyDictionary()


def restart(seed: int) -> None:
    """Restart `new_seed`, and the random tasks of every device that has no seed of its own."""
    global _seed, _drawn
    refuse_in_captured_step("calls manual_seed")
    _seed, _drawn = as_seed(seed), itertools.count()
    for reference in _followers.keyrefs():
        if (device := reference()) is not None:
            seed_device(device, None)


def new_seed() -> int:
    """The next of a stream of seeds that `bf.manual_seed` restarts."""
    forbid_replay("draws a new seed")
    return _branch(_NEW_SEEDS, next(_drawn))


def seed_device(device: Device, seed: object) -> None:
    """Restart its random tasks from a seed of its own, or with None from the process's."""
    if seed is None:
        # Each further card has its own numbers. Devices of one name differ only in their
        # lanes, on which no result may depend.
        card = int(device.name.partition(":")[2] or 0)
        device._seed = _branch(_CARDS, card) if card else _seed
        _followers[device] = None
    else:
        device._seed = as_seed(seed)
        _followers.pop(device, None)
    device._random_tasks = 0


def refuse_in_captured_step(action: str) -> None:
    if this_thread().recorder is not None:
        raise CaptureError(
            f"{locate(user_origin())} {action} inside a captured step, which a replay would not "
            "do. Seed it outside."
        )


def _branch(stream: int, index: int) -> int:
    sequence = np.random.SeedSequence(_seed, spawn_key=(stream, index))
    return int(sequence.generate_state(1, np.uint64)[0])

"""A call that is proved to repeat: its guards, and how a replay gives its results and effects."""

from __future__ import annotations

import weakref
from typing import Any

from ..devices.assumptions import Assumptions
from ..devices.blob import Blob
from ..devices.device import Device
from . import gradients
from .arguments import Arguments, memory_of
from .replay.binding import Binding, Ids
from .state.guards import Guards
from .state.snapshot import Snapshot, content_of


class State:
    """Checks that Python's state is that of a snapshot, or of an earlier one in the same places."""

    def __init__(self, snapshot: Snapshot, before: Snapshot) -> None:
        slots = [before.slots[identity] for identity in snapshot.slots]
        self.guards = Guards([slot[:4] for slot in slots], snapshot.kept)
        self.places = [slot.place for slot in slots]
        self.arrays = [(weakref.ref(x), content, at) for x, content, at in snapshot.arrays.values()]

    def change(self) -> Any:
        """The place of something that has changed, or None."""
        position = self.guards.first_failure()
        if position >= 0:
            return self.places[position]
        for reference, content, place in self.arrays:
            array = reference()
            if array is None or content_of(array) != content:
                return place
        return None


class Proof:
    def __init__(self, state: State, assumptions: Assumptions) -> None:
        self.states = [state]
        self.requirements = [holds for holds, _ in assumptions.requirements]
        self.subjects = [subject for _, subject in assumptions.requirements]
        self.effects = assumptions.effects
        uses = [use for use in assumptions.gradients.values() if use.leaf() is not None]
        self.read_leaves: list[Any] = [use.leaf for use in uses if use.found is not None]
        self.read_stamps = [use.found for use in uses if use.found is not None]
        # The ids of the references to leaves that had none. Another thread may give one meanwhile.
        self.found_empty = {id(use.leaf) for use in uses if use.found == 0}
        self.pinned: list[tuple[int, Any]] = []
        self.makers: list[Any] = []  # of the result and of the gradients that are copied out
        self.result = 0
        self.cleared: list[Any] = []  # leaves that the step leaves without a gradient
        self.given: list[tuple[Any, int]] = []  # leaves, and the place of each one's gradient
        self.new_blobs: list[tuple[Any, ...]] = []
        self.targets: list[int] = []  # among the new Blobs, for each output of the recording
        self.history: Any = None
        self.with_history: list[int] = []
        self.binding: Binding | None = None
        self.summary: Any = None  # under check=True
        self.hits = 0

    def pin(self, arguments: Arguments, positions: list[int]) -> None:
        """These leaves must be the very same memory in a replay."""
        self.pinned += [(index, _place(arguments.leaves[index])) for index in positions]

    def is_served_by(self, recordings: Any) -> bool:
        """Whether its recording is among these, and the program still has the Blobs it copies."""
        if self.binding is None:
            return True
        for source in self.binding.sources:
            if type(source) is not int and source.storage.orphaned:
                return False
        return self.binding.built in recordings

    def obstacle(self, arguments: Arguments) -> Any:
        """What has changed so that it does not apply, or None."""
        state: State
        for state in self.states:
            if (place := state.change()) is not None:
                return place
        for holds in self.requirements:
            if not holds():
                return self.subjects[self.requirements.index(holds)]
        if (
            self.read_leaves
            and gradients.first_other_gradient(self.read_leaves, self.read_stamps) >= 0
        ):
            return "a `.grad` that it reads"
        for index, place in self.pinned:
            if _place(arguments.leaves[index]) != place:
                return "an argument that it changes, or also reaches in another way"
        if self.binding is not None and not self.binding.suits(arguments.leaves):
            return "an argument that shares memory with a Tensor that it changes"
        return None

    def involves_host(self) -> bool:
        """Whether a replay depends on the library's state on the host, or changes it."""
        assert self.binding is not None
        gradients = self.read_leaves or self.cleared or self.given or self.binding.gradients.leaves
        return bool(self.requirements or self.effects or gradients)

    def replay(self, arguments: Arguments, submit: Any = None) -> Any:
        """`submit` is as for `Replayer.run`."""
        device: Device
        blob: Blob
        blobs, targets = [], []
        for device, shape, dtype, name in self.new_blobs:
            blobs.append(device._new_blob(shape, dtype, name))
        for index in self.targets:
            blob = blobs[index]
            targets.append(blob.lease)
        start = None if self.history is None else self.start(arguments)
        assert self.binding is not None
        self.binding.run(arguments.leaves, targets, self.found_empty, submit)
        for effect in self.effects:
            effect()
        if self.cleared:
            gradients.clear(self.cleared)
        return self.finish(blobs, arguments, start, self.found_empty)

    def start(self, arguments: Arguments) -> Any:
        """What a backward through the results needs to know of the moment before the tasks."""
        if self.history is None:
            return None
        return self.history.random_state(), self.history.versions(arguments)

    def finish(self, blobs: list[Any], arguments: Arguments, start: Any, found_empty: Ids) -> Any:
        made: list[Any] = []
        for maker in self.makers:
            made.append(maker(made, blobs, arguments))
        for reference, place in self.given:
            gradients.leave(reference, made[place], found_empty)
        if start is not None:
            results = [made[place] for place in self.with_history]
            self.history.attach(results, arguments, self.states, *start)
        return made[self.result]


def _place(leaf: Any) -> Any:
    layout = getattr(leaf, "_layout", None)
    return memory_of(leaf).storage.serial, None if layout is None else layout.geometry

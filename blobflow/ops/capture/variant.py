"""A captured function under one kind of arguments and one state of what it assumes."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from ...devices.storage import Storage, next_serial, tags_of
from .take import Array, Arrays, Take, blob_of


class Variant:
    """Its first call is a plain one, which makes any lazy state. Its second is recorded."""

    def __init__(self, key: Hashable, leaves: Arrays) -> None:
        self.key = key
        self.guards: list[Callable[[], bool]] = []
        self.take: Take | None = None
        self.summary: list[Any] | None = None  # under check=True
        self.hopeless = False
        self.first_serial = next_serial()
        self.outside: list[Storage] = []  # what the recording uses and did not make
        self.tags = tags_of(self.outside)
        # By position: the arguments that the first call changed in place, and of those the ones
        # that came again. These are the step's state, and are used without a copy.
        self.changed: dict[int, Any] = {}
        self.pinned: dict[int, Any] = {}
        self.versions = [blob_of(leaf).storage.version for leaf in leaves]

    def applies(self, key: Hashable, leaves: Arrays) -> bool:
        if self.key != key:
            return False
        for guard in self.guards:
            if not guard():
                return False
        for at, place in self.pinned.items():
            if _place(leaves[at]) != place:
                return False
        return tags_of(self.outside) == self.tags

    @property
    def lost_its_state(self) -> bool:
        """Whether the program has dropped a Blob that the recording needs."""
        return any(storage.orphaned for storage in self.outside)

    def replaces_its_state(self, take: Take) -> bool:
        """As `h = f(h)` does. The old `h` is gone, or if somebody kept it, it has a look-alike."""
        if self.lost_its_state:
            return True
        stored = {(storage.geometry, storage.queue) for storage in take.stored}
        for storage in self.outside:
            recent = storage.serial > self.first_serial and storage in take.reads
            if recent and (storage.geometry, storage.queue) in stored:
                return True
        return False

    def note_first_call(self, guards: list[Callable[[], bool]], leaves: Arrays) -> None:
        self.guards = guards
        for at, (leaf, version) in enumerate(zip(leaves, self.versions, strict=True)):
            if blob_of(leaf).storage.version != version:
                self.changed[at] = _place(leaf)

    def may_record(self, leaves: Arrays) -> bool:
        """Not on copies of arguments that share memory and are changed."""
        storages = [blob_of(leaf).storage for leaf in leaves]
        return not self.hopeless and all(
            _place(leaves[at]) == place or storages.count(storages[at]) == 1
            for at, place in self.changed.items()
        )

    def pin(self, leaves: Arrays) -> dict[int, Any]:
        self.pinned = {at: old for at, old in self.changed.items() if _place(leaves[at]) == old}
        return self.pinned

    def copied(self, leaves: Arrays) -> Arrays:
        if not self.pinned:
            return leaves
        return [leaf for at, leaf in enumerate(leaves) if at not in self.pinned]

    def note_recording(self, take: Take) -> None:
        self.guards = take.recorder.assumptions.guards
        inputs = {blob.storage for blob in take.inputs}
        self.outside = [storage for storage in take.outside if storage not in inputs]
        self.tags = tags_of(self.outside)

    def keep(self, take: Take, guards: list[Callable[[], bool]]) -> None:
        self.take = take
        self.guards += guards

    def give_up(self) -> None:
        self.hopeless = True
        self.outside = []
        self.tags = tags_of(self.outside)


def _place(leaf: Array) -> Any:
    region: Any = getattr(leaf, "_region", None)
    return blob_of(leaf).storage.serial, region and region.geometry

"""Runs a built recording on the Blobs of one call."""

from __future__ import annotations

from typing import Any

from ...devices.blob import Blob, Lease
from ...tensors import mirrors, raw
from ...tensors.base import TensorState, blob_of
from .. import views
from ..arguments import Leaves, memory_of
from .ports import Leases, LiveTasks, Replayer

Ids = set[int]


class Binding:
    """Each source is the position of a leaf among the arguments, or a Blob that the step finds."""

    def __init__(
        self, built: Any, sources: list[Any], changed: list[tuple[int, Blob]], live: LiveTasks
    ) -> None:
        self.built, self.sources, self.changed, self.live = built, sources, changed, live
        self.replayer: Replayer = built.replayer
        self.writes: set[Any] = built.writes
        self.gradients = built.gradients
        self.numbers: list[Blob] = []  # sources that nobody else holds

    def suits(self, leaves: Leaves) -> bool:
        """A copy will not do for memory that the step changes and reaches in two ways."""
        for leaf in leaves:
            if type(blob := memory_of(leaf)) is not Blob:
                origin = mirrors.origin_of(blob)
                if origin is not blob and (self.changed or origin.storage in self.writes):
                    return False
        for source in self.sources:
            if type(source) is int and memory_of(leaves[source]).storage in self.writes:
                return False
        for index, _ in self.changed:
            storages = [memory_of(leaf).storage for leaf in leaves]
            storage = storages[index]
            others = [each.storage for each in self.sources if type(each) is not int]
            others += [storages[each] for each in self.sources if type(each) is int]
            if others.count(storage) > 1 or storage in self.built.found:
                return False
        return True

    def run(self, leaves: Leaves, targets: Leases, found_empty: Ids, submit: Any = None) -> None:
        """`found_empty` is as in `Proof`."""
        sources = []
        for source in self.sources:
            sources.append(_start_of(leaves[source]) if type(source) is int else (source, 0))
        self.replayer.run(sources, targets, self.live, submit)
        self.gradients.deliver(found_empty)
        for index, port in self.changed:
            leaf = leaves[index]
            if isinstance(leaf, Blob):
                leaf.copy_from(port)
            else:
                raw.copy_into(leaf, raw.over(port, views.spaced(leaf._layout)))


def _start_of(leaf: Any) -> tuple[Lease, int]:
    x: TensorState
    if isinstance(leaf, Blob):
        return leaf.lease, 0
    x = leaf
    if not x._layout.dense:
        return blob_of(views.stand_in(leaf)).lease, 0
    return blob_of(x).lease, x._layout.geometry[2]

"""Gives a task the replicas of its managed Blobs, and submits the moves that it needs."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING, cast

import numpy as np

from ...scheduler.accesses import add_access, boxes_of
from ...scheduler.box_tree import new_tree
from ...scheduler.boxes import Box
from ...scheduler.constants import OVERWRITE, READ
from ...scheduler.engine import Task
from .. import serial, transfers
from ..arguments import DType, Name, Shape, as_dtype
from ..assumptions import forbid_replay
from ..blob import Blob, new_blob
from ..memory import size_class
from ..storage import MANAGED, Storage, new_storage
from .directory import Directory
from .replica import Placement, Replica
from .residents import Residents

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ..device import Device

# Empty until the process's first managed Blob. Until then no task has to be looked at.
any_managed: set[bool] = set()

Uses = list[tuple[Box, int]]  # the boxes that a task declares, with their modes


class _Need:
    """Boxes of one Blob that must lie in one replica, since they overlap."""

    def __init__(self, directory: Directory, uses: Uses) -> None:
        self.directory, self.uses = directory, uses
        self.hull = reduce(_hull, [box for box, _ in uses])
        self.replica: Replica | None = None

    @property
    def size(self) -> int:
        box = self.hull if self.replica is None else self.replica.box
        return size_class(self.directory.bytes_in(box))


def new_managed(
    device: Device, shape: Shape, dtype: DType, name: Name, content: Blob | None
) -> Blob:
    """`content` is a Blob in host memory, which becomes its home."""
    forbid_replay("makes a managed Blob")
    any_managed.add(True)
    storage = new_storage(shape, dtype, name, device._queue, MANAGED, None)
    blob = new_blob(device, storage)
    storage.directory = Directory(storage, device, content)
    return blob


def upload_managed(device: Device, data: ArrayLike, name: Name) -> Blob:
    array = np.asarray(data)
    content = transfers.snapshot(device, array, as_dtype(array.dtype))
    return new_managed(device, content.shape, content.dtype, name, content)


def vacate(device: Device) -> None:
    """Before `device` closes."""
    if any_managed and not device.closed:
        with serial.turn:
            if device._residents is not None and device._queue.fatal is None:
                device._residents.leave()
            device._queue.closed = True  # not while another thread moves one of its Blobs


def prepare(device: Device | None, task: Task) -> list[_Need]:
    """Just before `task` is submitted. Without a device, it is a read on the host."""
    accesses = cast("dict[Storage, int]", task.accesses)
    declared: dict[Directory, Uses] = {}
    for storage, mode in accesses.items():
        if (directory := storage.directory) is not None:
            storage.queue.check_usable()  # its maker may have closed since it was declared
            uses = [(box or directory.whole, own) for box, own in boxes_of(mode)]
            if uses := [use for use in uses if directory.bytes_in(use[0])]:
                declared[directory] = uses
    if device is None or device._launcher is None:
        needs = [_at_home(directory, uses) for directory, uses in declared.items()]
    else:
        needs = _on_streams(device, task, declared)
    # A recording may share both with its own.
    task.accesses, task.owners = task.accesses.copy(), [*(task.owners or ())]
    placement = task.placement = Placement()
    for need in needs:
        replica = cast(Replica, need.replica)
        placement.found.setdefault(replica.original, []).append((need.hull, replica.packing))
        placement.unmarked.add(replica.storage)
        task.owners.append(replica)
        for box, mode in need.uses:
            add_access(task.accesses, replica.storage, replica.packing.local(box), mode)
    return needs


def _at_home(directory: Directory, uses: Uses) -> _Need:
    for box, mode in uses:
        if mode != OVERWRITE:
            directory.write_back(box)
    need = _Need(directory, uses)
    need.replica = directory.home(directory.maker)
    return need


def _on_streams(device: Device, task: Task, declared: dict[Directory, Uses]) -> list[_Need]:
    assert device._launcher is not None
    if device._residents is None:
        device._residents = Residents(device._launcher.claims)
    residents: Residents = device._residents
    budget = residents.budget()
    for storage in cast("dict[Storage, int]", task.accesses):
        if storage.pool is device._pool and storage.block is None:
            budget -= size_class(storage.nbytes)

    needs = _choose(device, declared, budget)
    kept = {need.replica for need in needs if need.replica is not None}
    for need in needs:
        if need.replica is not None:
            residents.touch(need.replica)
    all_users: list[Task] = []
    for need in needs:
        directory, users = need.directory, []
        if need.replica is None:
            users = residents.shrink_to(budget - need.size, kept)
            blob = directory.new_blob(device, need.hull)
            need.replica = residents.add(directory.original, blob, need.hull)
            directory.add(need.replica)
            kept.add(need.replica)
        for box, mode in need.uses:
            if mode != OVERWRITE:
                residents.fetched += directory.fetch(need.replica, box, users)
        all_users += users
    if all_users := all_users + residents.shrink_to(budget, kept):
        task.after = [*(task.after or ()), *all_users]
    return needs


def _choose(device: Device, declared: dict[Directory, Uses], budget: int) -> list[_Need]:
    """With the replicas that are there. Blobs that fit with ease get memory for all of them.

    Their slices then share it, and still only what is declared moves.
    """
    for directory, uses in declared.items():
        for box, _ in uses:
            directory.evict_failed(device, box)
    fit = 2 * sum(directory.original.nbytes for directory in declared) <= budget
    needs = []
    for directory, uses in declared.items():
        together = _Need(directory, uses)
        together.replica = directory.replica_for(device, together.hull, exactly=False)
        if together.replica is None and not fit and len(uses) > 1:
            needs += _apart(device, directory, uses, exactly=False)
        else:
            together.hull = directory.whole if together.replica is None and fit else together.hull
            needs.append(together)
    if sum({need.replica or need: need.size for need in needs}.values()) <= budget:
        return needs
    return [
        need
        for directory, uses in declared.items()
        for need in _apart(device, directory, uses, exactly=True)
    ]


def _apart(device: Device, directory: Directory, uses: Uses, exactly: bool) -> list[_Need]:
    tree = new_tree(directory.whole)
    for use in uses:
        need = _Need(directory, [use])
        while True:
            met: list[_Need] = []
            tree.find(need.hull, met)
            if not met:
                break
            for other in met:
                tree.remove(other)
                need.uses += other.uses
                need.hull = _hull(need.hull, other.hull)
        tree.add(need.hull, need)
    needs: list[_Need] = list(tree.users)
    for need in needs:
        need.replica = directory.replica_for(device, need.hull, exactly)
    return needs


def note_writes(needs: list[_Need]) -> None:
    """Once their task has been submitted."""
    writes = [
        (need.directory, box, cast(Replica, need.replica))
        for need in needs
        for box, mode in need.uses
        if mode != READ
    ]
    for _, box, replica in writes:  # first, or one write could leave another's replica all stale
        replica.stale.cut(box)
    for directory, box, replica in writes:
        directory.note_write(box, replica)


def _hull(box: Box, other: Box) -> Box:
    pairs = zip(box.ranges, other.ranges, strict=True)
    return Box(box.shape, [(min(one[0], two[0]), max(one[1], two[1])) for one, two in pairs])

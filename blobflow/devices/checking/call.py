"""`check=True`: catches wrong declarations that the context cannot prevent. It is slow."""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any

import numpy as np

from ...scheduler.constants import READ
from ...scheduler.engine import Task, inherited, mark_in
from ...scheduler.errors import AccessError
from ...scheduler.threads import this_thread
from ..blob import Blob
from ..context import Context
from ..storage import MANAGED, Region
from . import checksums, unwritten


class LendingContext(Context):
    """Gives the task arrays of its own, so that those which outlive it can be traced to it."""

    loans: dict[int, Any]  # by the id of the block's own array, which the entry keeps alive

    def _array(self, target: Any, writable: bool) -> Any:
        array = Context._array(self, target, writable)
        if not array.size or not (writable or self.on_cuda):
            return array
        if id(array) not in self.loans:
            holder = target if isinstance(target, (Blob, Region)) else target._region
            if holder.storage.space is MANAGED:  # its replica has been lent
                return array
            self.loans[id(array)] = (holder.storage, array, *_alias(self.xp, array))
        return self.loans[id(array)][2]

    def kept(self) -> list[Any]:
        """Ends the loans. Returns the storage and a weak reference for each that lives on."""
        lent = [(loan[0], loan[3]) for loan in self.loans.values()]
        self.loans.clear()
        return [(storage, alive) for storage, alive in lent if alive() is not None]


class CheckedCall:
    """Stands in for the function of a task that is about to be submitted."""

    def __init__(self, task: Task, space: Any) -> None:
        self.fn: Any = task.fn
        self.uses: list[Any] = []
        accesses: Any = task.accesses
        arenas = {id(used.block.memory) for used in accesses if used.divided and used.block}
        for storage, mode in accesses.items():
            if storage.space is space and storage.nbytes and not storage.divided:
                temporary = storage.block is not None and id(storage.block.memory) in arenas
                self.uses.append(checksums.Use(storage, mode, temporary, task.keeps_values))

    def __call__(self, outer: Context) -> Any:
        task: Task = outer.task
        user = checksums.User(task.name, task.id, task.origin, task.parts, task.queue)
        checksums.verify_kept()
        task.failure = self._begin()
        if task.failure is not None:
            return None
        baits = [
            unwritten.Bait(use.storage, box, task.id)
            for use in self.uses
            # Shared memory may hold more than the Blob's elements: the gaps of a strided array.
            if not use.storage.shared
            for box in use.overwritten()
        ]
        ctx: LendingContext = LendingContext.__new__(LendingContext)
        ctx.task, ctx.lane, ctx.loans = task, outer.lane, {}
        with checksums.running(user):
            try:
                result = self.fn(ctx)
            except BaseException:
                checksums.note_kept(user, ctx.kept())
                raise
            if task.conditions is None:
                self._end(ctx, user, baits)
            else:
                task.conditions.afterwards = partial(self._end_late, ctx, user, baits)
        return result

    def _end(self, ctx: LendingContext, user: Any, baits: list[Any]) -> None:
        checksums.note_kept(user, ctx.kept())
        self._finish(user)
        for bait in baits:
            bait.check(ctx.task.accesses)
        ctx.task.failure = checksums.verify_kept(user)

    def _end_late(self, ctx: LendingContext, user: Any, baits: list[Any]) -> None:
        with checksums.running(user):
            self._end(ctx, user, baits)

    def _begin(self) -> Any:
        """The failure to skip the task for, if one of its inputs was changed behind its back."""
        for use in self.uses:
            use.verify()
        for use in self.uses:
            if (failure := inherited(use.storage, use.mode)) is not None:
                return failure
        for use in self.uses:
            use.begin()
        return None

    def _finish(self, user: Any) -> None:
        changed = [(use.storage, use.finish(user)) for use in self.uses]
        # Memory that was taken in twice is two Blobs, and a task may write one and read the other.
        aliased = any([use.storage.shared for use in self.uses if use.mode != READ])  # noqa: C419
        for storage, box in changed:
            if box is not None and not (aliased and storage.shared):
                raise AccessError(
                    f"the task changed {storage.label(box)}, which it declared as read"
                )


def verify_host_read(storage: Any, box: Any) -> None:
    """Inside the task that copies `storage` to the host: fail it if the content was changed."""
    task: Task = this_thread().task
    checksums.verify_blob(storage, box)
    task.failure = mark_in(storage, box)


def _alias(xp: Any, array: Any) -> tuple[Any, Any]:
    """A new array over the same memory, and a weak reference that lives as long as its views."""
    if isinstance(array, np.ndarray):
        alias = np.lib.stride_tricks.as_strided(array, subok=True)
        return alias, weakref.ref(alias.base)
    alias = xp.ndarray(array.shape, array.dtype, array.data, array.strides)
    return alias, weakref.ref(alias)

"""Sinks that write a thread's tasks down as Ops, in place of submitting them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self, cast

from ...capturing.signature import is_users
from ...devices.absence import Absence, is_absent
from ...devices.device import Device
from ...devices.sinks import ThreadSink
from ...devices.storage import Storage
from ...ir.program import Op
from ...scheduler.bookkeeping import next_serial
from ...scheduler.constants import OVERWRITE, READ
from ...scheduler.engine import Task
from ...scheduler.errors import UsageError
from ...scheduler.origins import locate, user_origin
from ...scheduler.threads import this_thread


class Tape(ThreadSink):
    """Inside its `with` block it holds every task of this thread, until it is told to submit it."""

    def __init__(self) -> None:
        self.tasks: dict[Op, Task] = {}  # in order
        self._first_serial = next_serial()

    def __enter__(self) -> Self:
        self.attach()
        return self

    def __exit__(self, *error: object) -> None:
        self.detach()

    def is_new(self, storage: Storage) -> bool:
        return storage.serial > self._first_serial

    def take(self, device: Device, task: Task) -> int:
        self.hold(device, task)
        return 0

    def hold(self, device: Device, task: Task) -> Op:
        device._queue.check_usable()
        settings = (task.priority, task.role, task.rng_key or 0, task.replayable, task.layer)
        op = Op(device, task.fn, task.name, task.origin, task.accesses, *settings)
        self.tasks[op], op.keeps_values = task, task.keeps_values
        op.count_writes(1)
        return op

    def submit(self, ops: Iterable[Op]) -> None:
        """Each is let go at once, so that its Blobs' memory can serve the next."""
        tasks = [(op, self.tasks.pop(op)) for op in ops][::-1]
        for op, _ in tasks:
            op.count_writes(-1)
        while tasks:
            op, task = tasks.pop()
            op.device._submit(task)


class DryRun(Tape):
    """Runs Python on Tensors without values. What it leaves behind is marked with `absence`.

    Only *constants* are computed, if they outlive it: code may keep a mask or a table for later.
    """

    def __init__(self, absence: Absence) -> None:
        super().__init__()
        self.absence = absence
        self.blank: set[Storage] = set()  # made in the block, and first used by a held task
        self.written: set[Storage] = set()
        self.variable: set[Storage] = set()  # of those, the ones that are no constants

    def __exit__(self, *error: object) -> None:
        self.detach()
        kept = [each for each in self.written - self.variable if not each.orphaned]
        ops = leading_to(list(self.tasks), kept)
        if error[0] is not None or any(self.variable.intersection(op.accesses) for op in ops):
            ops = []
        made = {storage for op in ops for storage in written_by(op)}
        for storage in (self.written & self.blank) - made:
            storage.failure = self.absence
        self.submit(ops)
        for op, task in self.tasks.items():
            if is_users(op.fn):  # or a wait for it would never end
                task.cancel()
        self.tasks.clear()

    def hold(self, device: Device, task: Task) -> Op:
        used = cast("dict[Storage, int]", task.accesses)
        for each in used:
            if self.is_new(each) and not (each.version or each.block or _has_no_values(each)):
                self.blank.add(each)
        op = super().hold(device, task)
        written = written_by(op)
        if (
            op.random_tasks
            or is_users(op.fn)
            or not self.blank.issuperset(written)
            or any(each in self.variable or _has_no_values(each) for each in used)
        ):
            self.variable.update(written)
        self.written.update(written)
        return op

    def is_hollow(self, storage: Storage) -> bool:
        return storage in self.written or _has_no_values(storage)

    def before_wait(self) -> None:
        raise UsageError(
            f"{locate(user_origin())} waits for a task or a Blob that has no value here: "
            f"{self.absence.message}. Read a Tensor, or wait outside the Pipeline."
        )


def _has_no_values(storage: Storage) -> bool:
    """A weight may be real on one rank alone, and all must decide alike."""
    return storage.is_weight or is_absent(storage)


def accesses_of(op: Op) -> dict[Storage, int]:
    return cast("dict[Storage, int]", op.accesses)


def written_by(op: Op) -> list[Storage]:
    return [storage for storage, mode in accesses_of(op).items() if mode != READ]


def leading_to(ops: Sequence[Op], storages: Iterable[Storage]) -> list[Op]:
    """The ops that give these Blobs their last values, in order."""
    wanted, found = set(storages), []
    for op in reversed(ops) if wanted else ():
        if not wanted.isdisjoint(written_by(op)):
            found.append(op)
            for storage, mode in accesses_of(op).items():
                (wanted.discard if mode == OVERWRITE else wanted.add)(storage)
    return found[::-1]


@contextmanager
def bypassing(sink: Any) -> Iterator[None]:
    """The block's tasks go straight to `sink`, past those that were attached after it."""
    thread = this_thread()
    first, thread.sink = thread.sink, sink
    try:
        yield
    finally:
        thread.sink = first

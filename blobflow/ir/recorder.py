"""Takes the tasks that a thread submits, and holds them until it is known how they will run."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, Self

from ..devices.assumptions import Assumptions
from ..devices.blob import Lease
from ..devices.device import Device
from ..devices.held import holders, release_for
from ..devices.sinks import ThreadSink
from ..devices.storage import MANAGED, Storage
from ..scheduler.bookkeeping import next_serial
from ..scheduler.constants import OVERWRITE, READ
from ..scheduler.engine import Resource, Task
from ..scheduler.errors import CaptureError
from ..scheduler.origins import locate
from ..scheduler.threads import ThreadState, this_thread
from .program import Op, merge_into

# The tasks are held until the call ends, so a loop that never ends must not fill the memory.
MAX_OPS = 200_000

ZERO = "zero"  # the name of a task that clears a new Blob


class Recorder(ThreadSink):
    """Inside its `with` block, until `stop_listening`, it sees every task of this thread.

    While it is `taking`, it holds them back. Those that are neither released nor `replaced` are
    submitted at the end of the block, also after an error: to the program they were submitted.
    """

    def __init__(self, taking: bool, on_op: Callable[[Op], object]) -> None:
        self.taking, self.on_op = taking, on_op
        self.assumptions = Assumptions()
        self.ops: list[Op] = []
        self.accesses: dict[Resource, int] = {}
        self.leases: dict[Storage, Lease] = {}  # in the order of first use
        self.made_here: set[Storage] = set()  # each call of the step would make these anew
        self.tasks: dict[Op, Task] = {}  # after listening, only those that the program holds
        self.closing: list[Callable[[], object]] = []  # each may submit the last tasks
        self.thread = this_thread()
        self.submitter: ThreadState | None = None  # the thread that is submitting the held tasks
        self.first_serial = 0
        self._writes: dict[int, bool] = {}  # by id, so that it keeps no memory
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        self.first_serial = next_serial()
        if self.taking:
            holders.append(self)
        self.thread.recorder = self
        self.attach()
        return self

    def __exit__(self, *error: object) -> None:
        self.thread.recorder = None
        try:
            self.release()
        finally:
            self.detach()
            if self in holders:
                holders.remove(self)

    def stop_listening(self) -> None:
        while self.closing:
            self.closing.pop(0)()
        self.thread.recorder = None
        self.assumptions.finish()
        with self._lock:
            cancelled = {op: task for op, task in self.tasks.items() if task.cancelled()}
            weak, self.tasks = weakref.WeakValueDictionary(self.tasks), cancelled
            self.tasks.update(weak)

    def take(self, device: Device, task: Task) -> int:
        is_held = self.thread.recorder is self and self._record(device, task)
        return 0 if is_held else self.hand_on(device, task)

    def _record(self, device: Device, task: Task) -> bool:
        """Whether it holds the task."""
        release_for(task.accesses)
        self._release_if_aliased(task.accesses)
        if self.taking and any(used.space is MANAGED for used in task.accesses):  # type: ignore[attr-defined]
            self.assumptions.forbid("uses a managed Blob, which has no fixed place")
            self.release()
        if task.after is not None and self.taking:  # a replay would make no Task to follow
            self.assumptions.forbid("orders a task with after=")
            self.release()
        device._queue.check_usable()
        random = task.rng_key is not None
        # A graph freezes a kernel's arguments, and so a random key, unless it knows where to look.
        replayable = task.replayable and (not random or hasattr(task.fn, "follows_live_rng"))
        layer = "" if task.layer is None else task.layer  # an empty one may be InBackward
        settings = (task.priority, task.role, int(random), replayable, layer)
        op = Op(device, task.fn, task.name, task.origin, task.accesses, *settings)
        op.parts, op.keeps_values = task.parts or (), task.keeps_values
        self.on_op(op)
        with self._lock:
            if self.taking:
                self._hold(op, task)
            return self.taking

    def conflicts(self, accesses: Mapping[Resource, int]) -> bool:
        return any(
            id(used) in self._writes and (mode != READ or self._writes[id(used)])
            for used, mode in accesses.items()
        )

    def release(self, around: Callable[[Op], AbstractContextManager[object]] = nullcontext) -> None:
        """Submit the held tasks as they would have been without a recorder, and take no more."""
        with self.submitting():
            self.taking = False
            self._count_writes(-1)
            used: Any = self.leases
            queue = deque((op, [used[each] for each in op.accesses]) for op in self.ops)
            tasks, self.tasks = self.tasks, {}
            self._forget()  # so that each Blob's memory goes back after its last task
            while queue:
                op, owners = queue.popleft()
                with around(op):
                    if op in tasks:
                        op.device._submit(tasks.pop(op))
                    else:
                        op.submit(owners)

    @contextmanager
    def replaced(self) -> Iterator[None]:
        """The block does the work of the held tasks. Autograd has seen the versions they leave."""
        versions = [(used, used.version) for used in self.accesses]
        self._count_writes(-1)
        self.taking = False
        self._forget()
        try:
            yield
        finally:
            for used, version in versions:
                used.version = max(used.version, version)

    @contextmanager
    def submitting(self) -> Iterator[None]:
        """In this block no other thread releases the held tasks, or gets ahead of them."""
        thread = this_thread()
        with self._lock:
            outer = thread.recorder, thread.sink, self.submitter
            thread.recorder, self.submitter = None, thread
            # The tasks have been through the sinks that were attached inside the step.
            thread.sink = self.next if thread is self.thread else None
            try:
                yield
            finally:
                thread.recorder, thread.sink, self.submitter = outer

    def _release_if_aliased(self, accesses: Mapping[Resource, int]) -> None:
        """A recording orders its tasks by Blobs alone, so two that overlap must not change."""
        for used, mode in accesses.items():
            for alias in used.overlapping() if used.aliases else ():
                other = accesses.get(alias, self.accesses.get(alias))
                if other is not None and (mode != READ or other != READ) and self.taking:
                    self.assumptions.forbid("changes memory that was taken in twice")
                    self.release()

    def _hold(self, op: Op, task: Task) -> None:
        if len(self.ops) >= MAX_OPS:
            raise CaptureError(
                f"{locate(task.origin)} takes the step past {MAX_OPS:,} tasks. Capture a part of "
                "it, such as one turn of its loop."
            )
        for lease in task.owners or ():
            storage = lease.storage
            if storage in self.leases:
                continue
            self.leases[storage] = lease
            untouched = storage.block is None and not storage.version and storage.is_idle()
            if storage.serial > self.first_serial and untouched:
                self.made_here.add(storage)
                if task.accesses[storage] != OVERWRITE:
                    accesses: dict[Resource, int] = {storage: OVERWRITE}
                    zero = partial(_zero, storage)
                    self._append(Op(lease.device, zero, ZERO, task.origin, accesses))
        self._append(op)
        self.tasks[op] = task

    def _append(self, op: Op) -> None:
        self.ops.append(op)
        merge_into(self.accesses, op)
        op.count_writes(1)
        for resource in op.accesses:
            self._writes[id(resource)] = self.accesses[resource] != READ

    def _count_writes(self, sign: int) -> None:
        for op in self.ops:
            op.count_writes(sign)

    def _forget(self) -> None:
        self.ops, self.accesses = [], {}
        self.leases.clear()
        self.made_here.clear()


def _zero(storage: Storage, ctx: Any) -> None:
    if ctx.on_cuda:
        ctx._launch_stream.zero(storage.array())
    else:
        storage.array().fill(0)

"""Puts tasks on streams: the lane, the event waits and the memory."""

from __future__ import annotations

import threading
from functools import partial
from typing import Any

from ...scheduler import pending
from ...scheduler.accesses import Parts
from ...scheduler.bookkeeping import lock, unlock
from ...scheduler.constants import OVERWRITE, READ, Bytes
from ...scheduler.engine import (
    Queue,
    Task,
    causes_of,
    choose,
    complete,
    fail,
    launched,
    make_ready,
    perform,
    postpone,
    submit,
    tidy,
)
from ...scheduler.failures import Failure
from ...scheduler.ownership import FREE_THREADED, collect_garbage
from ...scheduler.race_hook import observers
from ...scheduler.threads import ThreadState, this_thread
from ..blas_threads import blas_threads
from ..checking import checksums
from ..context import DeviceLane
from ..memory import Block, Pool
from ..storage import Storage
from .claims import Claims
from .collector import Collector, event_of
from .driver import Driver

COPY_ROLES = ("upload", "download")
# How often the dispatcher looks for completions: when somebody waits, and when nobody does.
EAGER_POLL_SECONDS = 20e-6
LAZY_POLL_SECONDS = 0.01
COLLECTION_PERIOD = 16  # tasks
LARGE_BYTES = 8 << 20
# Without a GIL, only a collection frees what waits for its owner (see ownership.pyx). One may give
# blocks back to the pool, and the next the memory that the pool has then let go.
LAST_TRIES = 2 if FREE_THREADED else 1


class Launcher(Collector):
    """One thread launches at a time, and any may collect.

    Where the two meet, the lock of `bookkeeping` also guards the claims and `parked`.
    """

    def __init__(self, queue: Queue, driver: Driver, pool: Pool, streams: Any) -> None:
        names = [*[f"compute {index}" for index in range(streams)], *COPY_ROLES]
        lanes = [DeviceLane(name, driver.xp, pool, driver.new_stream()) for name in names]
        Collector.__init__(self, queue, driver, lanes)
        self.pool = pool
        self.claims = Claims(pool, driver)
        self.compute: list[Any] = self.lanes[:streams]
        self.by_role = dict(zip(COPY_ROLES, self.lanes[streams:], strict=True))
        self.lock = threading.Lock()  # held while a task is launched
        self.parked: bool = False  # the dispatcher sleeps with no timeout
        self.event_waits: int = 0
        # If the driver calls a function only after its launch: tells one that may finish late.
        self.foresee: Any = None

    def submit(self, task: Task) -> int:
        """Launch it on this thread, if it is ready and no others are ahead of it."""
        is_ready: bool
        lock()
        try:
            is_ready = submit(task)
            if not is_ready or self.queue.has_ready() or not self.lock.acquire(False):
                self.claims.add(task)
                return make_ready(task) if is_ready else 0
        finally:
            unlock()
        return self.launch_and_unlock(task)

    def launch_and_unlock(self, task: Task) -> int:
        thread: ThreadState = this_thread()
        thread.shield()
        try:
            self._launch(task)
            if self.queue.poll is not None and self.queue.submitted % COLLECTION_PERIOD == 0:
                self.collect()  # while the finished tasks are young, and still in the cache
        finally:
            self.lock.release()
            if self.parked:
                self.parked = False
                self.queue.poke()
            thread.unshield()
        return 0

    def dispatch(self) -> None:
        """The device's one thread: launches what became ready later, and collects completions."""
        queue: Queue = self.queue
        is_quiet: bool
        submitted = queue.submitted
        while not queue.is_over():
            if queue.has_ready():
                with self.lock:
                    self._launch(queue.pop())  # type: ignore[arg-type]
                continue
            self.collect()
            if queue.demand:
                self.driver.nudge()
            # A card that keeps up with the host is often idle. Parking then would have each launch
            # wake this thread, and trade the GIL with it.
            lock()
            is_quiet = self.parked = not self._in_flight() and queue.submitted == submitted
            unlock()
            submitted = queue.submitted
            hurry = queue.demand and self.driver.free_running
            queue.park(-1 if is_quiet else EAGER_POLL_SECONDS if hurry else LAZY_POLL_SECONDS)
            self.parked = False
        self.pool.close()
        for lane in self.lanes:
            lane.workspace = None
        self.driver.close()

    def allocate(self, nbytes: Bytes, lane: DeviceLane | None) -> Block:
        block: Block | None = self.pool.reuse(nbytes, lane)
        if block is not None:
            return block
        self.collect()
        block = self.pool.reuse(nbytes, lane)
        if block is not None:
            return block
        if nbytes >= LARGE_BYTES and this_thread().recorder is not None:
            # The first call of a captured step: no second one will come for what is cached.
            self.pool.release_idle()
        try:
            return self.pool.grow(nbytes)
        except MemoryError:
            for each in self.lanes:
                each.workspace = None
            self.driver.make_room()
            self.collect()
            tidy()
            checksums.forget_dropped(None)
            self.pool.release_idle()
        return self.pool.grow(nbytes)

    def release_cached(self) -> None:
        """Give idle memory back to the card: cached blocks, and the lanes' workspaces."""
        with self.lock:
            for lane in self.lanes:
                lane.workspace = None
        self.pool.release_idle()
        self.driver.free_cached()

    def _launch(self, task: Task) -> int:
        if self.queue.fatal is None:
            try:
                return self._enqueue(task)
            except BaseException as error:
                self._give_up(task, error)
        fail(task, self.queue.fatal)
        if not task.started:
            perform(task, None)
        lock()
        try:
            self.claims.settle(task)
        finally:
            unlock()
        launched(task)
        return complete(task, None)

    def _enqueue(self, task: Task) -> int:
        claimant: Task | None
        if task.started:  # its conditions are met
            return self._mark_end(task, task.lane, True)
        for observer in observers:
            observer.launching(self, task)
        claimant = self.claims.yielded_to(task)
        if claimant is not None and not self._is_too_large(task):
            return self._postpone(task, claimant, [])  # which only this thread could launch now
        causes: list[Task] = causes_of(task)
        chosen: Any = self.by_role[task.role] if task.role else choose(self.compute, causes)
        lane: DeviceLane = chosen
        # Newest first: waiting for it often implies the older ones.
        for earlier in reversed(causes):
            self._follow(lane, earlier)
        body: _Body = _Body.__new__(_Body)
        body.task, body.lane, body.driver = task, lane, self.driver
        body.occupants = []
        holder: Task | None = self._bind_memory(task, lane, body.occupants)
        if holder is not None:
            return self._postpone(task, holder, body.occupants)
        # A task that is skipped gets its waits and event too: later tasks are ordered through it.
        timed = task.note is not None and lane.gpu is not None
        start = lane.gpu.clock.mark(lane.gpu.native) if timed else None
        body.is_inline = self.foresee is None
        body.is_foreseen = not body.is_inline and self.foresee(task.fn)
        if body.is_foreseen:
            self.queue.add_demand(1)  # its followers wait for the call
        task.lane, task.clock = lane, lane.clock  # its function may ask what it follows
        self.driver.run(lane.stream, body)
        if task.note is not None and timed:
            task.note.marks = start, lane.gpu.clock.mark(lane.gpu.native)
        task.event = lane.spare_events.pop() if lane.spare_events else self.driver.new_event()
        return self._mark_end(task, lane, not (body.is_foreseen or body.is_late))

    def _mark_end(self, task: Task, lane: DeviceLane, is_launched: bool) -> int:
        self.driver.record(task.event, lane.stream)
        owners = task._owners  # which may have finalizers
        lock()
        try:
            lane.append(task)
            self.claims.settle(task)
            if is_launched:
                launched(task)
            else:  # it comes here again; until then only users of Blobs that it zeroed follow it
                lane.in_flight.pop()
        finally:
            unlock()
        del owners
        return 0

    def _follow(self, lane: DeviceLane, task: Task) -> int:
        if not lane.is_after(task) and (event := event_of(task)) is not None:
            self.driver.wait(lane.stream, event)
            lane.learn(task)
            self.event_waits += 1
        return 0

    def _bind_memory(self, task: Task, lane: DeviceLane, occupants: list[Any]) -> Task | None:
        """Give memory to the Blobs that have none. Returns a task to wait for first, if need be.

        `occupants` gets what the stream must do to the new blocks before `task` runs.
        """
        storage: Storage
        for storage, mode in task.accesses.items():  # type: ignore[assignment]
            if storage.pool is not self.pool:
                continue
            if storage.zeroing_task is not None:
                self._follow(lane, storage.zeroing_task)
                if storage.zeroing_task.completed:
                    storage.zeroing_task = None
            elif storage.block is None:
                holder = self._allocate_for(task, storage, lane)
                if storage.block is None:
                    return holder
                occupants.append((storage.block, storage.nbytes, mode != OVERWRITE))
                if mode == READ or type(mode) is Parts:
                    storage.zeroing_task = task
        return None

    def _allocate_for(self, task: Task, storage: Storage, lane: DeviceLane) -> Task | None:
        """If `storage` gets no block, `task` has failed, or the task returned may free some."""
        in_vain = 0  # tries with nothing left to wait for; the last holder may have ended since one
        while True:
            try:
                storage.block = self.allocate(storage.nbytes, lane)
                return None
            except MemoryError as error:
                if in_vain == LAST_TRIES:
                    what = f"failed: there is no memory for {storage.label()}"
                    # A task and the fetches that serve it fail for one cause.
                    earlier = storage.failure if storage.is_replica else None
                    fail(task, earlier or Failure(task, what, error.with_traceback(None)))
                    return None
            holder: Task | None = None if self._is_too_large(task) else self._last_holder(task)
            if holder is not None and not holder.completed:
                return holder
            in_vain += holder is None
            if holder is None and FREE_THREADED:
                collect_garbage()

    def _is_too_large(self, task: Task) -> bool:
        """Whether it could not fit on an empty device, and so has nothing to wait for."""
        storage: Storage
        needed = 0
        for storage in task.accesses:  # type: ignore[assignment]
            if storage.pool is self.pool:
                needed += storage.nbytes
        return bool(0 < self.driver.total_memory < needed or self.pool.limit < needed)

    def _postpone(self, task: Task, earlier: Task, occupants: list[Any]) -> int:
        """Take back what `task` has got so far, and launch it after `earlier` completes."""
        storage: Storage
        lock()
        try:
            for storage in task.accesses:  # type: ignore[assignment]
                for block, _, _ in occupants:
                    if storage.block is block:  # not prepared yet, and idle since `make_room`
                        storage.block = storage.zeroing_task = None
                        self.pool.give_back(block, None)  # type: ignore[arg-type]
            self.claims.add(task)
        finally:
            unlock()
        postpone(task, earlier)
        return 0

    def _last_holder(self, task: Task) -> Task | None:
        """The newest earlier task, of any device, that keeps memory of this one in use."""
        queue: Queue
        holder: Task
        found: Task | None = None
        for queue in [each for each in list(pending.queues) if not each.inherited]:
            for holder in reversed(queue.pending_tasks()):
                if holder.id < task.id and self._holds_memory(holder):
                    if found is None or holder.id > found.id:
                        found = holder
                    break
        return found

    def _holds_memory(self, task: Task) -> bool:
        storage: Storage
        for storage in task.resources():  # type: ignore[assignment]
            if storage.pool is self.pool and storage.block is not None:
                return True
        return False


class _Body:
    """What a driver runs for one task, in its stream's order."""

    task: Task
    lane: DeviceLane
    driver: Driver
    occupants: list[Any]
    is_inline: bool  # it runs inside the launch
    # With either of these, the launch ends only once the task is made ready again.
    is_foreseen: bool
    is_late: bool

    def __call__(self) -> None:
        storage: Storage
        for block, nbytes, zeroed in self.occupants:
            self.driver.prepare(block, nbytes, zeroed)
        for storage, mode in self.task.accesses.items():  # type: ignore[assignment]
            if mode != READ and storage.pool is self.lane.space and storage.block is not None:
                # A read on the host does not wait for a task that writes no element, nor its zeros.
                storage.written = storage.written or type(mode) is not Parts or mode.writes_any()
        context = self.lane.context_for(self.task)
        if self.lane.gpu is None:
            blas_threads.activity.during(perform, self.task, context)
        else:
            perform(self.task, context)
        if self.is_foreseen or self.task.conditions is not None:
            self._await_conditions()

    def _await_conditions(self) -> None:
        task: Task = self.task
        if self.is_foreseen:
            task.queue.add_demand(-1)
        if task.conditions is None:
            make_ready(task)
        elif self.is_inline or self.is_foreseen:
            self.is_late = True
            task.conditions.watch(partial(make_ready, task))
        else:
            task.conditions.wait()

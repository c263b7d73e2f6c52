"""What every device offers. Subclasses supply the lanes and the memory."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Coroutine, Iterable, Sequence
from types import FunctionType, TracebackType
from typing import TYPE_CHECKING, Any, Self

import cython
import numpy as np

from ..scheduler import engine, lifecycle, waiting
from ..scheduler.binding.quick import bind
from ..scheduler.constants import OVERWRITE, READ, WRITE, Count
from ..scheduler.engine import Queue, Task, bare_task, new_task
from ..scheduler.functions import plain_function_name
from ..scheduler.pending import PendingTask, pending_on
from ..scheduler.threads import ThreadState, refuse_inside_task, this_thread
from . import seeds, serial, transfers
from .adding import add_parts
from .arguments import (
    Flag,
    Name,
    Shape,
    as_count,
    as_dtype,
    as_flag,
    as_name,
    as_shape,
    is_switched_on,
)
from .assumptions import forbid_replay
from .blob import Blob, new_blob
from .c_functions import is_c_function
from .checking import checksums
from .checking.call import verify_host_read
from .declaring import declare_all, follow_all, listed, name_of
from .deferring import deferred, without_waiting
from .managed import placing
from .memory import Pool
from .passing import with_arguments
from .sinks import Sink, device_chain, place
from .storage import Region, Storage, new_storage
from .streams.launcher import Launcher
from .write_watchers import announce_writes

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

MAX_PENDING = 4096
MAX_PENDING_BYTES = 512 << 20

Submitted = Task  # Cython would give a coroutine annotated with Task that C type


class Device:
    """Runs tasks. It is the base class of `CPU`, `CUDA` and `Simulated`.

    Their constructors share four keywords. `seed` gives the device random numbers of its own.
    `exec` waits for room while the device has `max_pending` unfinished tasks, or while their Blobs
    take `max_pending_bytes`. `check=True` checks what each task declares. A `with` block closes the
    device at its end.
    """

    _may_be_serial = True  # not for a device whose purpose is to choose the order
    _may_be_checked = True  # not for one that runs only the library's own tasks

    def __init__(
        self, name: str, seed: Any, max_pending: Any, max_bytes: Any, check: Any, domain: Any = None
    ) -> None:
        self.name: str = name
        check = is_switched_on("BLOBFLOW_CHECK") or check
        self.check: bool = bool(check) and self._may_be_checked
        self._serial: bool = is_switched_on("BLOBFLOW_SERIAL") and self._may_be_serial
        self._queue: Queue = Queue(
            name,
            as_count("max_pending", max_pending),
            as_count("max_pending_bytes", max_bytes, maximum=2**60),
            domain,
        )
        self._sink: Sink = device_chain(self._serial, self.check, None)
        self._has_plain_workers: bool = domain is None and not (self._serial or self.check)
        self._launcher: Launcher | None = None
        self._space: Any = None
        self._residents: Any = None  # on streams, once a managed Blob has come here
        self._pool: Pool | None = None
        self._lanes: list[Any] = []
        self._seed: int = 0
        self._seed_mask: int = 0  # tells apart the ranks of a job, which all give the same seed
        self._random_tasks: int = 0
        seeds.seed_device(self, seed)
        # A device dropped without `close` finishes its work and then ends its threads.
        weakref.finalize(self, self._queue.retire).atexit = False

    def exec(
        self,
        fn: Callable[..., Any],
        reads: Iterable[Any] = (),
        writes: Iterable[Any] = (),
        *,
        overwrites: Iterable[Any] = (),
        adds: Iterable[Any] = (),
        args: Sequence[Any] = (),
        after: Iterable[Task] = (),
        name: Name = None,
        priority: Count = 0,
        rng: bool = False,
        replayable: bool = False,
    ) -> Task:
        """Submit `fn(ctx, *args)`, ordered by the Blobs, slices or Tensors that it declares.

        - `reads`: the task may only read these.
        - `writes`: it may read these too, and what it leaves alone stays.
        - `overwrites`: it promises to replace all of each. The old content is not needed, and its
          failure mark is cleared.
        - `adds`: it gets zeros of its own, which are added to each in the order of submission.
        - `args`: a declared Blob, slice or Tensor arrives as its array, and an undeclared one
          raises `ValueError`. Anything else arrives as it is, a list of Blobs too.
        - `after`: Tasks that it follows, on any device. It runs even if they fail.
        - `name`: for messages and traces. The default is the function's.
        - `priority`: among ready tasks, a higher one goes first. It passes to the tasks that this
          one waits for, and never changes a result.
        - `rng`: gives the task `ctx.rng`.
        - `replayable`: lets `bf.capture` freeze the GPU work of `fn` in a CUDA graph.

        On the host, `fn` may be a C function from ctypes or Numba's `cfunc`. It is called as
        `fn(*args)`, with an address for each array, and a worker runs it without Python.
        """
        # Called through the class, a compiled method skips the search for an override.
        task: Task = Device._prepare(self, fn, reads, writes, overwrites, name, priority, rng)
        task.replayable = replayable
        additions = Device._bind(self, task, adds, args, after)
        if additions is None:
            return Device._submit(self, task)
        return self._submit_with(task, additions)  # type: ignore[no-any-return]

    def exec_async(
        self,
        fn: Callable[..., Any],
        reads: Iterable[Any] = (),
        writes: Iterable[Any] = (),
        *,
        overwrites: Iterable[Any] = (),
        adds: Iterable[Any] = (),
        args: Sequence[Any] = (),
        after: Iterable[Task] = (),
        name: Name = None,
        priority: Count = 0,
        rng: bool = False,
        replayable: bool = False,
    ) -> Coroutine[Any, Any, Submitted]:
        """Like `exec`, but waits for room without blocking the event loop."""
        # Not in the coroutine, which `gather` starts only after the loop that made it has ended.
        task: Task = self._prepare(fn, reads, writes, overwrites, name, priority, rng)
        task.replayable = replayable
        additions = self._bind(task, adds, args, after)
        return self._submit_async(task, additions or [])

    async def _submit_async(self, task: Submitted, additions: Any = ()) -> Submitted:
        task.has_room = True  # by the time that it is submitted
        for each in (task, *additions):
            used: Any = each.accesses
            announce_writes([storage for storage in used if used[storage] != READ])
        if self._serial:
            return await serial.in_turn(functools.partial(self._submit_with, task, additions))  # type: ignore[no-any-return]
        if not self._queue.has_room():
            await waiting.until_room(self._queue)
        return self._submit_with(task, additions)  # type: ignore[no-any-return]

    def blob(
        self,
        shape: int | Iterable[int],
        dtype: DTypeLike = "float32",
        name: Name = None,
        *,
        managed: Flag = False,
    ) -> Blob:
        """A Blob that reads as zeros. It gets its memory when it is first used.

        A `managed` one is moved to the device of each task that declares it.
        """
        self._queue.check_usable()
        if as_flag("managed", managed):
            return placing.new_managed(self, as_shape(shape), as_dtype(dtype), as_name(name), None)
        return self._new_blob(as_shape(shape), as_dtype(dtype), as_name(name))

    def upload(self, array: ArrayLike, name: Name = None, *, managed: Flag = False) -> Blob:
        """A Blob with a snapshot of `array`. A `managed` one moves to the tasks that declare it."""
        if as_flag("managed", managed):
            return placing.upload_managed(self, array, as_name(name))
        return transfers.upload(self, array, as_name(name))

    def upload_async(
        self, array: ArrayLike, name: Name = None, *, managed: Flag = False
    ) -> Coroutine[Any, Any, Blob]:
        """Like `upload`, but waits for room without blocking the event loop."""
        return deferred(functools.partial(self.upload, array, name, managed=managed))

    def _defer(self, call: Any) -> Any:
        """For Blobs, whose module the sinks import."""
        return deferred(call)

    def _without_waiting(self, call: Any) -> Any:
        return without_waiting(call)

    def seed(self, seed: Count | None) -> None:
        """Restart the random numbers of later tasks, from a seed that `bf.manual_seed` leaves.

        With None the device follows `bf.manual_seed` again.
        """
        seeds.refuse_in_captured_step(f"seeds {self.name}")
        seeds.seed_device(self, seed)

    def sync(self, timeout: float | None = None) -> None:
        """Wait for the tasks submitted so far, and raise for failures that nobody has seen."""
        self._begin_sync()
        waiting.drain(self._queue, engine.last_id(), timeout)
        self._raise_unseen()
        self._queue.check_usable()

    async def sync_async(self) -> None:
        """Like `sync`, without blocking the event loop."""
        self._begin_sync()
        await waiting.until_drained(self._queue, engine.last_id())
        self._raise_unseen()
        self._queue.check_usable()

    def stats(self) -> dict[str, Any]:
        """A dict of counts: the tasks `submitted`, `pending`, `completed`, `failed`, `skipped` and
        `cancelled`; `pending_bytes`; and `lanes`, the tasks that each lane took.

        CUDA and the simulated device add `event_waits`, `evictions` and, in bytes, `memory_in_use`,
        `memory_reserved`, `peak_memory_in_use`, `peak_memory_reserved`, `workspace_reserved`,
        `staging_reserved`, `fetched_bytes` and `written_back_bytes`.
        """
        forbid_replay("reads a device's counters")
        queue: Queue = self._queue
        return {
            "submitted": queue.submitted,
            "pending": queue.pending,
            "completed": queue.submitted - queue.pending,
            "failed": queue.failed,
            "skipped": queue.skipped,
            "cancelled": queue.cancelled,
            "pending_bytes": queue.pending_bytes,
            "lanes": {lane.name: lane.launches for lane in self._lanes},
        }

    def pending(self) -> list[PendingTask]:
        """The tasks that have not completed, oldest first, each with what it waits for."""
        forbid_replay("lists a device's pending tasks")
        return pending_on(self._queue)

    @property
    def index(self) -> int | None:
        """The number of its card."""
        number = self.name.partition(":")[2]
        return int(number) if number else None

    @property
    def type(self) -> str:
        """The name without the index: "cpu", "cuda" or "sim"."""
        return self.name.partition(":")[0]

    @property
    def closed(self) -> bool:
        return self._queue.closed or self._queue.inherited

    def close(self) -> None:
        """Finish the pending tasks, free the device, and raise for failures nobody has seen."""
        if not self._queue.inherited:
            waiting.check_may_wait(self._queue)
            placing.vacate(self)
            lifecycle.shut_down(self._queue)
            self._raise_unseen()

    def __enter__(self) -> Self:
        self._queue.check_usable()
        return self

    def __exit__(
        self, kind: Any, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None or self._queue.inherited:
            self.close()
        elif isinstance(error, KeyboardInterrupt):
            lifecycle.abandon([self._queue])
        elif not isinstance(error, Exception) or lifecycle.finish_unless_stuck([self._queue]):
            self.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}{' (closed)' if self.closed else ''}>"

    def __str__(self) -> str:
        return self.name

    def _new_blob(self, shape: Shape, dtype: Any, name: Any = None) -> Blob:
        return new_blob(self, new_storage(shape, dtype, name, self._queue, self._space, self._pool))

    def _place_on_host(self, task: Task, submit: Any) -> None:
        """For a host read of a managed Blob."""
        place(None, task, submit)

    def _stage(self, shape: Any, dtype: Any) -> Blob:
        """A host Blob that already has its memory, suited for copies to and from this device."""
        raise NotImplementedError

    def _read(self, storage: Storage, part: Region | None) -> Any:
        """A host copy of a Blob of this device, or of a part, whose writers have completed."""
        if self.check:
            verify_host_read(storage, None if part is None else part.box())
        if part is None:
            return self._copy_to_host(storage)
        assert storage.block is not None
        return storage.block.array(part.geometry, False).copy()

    def _copy_to_host(self, storage: Storage) -> Any:
        return np.array(storage.array())

    def _prepare(
        self, fn: Any, reads: Any, writes: Any, overwrites: Any, name: Any, priority: Any, rng: bool
    ) -> Task:
        if not callable(fn):
            raise TypeError(f"fn must be callable, not {fn!r}")
        own_name: Any = plain_function_name(fn)
        if own_name is None and type(fn) is FunctionType:
            raise TypeError(
                f"{fn.__name__} is a coroutine or generator; a task is a plain function"
            )
        if name is None:
            name = name_of(fn) if own_name is None else own_name
        elif type(name) is not str:
            name = as_name(name)
        if type(priority) is not int or (priority != 0 and not -(2**31) <= priority < 2**31):
            priority = as_count("priority", priority, -(2**31), 2**31 - 1)
        task: Task = new_task(fn, self._queue, name, priority)
        if not _is_empty(reads):
            declare_all(task, "reads", reads, READ)
        if not _is_empty(writes):
            declare_all(task, "writes", writes, WRITE)
        if not _is_empty(overwrites):
            declare_all(task, "overwrites", overwrites, OVERWRITE)
        if rng:
            task.rng_key = 1  # how many keys it takes; they are dealt out when it is submitted
        return task

    def _bind(self, task: Task, adds: Any, args: Any, after: Any) -> list[Task] | None:
        """The rest of what `exec` takes. Returns the tasks that add its parts, if it has any."""
        if not _is_empty(after):
            follow_all(task, after)
        is_c: bool = type(task.fn) is not FunctionType and is_c_function(task.fn)
        if _is_empty(adds) and _is_empty(args) and not is_c:
            task.fn = bind(task.fn, this_thread().recorder is not None)
            return None
        private: tuple[Any, ...] = ()
        additions = None
        if not _is_empty(adds):
            private, additions = add_parts(self, task, listed("adds", adds, "Blobs"))
        task.fn = with_arguments(task, args, private, self._space, is_c)
        return additions

    def _submit_with(self, task: Task, additions: Any) -> Any:
        """Once `task` is submitted, not even Ctrl-C may keep its parts from being added."""
        addition: Task
        thread: ThreadState = this_thread()
        is_submitted: bool = False
        try:
            self._submit(task)
            is_submitted = True
        finally:
            if additions and (is_submitted or task.id):
                thread.shield()
                try:
                    for addition in additions:
                        addition.has_room = True
                        self._submit(addition)
                finally:
                    thread.unshield()
        return task

    def _submit(self, task: Task) -> Task:
        """`sinks.py` has the rest of its way."""
        thread: ThreadState = this_thread()
        if thread.task is not None:
            refuse_inside_task("submit a task")
        if task.layer is None:
            task.layer = thread.layer
        sink: Sink = self._sink if thread.sink is None else thread.sink
        sink.take(self, task)
        return task

    def _submit_recorded(self, op: Any, fn: Any, accesses: Any, owners: Any) -> Task:
        return self._submit(self._recorded_task(op, fn, accesses, owners))

    def _recorded_task(self, op: Any, fn: Any, accesses: Any, owners: Any) -> Task:
        task: Task = bare_task(fn, self._queue, op.name, op.priority)
        task.origin, task.role, task.rng_key = op.origin, op.role, op.random_tasks or None
        task._accesses, task._owners, task.layer, task.recorded = accesses, owners, op.layer, True
        task.parts, task.graph = op.parts, op.fn if op.is_graph else None
        return task

    def _check_may_submit(self) -> None:
        if this_thread().task is not None:
            refuse_inside_task("submit a task")
        self._queue.check_usable()

    def _begin_sync(self) -> None:
        waiting.check_may_wait(self._queue)
        self._queue.check_usable()

    def _raise_unseen(self) -> None:
        if self.check:
            checksums.verify_device(self._queue)
        error = self._queue.log.take_error()
        if error is not None:
            raise error


@cython.cfunc  # type: ignore[untyped-decorator]
@cython.inline  # type: ignore[untyped-decorator]
def _is_empty(targets: Any) -> cython.bint:
    """It saves a call, and asks no other iterable for its truth."""
    if type(targets) is tuple:
        return not cython.cast(tuple, targets)
    return type(targets) is list and not cython.cast(list, targets)

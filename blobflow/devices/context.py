"""The context: a running task's only way to memory, random numbers and libraries."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import cython
import numpy as np

from ..scheduler.accesses import Parts, allows
from ..scheduler.boxes import Box, whole_box
from ..scheduler.conditions import Conditions
from ..scheduler.constants import OVERWRITE, READ
from ..scheduler.engine import Lane, Task, new_task
from ..scheduler.errors import AccessError, UsageError
from ..scheduler.threads import this_thread
from .bfloat import known_to_numpy
from .blob import Blob
from .storage import MANAGED, Region, Storage, new_region

MOST_SPARE_ARRAYS = 256
LISTED_BOXES = 4


class Workspace:
    """A lane's scratch memory, which only grows. To drop this object is to free all of it."""

    def __init__(self) -> None:
        self.memory: Any = None
        self.nbytes: int = -1
        self.user: int = 0  # the id of the last task
        self.address: Any = None  # of `memory`, on a GPU
        self.spare: Any = None  # apart from `memory`, so that a task can use both
        self.spare_arrays: dict[Any, Any] = {}  # over `spare`, by shape and dtype


class DeviceLane(Lane):
    """A lane with everything that its tasks share, one at a time."""

    def __init__(self, name: str, xp: Any, space: Any, stream: Any = None) -> None:
        Lane.__init__(self, name)
        self.xp: Any = xp
        self.space: Any = space
        self.stream: Any = stream  # the driver's
        self.gpu: Any = None if xp is np else stream
        self.workspace: Workspace | None = None
        self.spare_events: list[Any] = []

    def context_for(self, task: Task) -> object:
        context: Context = Context.__new__(Context)
        context.task, context.lane = task, self
        return context


@cython.freelist(8)
@cython.cclass
class Context:
    """The argument of a task's function. It and its arrays are valid until the task finishes.

    `xp` is NumPy or CuPy, and `on_cuda` says which. `deterministic` says whether the device
    promises the same bits. With `rng=True`, `rng` is the task's own `xp.random.Generator`, and
    `rng_key` holds the seed and the count of earlier random tasks. On CUDA, `stream` is the CuPy
    stream, which is current while the function runs; `cublas` and `cudnn` are its handles, and
    `ordinal` is the card's index.
    """

    task: Task
    lane: DeviceLane
    generator: Any
    _private: tuple[Any, ...] | None  # see `stand_in`
    _renames: dict[Storage, Storage] | None  # in a replay: the memory that stands for a Blob

    def read(self, target: Any) -> Any:
        """The array of a declared Blob or Tensor. NumPy arrays are read-only."""
        return self._array(target, False)

    def write(self, target: Any) -> Any:
        """The array of a Blob or Tensor declared in `writes` or `overwrites`."""
        return self._array(target, True)

    def finish_when(self, condition: Any) -> None:
        """Keep the task's hazards and arrays after its function returns, but not its lane.

        `condition` is a Future, or a quick function that is polled until it returns True. Its
        exception fails the task. After several calls, the task waits for all.
        """
        task: Task = self.task
        if task.fn is None or not task.running:
            raise AccessError(f"finish_when was called after task {task.name!r} returned")
        if not task.started:
            raise UsageError("it calls finish_when, which a graph cannot wait for")
        conditions = task.conditions or Conditions(task)
        conditions.add(condition)
        if task.conditions is None:
            task.conditions = conditions
            self._leave_lane()

    def _leave_lane(self) -> None:
        """Other tasks get the lane meanwhile, so this one takes along the workspace that it has."""
        shared: DeviceLane = self.lane
        self.lane = DeviceLane(shared.name, shared.xp, shared.space, shared.stream)
        if shared.workspace is not None and shared.workspace.user == self.task.id:
            self.lane.workspace, shared.workspace = shared.workspace, None
        self.task.conditions.keeps = self.lane
        if shared.gpu is not None:
            self.task.conditions.around = shared.gpu.current

    @property
    def xp(self) -> Any:
        """NumPy or CuPy."""
        return self.lane.xp

    @property
    def on_cuda(self) -> bool:
        return self.lane.gpu is not None

    @property
    def rng(self) -> Any:
        """This task's own `xp.random.Generator`, fixed by the seed and the order of submission."""
        if self.generator is None:
            seed, count = self.rng_key
            if self.lane.gpu is None:
                key = np.array([seed, count], np.uint64)
                self.generator = np.random.Generator(np.random.Philox(key=key))
            else:
                self.generator = self.lane.gpu.generator(seed, count)
        return self.generator

    @property
    def rng_key(self) -> Any:
        """The device's seed and the count of earlier random tasks: a key for your own generator."""
        self._check_running()
        if self.task.rng_key is None:
            raise AccessError(f"task {self.task.name!r} uses random numbers without rng=True")
        return self.task.rng_key

    def workspace(self, nbytes: Any) -> Any:
        """`nbytes` bytes of the lane's scratch memory. A second call gives the same bytes again."""
        return self._workspace(nbytes).memory[:nbytes]

    def workspace_address(self, nbytes: Any) -> Any:
        """On CUDA, where `workspace(nbytes)` starts, without the cost of making an array."""
        self._gpu("workspace_address")
        return self._workspace(nbytes).address

    def _spare(self, shape: Any, dtype: Any) -> Any:
        """Like `scratch` without the allocation: a second call gives the same bytes again."""
        space: Workspace = self._workspace(0)
        array = space.spare_arrays.get((shape, dtype))
        if array is None:
            nbytes = math.prod(shape) * dtype.itemsize
            if not nbytes:
                return self.scratch(shape, dtype)
            if len(space.spare_arrays) >= MOST_SPARE_ARRAYS:
                space.spare_arrays.clear()
            if space.spare is None or space.spare.size < nbytes:
                space.spare_arrays.clear()
                space.spare = None
                space.spare = self._allocate(nbytes, np.uint8)
            array = space.spare[:nbytes].view(dtype).reshape(shape)
            space.spare_arrays[shape, dtype] = array
        if self.task.race_hook is not None:
            self.task.race_hook.observer.lent(self.task, "spare memory", array)
        return array

    def scratch(self, shape: Any, dtype: Any) -> Any:
        """A new, uninitialised array for this task alone."""
        array = self._allocate(shape, known_to_numpy(dtype))
        if self.task.race_hook is not None:
            self.task.race_hook.observer.lent(self.task, "scratch memory", array)
        return array

    @property
    def stream(self) -> Any:
        """The CuPy stream, which is current while the function runs."""
        return self._gpu("stream").native

    @property
    def cublas(self) -> Any:
        """The stream's cuBLAS handle."""
        return self._gpu("cublas").cublas

    @property
    def cudnn(self) -> Any:
        """The stream's cuDNN handle."""
        return self._gpu("cudnn").cudnn

    @property
    def ordinal(self) -> Any:
        """The index of the card."""
        return self._gpu("ordinal").ordinal

    @property
    def _launch_stream(self) -> Any:
        """The driver's stream, for blobflow's own kernels."""
        return self.lane.gpu

    @property
    def _note(self) -> Any:
        return self.task.note

    @property
    def deterministic(self) -> Any:
        return self.lane.gpu is None or self.lane.gpu.deterministic

    def measure(self, work: Callable[[], object]) -> Any:
        """The GPU seconds that `work` takes while the other streams are quiet."""
        return self._gpu("measure").measure(work)

    def _array(self, target: Any, writable: bool) -> Any:
        region: Region | None = None
        blob: Blob
        storage: Storage
        if self._private is not None:
            target = stand_in(self._private, target)
        if isinstance(target, Blob):
            blob = target
            storage = blob.storage
            geometry, key = storage.geometry, None
        else:
            region = target if isinstance(target, Region) else _region_of(target)
            storage = region.storage
            geometry, key = region.geometry, region.key
        self._check_running()
        if self._renames is not None:
            storage = self._renames.get(storage, storage)
        mode = self.task.mode_of(storage)
        if mode is None:
            raise AccessError(f"task {self.task.name!r} did not declare {storage.label()}")
        if type(mode) is Parts:
            self._check_part(storage, region, mode, writable)
        elif writable and mode is READ:
            raise AccessError(
                f"task {self.task.name!r} writes {storage.label()}, which it declared as read"
            )
        if storage.space is not self.lane.space:
            if storage.space is MANAGED:
                if 0 in geometry[0]:
                    return self.lane.xp.empty(*geometry[:2])
                box = None if region is None else region.box()
                return self._array(self.task.placement.region(storage, box, geometry), writable)
            raise AccessError(
                f"task {self.task.name!r} on {self.task.queue.name} cannot address "
                f"{storage.label()}. Copy it with .to(device) first."
            )
        if storage.block is None:
            storage.ensure_host_block(mode is not OVERWRITE)
            assert storage.block is not None
            # To make an array over memory costs more than the memory, and than a small task.
            if writable and _is_all_of(storage.block.memory, storage.geometry, geometry):
                return storage.block.memory
        assert storage.block is not None
        return storage.block.array(geometry, writable, key)

    def _check_part(self, storage: Storage, region: Region | None, parts: Any, writes: bool) -> int:
        box: Box = whole_box(storage.geometry[0]) if region is None else region.box()
        if allows(parts, box, writes):
            return 0
        name, wanted = self.task.name, storage.label(box)
        if writes and allows(parts, box, False):
            raise AccessError(f"task {name!r} writes {wanted}, which it declared as read")
        declared = ", ".join(map(str, list(parts.boxes)[:LISTED_BOXES]))
        more = ", ..." if len(parts.boxes) > LISTED_BOXES else ""
        raise AccessError(f"task {name!r} did not declare {wanted}, but only {declared}{more}")

    def _lasting(self, value: Any) -> Any:
        """What the function returned, with copies of the arrays over Blobs that it reads."""
        storage: Storage
        if type(value) is tuple:
            items = tuple([self._lasting(item) for item in value])
            return value if all(map(operator.is_, items, value)) else items
        xp = self.lane.xp
        if isinstance(value, xp.ndarray) and (xp is not np or not value.flags.writeable):
            accesses: Any = self.task.accesses
            for storage, mode in accesses.items():
                is_here = storage.space is self.lane.space and storage.block is not None
                is_read = READ in mode.boxes.values() if type(mode) is Parts else mode == READ
                if is_read and is_here and xp.may_share_memory(value, storage.array()):
                    return value.copy()
        return value

    def _workspace(self, nbytes: Any) -> Workspace:
        self._check_running()
        if nbytes < 0:
            raise ValueError(f"a workspace cannot have {nbytes} bytes")
        lane: DeviceLane = self.lane
        space: Workspace | None = lane.workspace
        if space is None:
            space = lane.workspace = Workspace()
        space.user = self.task.id
        if space.nbytes < nbytes:
            space.memory, space.nbytes = None, -1  # first, or there may be no room for both
            space.memory = self._allocate(nbytes, np.uint8)
            space.address = None if lane.gpu is None else space.memory.data.ptr
            space.nbytes = nbytes
        if self.task.race_hook is not None and nbytes:
            self.task.race_hook.observer.lent(self.task, "a workspace", space.memory[:nbytes])
        return space

    def _allocate(self, shape: Any, dtype: Any) -> Any:
        array = self.lane.xp.empty(shape, dtype)
        if self.task.race_hook is not None:
            self.task.race_hook.observer.allocated(array)
        return array

    def _check_running(self) -> int:
        if not self.task.running:
            raise AccessError(f"the context of task {self.task.name!r} was used after it returned")
        return 0

    def _gpu(self, member: str) -> Any:
        if self.lane.gpu is None:
            raise AttributeError(f"ctx.{member} exists on CUDA, not on {self.task.queue.name}")
        return self.lane.gpu


def _is_all_of(array: Any, own: tuple[Any, ...], wanted: tuple[Any, ...]) -> Any:
    return wanted is own or (
        wanted[1] is own[1] and wanted[0] == own[0] and not wanted[2] and wanted[3] == array.strides
    )


def stand_in(private: tuple[Any, ...], target: Any) -> Any:
    """The task's own zeros, if it adds to `target`. `private` has such pairs of Regions."""
    added: Region
    part: Region
    if isinstance(target, Blob):
        storage, geometry = target.storage, target.storage.geometry
    else:
        region = target if isinstance(target, Region) else _region_of(target)
        storage, geometry = region.storage, region.geometry
    found = target
    for added, part in private:
        if added.storage is storage:
            if added.geometry == geometry:
                return part
            if added.geometry is storage.geometry:
                found = new_region(part.storage, geometry)
    return found


def _region_of(target: Any) -> Any:
    try:
        return target._region
    except AttributeError:
        raise TypeError(f"expected a Blob or a Tensor, not {type(target).__name__}") from None


def call_outside_queue(step: Any, rng_key: Any, lane: DeviceLane) -> None:
    """Run a recorded task's function on a lane whose stream is being captured."""
    thread = this_thread()
    task: Task = new_task(step.fn, step.device._queue, step.name, 0)
    task.accesses, task.rng_key, task.running = step.accesses, rng_key, True
    task.race_hook = None  # nothing runs yet
    thread.task = task
    try:
        task.fn(lane.context_for(task))
    finally:
        task.running = False
        thread.task = None

"""A recorded step as data: a list of Ops, which the compiler's passes rewrite."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..devices.arguments import DType, Shape
from ..devices.device import Device
from ..devices.storage import Storage, new_storage
from ..scheduler.accesses import Parts, add_access, boxes_of
from ..scheduler.constants import OVERWRITE, READ
from ..scheduler.engine import Resource
from ..scheduler.origins import Origin


@dataclass(eq=False)
class Op:
    """One recorded task. That of an op has a `Call`: a kernel, its regions and its settings."""

    device: Device
    fn: Callable[[Any], object]
    name: str
    origin: Origin
    accesses: dict[Resource, int]
    priority: int = 0
    role: str | None = None
    random_tasks: int = 0
    replayable: bool = True  # may be frozen in a CUDA graph
    layer: str = ""
    is_graph: bool = False
    reports: bool = False  # its kernels may find bad input; known after a dry run
    live: int | None = None  # if each replay brings the function: its place in the recorded order
    parts: tuple[tuple[str, Origin], ...] = ()  # of a fused one, the ops whose work it does
    nest_bytes: int | None = None  # what it moves, if the fuser can see into it
    obstacle: str | None = None  # what last kept the fuser from joining it to a later op
    keeps_values: bool = False  # see `Task.keeps_values`

    def count_writes(self, change: int) -> None:
        """While it is held back. Autograd goes by the versions, which only a submission raises."""
        for resource, mode in self.accesses.items():
            if mode != READ and not self.keeps_values:
                resource.version += change

    def submit(self, owners: list[Any]) -> None:
        self.device._submit_recorded(self, self.fn, self.accesses, owners)


def merged_accesses(ops: Sequence[Op]) -> dict[Resource, int]:
    """What a task must declare that does the work of all `ops`."""
    merged: dict[Resource, int] = {}
    for op in ops:
        merge_into(merged, op)
    return merged


def merge_into(merged: dict[Resource, int], op: Op) -> None:
    for resource, mode in op.accesses.items():
        old = merged.get(resource)
        for box, own in boxes_of(mode):
            # What was overwritten first needs nothing of the old content, whatever follows.
            if (old.boxes.get(box) if type(old) is Parts else old) != OVERWRITE:  # type: ignore[arg-type]
                add_access(merged, resource, box, own)


class Program:
    """Ops in an order that keeps their hazards, and who uses each Blob.

    An op keeps its *place* while others come and go. Only the `temporaries` are the Program's own:
    whatever it leaves in another Blob, somebody may read.
    """

    def __init__(self, ops: Sequence[Op], temporaries: Iterable[Resource]) -> None:
        self.temporaries: set[Resource] = set(temporaries)
        self.users: dict[Resource, list[int]] = defaultdict(list)  # places, in order
        self.writers: dict[Resource, list[int]] = defaultdict(list)
        self._fill(ops)

    def __contains__(self, at: int) -> bool:
        return self._ops[at] is not None

    def __getitem__(self, at: int) -> Op:
        op = self._ops[at]
        assert op is not None
        return op

    def __iter__(self) -> Iterator[Op]:
        return filter(None, self._ops)

    def items(self) -> Iterator[tuple[int, Op]]:
        """A pass may `put` while it goes through them."""
        return ((at, op) for at, op in enumerate(self._ops) if op is not None)

    def put(self, at: int, op: Op | None) -> None:
        if (old := self._ops[at]) is not None:
            for places in self._lists_of(old):
                del places[bisect.bisect_left(places, at)]
        self._ops[at] = op
        if op is not None:
            for places in self._lists_of(op):
                bisect.insort(places, at)

    def insert(self, before: int, op: Op) -> None:
        """It gets its place at `settle`. Until then only the questions about hazards see it."""
        self._inserted[before].append(op)
        for used, mode in op.accesses.items():
            self._inserted_uses[used].append((before, mode))

    def settle(self) -> None:
        """If ops have been inserted, all get new places."""
        if inserted := self._inserted:
            own = enumerate([*self._ops, None])
            self._fill([each for at, op in own for each in (*inserted.get(at, ()), op) if each])

    def new_temporary(
        self, like: Storage, shape: Shape | None = None, dtype: DType | None = None
    ) -> Storage:
        shape = like.geometry[0] if shape is None else shape
        dtype = like.geometry[1] if dtype is None else dtype
        storage = new_storage(shape, dtype, like.name, like.queue, like.space, like.pool)
        self.temporaries.add(storage)
        return storage

    def used_temporaries(self) -> set[Storage]:
        return {each for each in self.temporaries if self.users[each] and isinstance(each, Storage)}

    def is_private(self, storage: Storage) -> bool:
        """Whether one op writes it, one reads it, and nobody else sees it."""
        users = self.users[storage]
        return (
            storage in self.temporaries and len(users) == 2 and self.writers[storage] == users[:1]
        )

    def last_writer(self, resource: Resource, before: int) -> int | None:
        count = bisect.bisect_left(self.writers[resource], before)
        return self.writers[resource][count - 1] if count else None

    def is_written_between(self, resource: Resource, early: int, late: int) -> bool:
        is_written = _has_between(self.writers[resource], early, late)
        return is_written or self._meets_inserted(resource, READ, early, late)

    def is_used_between(self, resource: Resource, early: int, late: int) -> bool:
        is_used = _has_between(self.users[resource], early, late)
        return is_used or self._meets_inserted(resource, OVERWRITE, early, late)

    def meeting_place(self, places: Sequence[int]) -> int | None:
        """Where one op can do the work of these: at the last, or else at the first of two."""
        first, last = min(places), max(places)
        if all(self.can_move(at, last) for at in places):
            return last
        return first if len(places) == 2 and self.can_move(last, first) else None

    def can_move(self, at: int, to: int) -> bool:
        """Whether the op at `at` has no hazard with any between the two places."""
        for used, mode in self[at].accesses.items():
            if self._meets_inserted(used, mode, min(at, to), max(at, to)):
                return False
            places = (self.writers if mode == READ else self.users)[used]
            start = bisect.bisect_right(places, min(at, to))
            for index in range(start, bisect.bisect_left(places, max(at, to))):
                if _may_overlap(mode, self[places[index]].accesses[used]):
                    return False
        return True

    def _meets_inserted(self, resource: Resource, mode: int, early: int, late: int) -> bool:
        uses = self._inserted_uses.get(resource, ())
        return any(early < at <= late and not mode == other == READ for at, other in uses)

    def _fill(self, ops: Sequence[Op]) -> None:
        self._inserted: dict[int, list[Op]] = defaultdict(list)  # by the place that they go before
        self._inserted_uses: dict[Resource, list[tuple[int, int]]] = defaultdict(list)
        self.users.clear()
        self.writers.clear()
        self.places = range(len(ops))
        self._ops: list[Op | None] = [None] * len(ops)
        for at, op in enumerate(ops):
            self.put(at, op)

    def _lists_of(self, op: Op) -> Iterator[list[int]]:
        for used, mode in op.accesses.items():
            yield self.users[used]
            if mode != READ:
                yield self.writers[used]


def _has_between(places: list[int], early: int, late: int) -> bool:
    return bisect.bisect_right(places, early) < bisect.bisect_left(places, late)


def _may_overlap(mode: int, other: int) -> bool:
    pairs = ((one, two) for one, _ in boxes_of(mode) for two, _ in boxes_of(other))
    return any(one is None or two is None or one.overlaps(two) for one, two in pairs)

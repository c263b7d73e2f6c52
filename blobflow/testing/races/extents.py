"""The bytes that an action touches."""

from __future__ import annotations

from typing import Any

from ...devices.memory import Block
from ...devices.storage import Storage
from ...scheduler.accesses import Parts
from ...scheduler.constants import READ

# A start, a stop, whether it is written, and a label: scratch memory in words, or a Blob's name,
# geometry, device and part. The Blob itself would hold on to memory. The part is None, or the
# Blob's address, its ranges of indices, and whether they leave gaps between start and stop.
Extent = tuple[int, int, bool, Any]
Extents = list[Extent]
Accesses = dict[Any, int]

ANY_SPACE = object()


def part_of(storage: Storage, offset: Any, nbytes: Any, writes: Any) -> Extent:
    block: Block | None = storage.block
    assert block is not None
    start = block.address() + offset
    subject = storage.get_name(), storage.geometry, storage.queue.name, None
    return start, start + nbytes, writes, subject


def declared(accesses: Accesses, space: Any) -> Extents:
    """The memory of the declared Blobs that a task in `space` can reach. Copies reach ANY_SPACE."""
    storage: Storage
    found = []
    for storage, mode in accesses.items():
        if storage.block is None or storage.divided or not storage.nbytes:
            continue
        # A copy does not look at a source that nobody has written.
        if storage.space is space or (
            space is ANY_SPACE and not (mode == READ and storage.is_blank())
        ):
            if type(mode) is not Parts:
                found.append(part_of(storage, 0, storage.nbytes, mode != READ))
                continue
            for box, own in mode.boxes.items():
                if all([start < stop for start, stop in box.ranges]):  # noqa: C419
                    found.append(_box_of(storage, box.ranges, own != READ))
    return found


def has_gaps(extent: Extent) -> bool:
    label = extent[3]
    return type(label) is tuple and label[3] is not None and label[3][2]


def common_part(extent: Extent, other: Extent) -> Any:
    """The ranges that both have, which may be empty. None unless they are parts of one Blob."""
    label, other_label = extent[3], other[3]
    if type(label) is not tuple or type(other_label) is not tuple:
        return None
    part, other_part = label[3], other_label[3]
    if not part or not other_part or part[0] != other_part[0] or label[1] != other_label[1]:
        return None
    common = []
    for dim, (start, stop) in enumerate(part[1]):
        other_start, other_stop = other_part[1][dim]
        if stop <= other_start or other_stop <= start:
            return ()
        common.append((max(start, other_start), min(stop, other_stop)))
    return tuple(common)


def _box_of(storage: Storage, ranges: Any, writes: Any) -> Extent:
    """From its first byte to its last."""
    shape, dtype = storage.geometry[:2]
    first = last = 0
    count = 1
    for size, (start, stop) in zip(shape, ranges, strict=True):
        first, last, count = first * size + start, last * size + stop - 1, count * (stop - start)
    base, _, _, label = part_of(storage, 0, 0, writes)
    part = (base, ranges, count != last + 1 - first)
    return (
        base + first * dtype.itemsize,
        base + (last + 1) * dtype.itemsize,
        writes,
        (*label[:3], part),
    )

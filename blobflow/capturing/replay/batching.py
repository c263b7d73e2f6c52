"""Prepares a replay for workers, so that little of its linking is left for each call.

A Batch is submitted in pieces, and no other task comes between those of a piece. There the edges
are known, and only the first and the last uses of a Blob have to meet the rest of the graph.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from ...compiler.ordering import parents_of
from ...devices.context import Context
from ...ir.program import Op
from ...scheduler.accesses import Parts
from ...scheduler.constants import READ
from ...scheduler.engine import Batch, Resource

LONGEST_PIECE = 512  # while one is linked, no worker can take a task
PIECES_IN_A_FULL_QUEUE = 8

Accesses = dict[Resource, int]


def new_batch(
    ops: Sequence[Op],
    functions: Sequence[Callable[[Context], object]],
    shared: Sequence[Accesses],
    owners: list[object],
) -> Batch:
    """`shared` has the accesses of each op to what other tasks can reach."""
    parents, pieces = parents_of(ops), list(_pieces(ops))
    linked = itertools.chain(*(outermost(piece, parents, shared) for piece in pieces))
    models = [
        op.device._recorded_task(op, fn, op.accesses, owners)
        for op, fn in zip(ops, functions, strict=True)
    ]
    return Batch(models, [own[::-1] for own in parents], linked, [piece.stop for piece in pieces])


def _pieces(ops: Sequence[Op]) -> Iterator[range]:
    start = 0
    for device, run in itertools.groupby(op.device for op in ops):
        stop = start + len(list(run))
        size = max(1, min(LONGEST_PIECE, device._queue.max_pending // PIECES_IN_A_FULL_QUEUE))
        yield from (range(first, min(first + size, stop)) for first in range(start, stop, size))
        start = stop


def outermost(
    piece: range, parents: Sequence[list[int]], shared: Sequence[Accesses]
) -> Iterator[Accesses]:
    """Each op's accesses, without those that an earlier and a later op of the piece cover.

    An op covers an access if it uses all of the Blob, and writes it unless the access only reads.
    """
    bits = {at: 1 << at - piece.start for at in piece}
    earlier, later = dict.fromkeys(piece, 0), dict.fromkeys(piece, 0)
    edges = [(parent, at) for at in piece for parent in parents[at] if parent in piece]
    for parent, at in edges:
        earlier[at] |= earlier[parent] | bits[parent]
    for parent, at in reversed(edges):
        later[parent] |= later[at] | bits[at]

    users: defaultdict[Resource, int] = defaultdict(int)
    writers: defaultdict[Resource, int] = defaultdict(int)
    for at in piece:
        for used, mode in shared[at].items():
            if type(mode) is not Parts and not used.aliases:  # `parents` knows nothing of aliases
                users[used] |= bits[at]
                writers[used] |= 0 if mode == READ else bits[at]

    def is_covered(at: int, used: Resource, mode: int) -> bool:
        covering = (users if mode == READ else writers)[used]
        return bool(covering & earlier[at] and covering & later[at])

    for at in piece:
        yield {used: mode for used, mode in shared[at].items() if not is_covered(at, used, mode)}

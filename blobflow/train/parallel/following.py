"""Follows backward through the wrapped models, to start each bucket as soon as it is final."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from ...devices.assumptions import current_assumptions
from ...ops.capture import trees
from ...ops.core import autograd, raw
from ...ops.core.autograd import Follower, Leaves, Node
from ...ops.core.tensor import Tensor
from ...scheduler.errors import UsageError
from .buckets import Bucket
from .reducer import Reducer, Reduction

_END = 0  # after the rank of every node

_reducers: weakref.WeakSet[Reducer] = weakref.WeakSet()


class Shard:
    """One call of a model. It is the backward of its results, where a walk finds it."""

    def __init__(self, reducer: Reducer, samples: int) -> None:
        self.reducer, self.samples = reducer, samples

    def __call__(self, grad: Tensor, needs: list[bool]) -> tuple[Tensor]:
        return (grad,)

    def mark(self, result: Any) -> Any:
        return trees.mapped(result, self._marked)

    def _marked(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor) and leaf.requires_grad:
            return autograd.attach(raw.alias(leaf), "DataParallel", (leaf,), self)
        return leaf


def register(reducer: Reducer) -> None:
    for older in list(_reducers):
        if older.ids & reducer.ids:
            older.superseded = True
            _reducers.remove(older)
    _reducers.add(reducer)
    if _listen not in autograd.listeners:
        autograd.listeners.append(_listen)


def is_accumulating(reducer: Reducer) -> bool:
    """A step that is recorded in one state is not replayed in the other."""
    state, assumptions = reducer.accumulating, current_assumptions()
    if assumptions is not None and assumptions.is_new(reducer):
        is_as_found = partial(_is_in_state, weakref.ref(reducer), state)
        assumptions.require(is_as_found, "the state of DataParallel")
    return state


def _is_in_state(reference: Callable[[], Reducer | None], accumulating: bool) -> bool:
    reducer = reference()
    return reducer is not None and reducer.accumulating == accumulating and not reducer.superseded


def _listen(root: Tensor, nodes: set[Node], retain_graph: bool) -> Follower | None:
    if not _reducers:
        return None
    # By the id of each leaf, the rank of the last node that adds to its gradient.
    final_at = {} if nodes else {id(root): _END}
    shards: set[Shard] = set()
    for node in nodes:
        if type(node.backward) is Shard:
            shards.add(node.backward)
        for edge in node.inputs:
            if edge is not None and type(edge.source) is not Node:
                key = id(edge.source)
                final_at[key] = max(final_at.get(key, node.rank), node.rank)
    reductions = []
    # The order must not depend on the graph, which may differ from rank to rank.
    for reducer in sorted(_reducers, key=lambda reducer: -reducer.number):
        samples = [shard.samples for shard in shards if shard.reducer is reducer]
        if (not samples and reducer.ids.isdisjoint(final_at)) or is_accumulating(reducer):
            continue
        if not samples:
            raise UsageError(
                "backward reaches the parameters of a DataParallel, but no result of calling it, "
                "so the size of this rank's shard is unknown. Call the wrapper and not its "
                "module, or put this step (a Pipeline's too) in `with model.accumulate(samples):`."
            )
        reductions.append(Reduction(reducer, float(sum(samples))))
    return _Walk(reductions, final_at) if reductions else None


class _Walk:
    def __init__(self, reductions: list[Reduction], final_at: dict[int, int]) -> None:
        self.reductions = reductions
        first = min(final_at.values())
        self.due: dict[Bucket, int] = {
            bucket: max(final_at.get(id(x), first) for x in bucket.members)
            for reduction in reductions
            for bucket in reduction.waiting
        }

    def __call__(self, rank: int, leaves: Leaves) -> None:
        for reduction in self.reductions:
            if not reduction.advance(leaves, lambda bucket: self.due[bucket] <= rank):
                return
        if rank == _END:
            for reduction in self.reductions:
                reduction.finish(leaves)

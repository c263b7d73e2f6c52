"""Reverse-mode differentiation: the graph that ops leave behind, and the walk back through it.

The walk only submits tasks. Each gradient is computed as soon as its inputs are, whatever the
order of the walk.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from ...scheduler.errors import UsageError
from ...scheduler.origins import locate, user_origin
from ..dtypes import FLOATS
from . import assignment, gradients, raw
from .modes import tracking
from .tensor import Tensor

# Called with the result's gradient, which inputs need one, and what was saved.
Backward = Callable[..., Sequence["Tensor | None"]]

_sequence = itertools.count()


class Node:
    """One op in the graph. It refers to its inputs' nodes and not to their memory."""

    __slots__ = ("backward", "inputs", "name", "needs", "origin", "rank", "saved", "versions")

    def __init__(self, name: str, inputs: list[Any], backward: Backward, saved: Any) -> None:
        self.name = name
        self.inputs = inputs  # for each: None, or its node or leaf, its layout and its device
        self.needs = [edge is not None for edge in inputs]
        self.backward = backward
        self.saved: list[Any] | None = saved
        self.versions = [
            (item._blob.storage, item._blob.storage.version)
            for item in saved
            if isinstance(item, Tensor)
        ]
        self.origin = user_origin()
        self.rank = -next(_sequence)  # later ops come first in the walk

    def __lt__(self, other: Node) -> bool:
        return self.rank < other.rank

    def check(self) -> None:
        if self.saved is None:
            raise UsageError(
                f"backward has already been through {self.name} ({locate(self.origin)}) and freed "
                "what it saved. Pass retain_graph=True the first time, or detach() the old result."
            )
        for storage, version in self.versions:
            if storage.version != version:
                raise UsageError(
                    f"{storage.label()} was changed in place after {self.name} "
                    f"({locate(self.origin)}) saved it for backward. Change a clone() instead."
                )


def source_of(x: Tensor) -> Node | Tensor | None:
    """Where a gradient of `x` goes: to the op that made it, to `x` itself, or nowhere."""
    view = x._view
    if view is not None and view.base._node is not view.base_node:
        token = tracking.set(True)
        try:
            x._node = view.rebuild(view.base)._node
        finally:
            tracking.reset(token)
        x._view = view._replace(base_node=view.base._node)
    return x._node or (x if x._trainable else None)


def wanted(*inputs: Any) -> bool:
    """Whether an op on `inputs` has to prepare for backward."""
    return tracking.get() and any(
        isinstance(x, Tensor) and source_of(x) is not None for x in inputs
    )


def attach(
    result: Tensor, name: str, inputs: Sequence[Any], backward: Backward, *saved: Any
) -> Tensor:
    """Make `result` differentiable: `backward(grad, needs, *saved)` gives the inputs' gradients.

    They are summed over broadcast dimensions and converted to the inputs' dtypes afterwards.
    Tensors must go through `saved`, which checks them for changes in place, not into a closure.
    """
    if not tracking.get():
        return result
    edges: list[Any] = []
    needed = False
    for x in inputs:
        if isinstance(x, Tensor) and (source := source_of(x)) is not None:
            edges.append((source, x._layout, x.device))
            needed = True
        else:
            edges.append(None)
    if needed and result.dtype in FLOATS:
        # The result itself would make a reference cycle, and so hold its memory until a collection.
        kept = [raw.alias(item) if item is result else item for item in saved]
        result._node = Node(name, edges, backward, kept)
    return result


def backward(root: Tensor, grad: Tensor | None, retain_graph: bool) -> None:
    source = source_of(root)
    if source is None:
        raise UsageError("backward needs a result of tensors that have requires_grad=True")
    seed = gradients.seed(root, grad)
    nodes = _checked_graph(source) if isinstance(source, Node) else set()
    # Memory that outlives the walk, and so cannot be handed out as somebody's `.grad`.
    taken = {storage for node in nodes for storage, _ in node.versions} if retain_graph else set()
    if grad is not None:
        taken.add(grad._blob.storage)
    del nodes
    token = tracking.set(False)
    try:
        _deliver(_walk(source, seed, retain_graph), taken)
    finally:
        tracking.reset(token)


def _checked_graph(root: Node) -> set[Node]:
    """Before anything is submitted, so that an error leaves the graph and all gradients whole."""
    seen, stack = {root}, [root]
    while stack:
        node = stack.pop()
        node.check()
        for edge in node.inputs:
            if edge is not None and type(edge[0]) is Node and edge[0] not in seen:
                seen.add(edge[0])
                stack.append(edge[0])
    return seen


def _walk(root: Node | Tensor, seed: Tensor, retain_graph: bool) -> dict[int, list[Tensor]]:
    if isinstance(root, Tensor):
        return {id(root): [root, seed]}
    leaves: dict[int, list[Tensor]] = {}
    pending = {root: seed}
    heap = [root]
    while heap:
        node = heapq.heappop(heap)
        results = node.backward(pending.pop(node), node.needs, *node.saved or ())
        if not retain_graph and node.versions:
            node.saved, node.versions = None, []
        for edge, grad in zip(node.inputs, results, strict=True):
            if edge is None or grad is None:
                continue
            source, layout, device = edge
            grad = gradients.conform(grad, layout, device)
            if type(source) is not Node:
                entry = leaves.get(id(source))
                leaves[id(source)] = [source, gradients.add(entry[1], grad) if entry else grad]
            elif source in pending:
                pending[source] = gradients.add(pending[source], grad)
            else:
                pending[source] = grad
                heapq.heappush(heap, source)
        # Dropped here, their memory serves the next node.
        results, grad = (), None
    return leaves


def _deliver(leaves: dict[int, list[Tensor]], taken: set[Any]) -> None:
    for leaf, grad in leaves.values():
        if (existing := leaf.grad) is not None:
            assignment.accumulate(existing, grad)
            continue
        # A gradient becomes `.grad` without a copy if nothing else can reach its memory.
        storage = grad._blob.storage
        if storage in taken or not raw.fills_blob(grad) or grad._layout.order != leaf._layout.order:
            grad = raw.copy_into(raw.new_like(leaf), grad)
        taken.add(storage)
        leaf.grad = grad

# cython: nonecheck=True
"""Reverse-mode differentiation: the graph that ops leave behind, and the walk back through it.

The walk only submits tasks. Each gradient is computed as soon as its inputs are, whatever the
order of the walk.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence
from typing import Any

import cython

from ..devices.storage import Storage
from ..devices.tracing import open_traces
from ..ir.dtypes import FLOATS
from ..ir.layout import Layout
from ..scheduler.bookkeeping import next_serial
from ..scheduler.errors import UsageError
from ..scheduler.origins import locate, user_origin
from ..scheduler.passes import InBackward
from ..scheduler.threads import ThreadState, this_thread
from . import gradients, hooks, raw
from .base import TensorState, ViewOf, blob_of, check_fits, is_mirror, node_of, offer_grad
from .hooks import Leaves as Leaves
from .modes import tracking
from .tensor import Tensor
from .watching import watchers

# Called with the result's gradient, which inputs need one, and what was saved.
Backward = Callable[..., Sequence["Tensor | None"]]

# Before a walk each is shown the root, the nodes, `retain_graph`, and the ids of the only Tensors
# whose gradients are wanted, or None. It may return a follower. That is called with a node's rank
# once all nodes up to it are done, and with 0 at the end. It may edit the leaves.
Follower = Callable[[int, Leaves], object]
listeners: list[Callable[[Tensor, set[Any], bool, set[int] | None], Follower | None]] = []


class Edge:
    """Where the gradient of an op's input goes, and the form that it must have."""

    source: Any  # a Node or a leaf
    layout: Layout
    device: Any


class Node:
    """One op in the graph. It refers to its inputs' nodes and not to their memory."""

    name: Any
    inputs: list[Any]  # for each: its Edge, or None
    needs: list[bool]
    backward: Backward
    saved: list[Any] | None
    versions: list[Any]  # of each saved Tensor: its Storage, and the version that was saved
    bindings: int  # see `_bindings_of`
    origin: tuple[Any, int]
    layer: Any
    rank: int  # later ops come first in the walk
    on_backward: Callable[[], object] | None  # called when a walk gets here
    hooks: list[Any] | None  # on its result's gradient

    def __repr__(self) -> str:
        return f"<backward of {self.name}>"

    def still_saved(self) -> list[Any]:
        """Another walk, in a hook or on another thread, may free it at any moment."""
        with cython.critical_section(self):
            saved = self.saved
        if saved is None:
            raise UsageError(
                f"backward has already been through {self.name} ({locate(self.origin)}) and freed "
                "what it saved. Pass retain_graph=True the first time, or detach() the old result."
            )
        return saved

    def saved_versions(self) -> list[Any]:
        with cython.critical_section(self):
            return self.versions

    def free(self) -> int:
        with cython.critical_section(self):
            if self.versions:
                self.saved, self.versions = None, []
        return 0

    def check(self) -> int:
        storage: Storage
        saved = self.still_saved()
        for storage, version in self.saved_versions():
            if storage.version != version:
                raise UsageError(
                    f"{storage.label()} was changed in place after {self.name} "
                    f"({locate(self.origin)}) saved it for backward. Change a clone() instead."
                )
        if self.bindings != _bindings_of(saved):
            raise UsageError(
                f"a tensor got other memory, by `.data =` or Module.to, after {self.name} "
                f"({locate(self.origin)}) saved it for backward. Do that after backward."
            )
        return 0


def _bindings_of(saved: list[Any]) -> int:
    """A number that changes when one of the Tensors is rebound."""
    tensor: TensorState
    total = 0
    for item in saved:
        if isinstance(item, TensorState):
            tensor = item
            total += tensor._binding
    return total


def source_of(x: Tensor) -> Node | Tensor | None:
    """Where a gradient of `x` goes: to the op that made it, to `x` itself, or nowhere."""
    if x._view is not None:
        _follow_base(x, x._view)
    return node_of(x) or (x if x._trainable else None)


def _follow_base(x: Tensor, view: ViewOf) -> None:
    """A view's history starts from the present one of its base."""
    if (base := view.base) is None:
        return
    if base._view is not None:
        _follow_base(base, base._view)
    if base._node is not view.base_node:
        token = tracking.set(True)
        try:
            x._node = view.rebuild(base)._node
        finally:
            tracking.reset(token)
        x._view = view._replace(base_node=base._node)


def wanted(*inputs: Any) -> bool:
    """Whether an op on `inputs` has to prepare for backward."""
    return any_wanted(inputs)


def any_wanted(inputs: Any) -> bool:
    if tracking.get():
        for x in inputs:
            if isinstance(x, TensorState) and source_of(x) is not None:  # type: ignore[arg-type]
                return True
    return False


def attach(
    result: Tensor, name: Any, inputs: Sequence[Any], backward: Backward, *saved: Any
) -> Tensor:
    """Make `result` differentiable: `backward(grad, needs, *saved)` gives the inputs' gradients.

    They are summed over broadcast dimensions and converted to the inputs' dtypes afterwards.
    Tensors must go through `saved`, which checks them for changes in place, not into a closure.
    """
    edges: list[Any] = []
    needed = False
    for x in inputs if tracking.get() else ():
        edge = _edge_to(x) if isinstance(x, TensorState) else None
        edges.append(edge)
        needed = needed or edge is not None
    if needed and result.dtype in FLOATS:
        # The result itself would make a reference cycle, and so hold its memory until a collection.
        kept = [raw.alias(item) if item is result else item for item in saved]
        result._node = _new_node(name, edges, backward, kept)
    if watchers:
        for watcher in watchers.copy():
            watcher.attached(name, inputs, result)
    return result


def _edge_to(x: Any) -> Edge | None:
    source = source_of(x)
    if source is None:
        return None
    edge: Edge = Edge.__new__(Edge)
    edge.source, edge.layout, edge.device = source, x._layout, x.device
    return edge


def _new_node(name: Any, inputs: list[Any], backward: Backward, saved: list[Any]) -> Node:
    storage: Storage
    node: Node = Node.__new__(Node)
    node.name, node.inputs, node.backward, node.saved = name, inputs, backward, saved
    node.needs = [edge is not None for edge in inputs]
    node.versions = []
    for item in saved:
        if isinstance(item, TensorState):
            storage = blob_of(item).storage
            node.versions.append((storage, storage.version))
    node.bindings = _bindings_of(saved)
    node.origin, node.layer = user_origin(), this_thread().layer
    node.rank = -next_serial()
    return node


def backward(root: Tensor, grad: Any, retain_graph: bool, targets: Any = None) -> None:
    """Add to the `grad` of every leaf that this depends on, or of the `targets`."""
    deliver(*undelivered(root, grad, retain_graph, targets))


def undelivered(
    root: Tensor, grad: Any, retain_graph: bool = False, targets: Any = None
) -> tuple[Leaves, set[Any]]:
    """`backward`, but for its last part. It gives the arguments for `deliver`."""
    kept = list(hooks.retaining.values()) if hooks.retaining else []
    found = _differentiate(root, grad, retain_graph, targets, kept if targets is None else targets)
    leaves, inner, taken = found
    token = tracking.set(False)
    try:
        for x, own in inner.values():
            if x.grad is None:
                gradients.give(x, hooks.copy_of(own))
            else:
                gradients.accumulate(x.grad, own)
    finally:
        tracking.reset(token)
    return leaves, taken


def gradients_for(root: Tensor, grad: Any, retain_graph: bool, targets: list[Tensor]) -> list[Any]:
    """Each has memory of its own, or is None."""
    leaves, inner, _ = _differentiate(root, grad, retain_graph, targets, targets)
    token = tracking.set(False)
    try:
        for leaf in hooks.hooked_among(leaves):
            leaves[id(leaf)][1] = hooks.applied(leaf._grad_hooks, leaves[id(leaf)][1])
    finally:
        tracking.reset(token)
    found = leaves | inner
    return [hooks.copy_of(found[id(x)][1]) if id(x) in found else None for x in targets]


def _differentiate(root: Tensor, grad: Any, retain_graph: bool, targets: Any, kept: Any) -> Any:
    """The gradients of the leaves, those of the others in `kept`, and memory that outlives both."""
    source = source_of(root)
    if source is None:
        raise UsageError("backward needs a result of tensors that have requires_grad=True")
    only = None if targets is None else _leading_to(source, targets)
    ids = None if targets is None else set(map(id, targets))
    if only is None:
        nodes = checked_graph(source) if isinstance(source, Node) else set()
    else:
        nodes = set(only)
    seed = gradients.seed(root, grad)
    # It cannot be handed out as somebody's `.grad`.
    taken = {storage for node in nodes for storage, _ in node.versions} if retain_graph else set()
    if grad is not None:
        taken.add(grad._blob.storage)
    followers = [found for listen in listeners if (found := listen(root, nodes, retain_graph, ids))]
    del nodes
    kept = [(x, source_of(x)) for x in kept if not x.is_leaf]
    inner = dict.fromkeys([made_by for _, made_by in kept])
    thread: ThreadState = this_thread()
    layer, token = thread.layer, tracking.set(False)
    try:
        leaves = _walk(source, seed, retain_graph, followers, only, inner)
        _enter_layer(thread, layer)
        for follow in followers:
            follow(0, leaves)
    finally:
        thread.layer = layer
        tracking.reset(token)
    if ids is not None:
        leaves = {key: entry for key, entry in leaves.items() if key in ids}
    return leaves, {id(x): [x, inner[key]] for x, key in kept if inner[key] is not None}, taken


def _leading_to(root: Any, targets: list[Tensor]) -> dict[Any, Any]:
    """The nodes that lie between, each with the inputs whose gradients it must give."""
    node: Node
    ends = {id(source_of(x)) for x in targets}
    only: dict[Any, Any] = {}
    for node in graph_of([root], 0):
        needs = [
            edge is not None and (id(edge.source) in ends or edge.source in only)
            for edge in node.inputs
        ]
        if any(needs):
            node.check()
            only[node] = needs
    return only


def graph_of(sources: list[Any], since: int) -> list[Any]:
    """The nodes that lead to `sources`, and were made after `nodes_made()` gave `since`.

    The oldest comes first, and so each comes after its inputs.
    """
    found: dict[int, Any] = {}
    stack = list(sources)
    while stack:
        node = stack.pop()
        if type(node) is Node and -node.rank > since and -node.rank not in found:
            found[-node.rank] = node
            stack += [edge.source for edge in node.inputs if edge is not None]
    return [found[number] for number in sorted(found)]


def nodes_made() -> int:
    """A mark that lies above the ranks of all nodes so far, and below those of later ones."""
    return next_serial()


def leaf_gradients(
    root: Tensor, seed: Tensor, retain_graph: bool = False, follower: Follower | None = None
) -> Leaves:
    """What `backward` would add to the leaves. For an op whose gradient is a walk of its own."""
    source = source_of(root)
    followers = [] if follower is None else [follower]
    thread: ThreadState = this_thread()
    layer = thread.layer
    try:
        return {} if source is None else _walk(source, seed, retain_graph, followers, None, {})
    finally:
        thread.layer = layer


def deliver(leaves: Leaves, taken: set[Any]) -> None:
    """Add the gradients to their leaves' `.grad`, with the hooks of those."""
    thread: ThreadState = this_thread()
    layer, token = thread.layer, tracking.set(False)
    try:
        _enter_layer(thread, layer)
        hooked = hooks.before_delivery(leaves)
        _deliver(leaves, taken)
        hooks.after_delivery(hooked)
    finally:
        thread.layer = layer
        tracking.reset(token)


def _enter_layer(thread: ThreadState, layer: object) -> int:
    thread.layer = InBackward(layer) if open_traces or thread.recorder is not None else layer
    return 0


def checked_graph(root: Node) -> set[Node]:
    """Before anything is submitted, so that an error leaves the graph and all gradients whole."""
    node: Node
    edge: Edge | None
    seen, stack = {root}, [root]
    while stack:
        node = stack.pop()
        node.check()
        for edge in node.inputs:
            if edge is not None and type(edge.source) is Node and edge.source not in seen:
                seen.add(edge.source)
                stack.append(edge.source)
    return seen


def _walk(
    root: Any, seed: Tensor, retain_graph: bool, followers: list[Any], only: Any, inner: Any
) -> Leaves:
    """Through all nodes, or `only` those. It notes the gradients of the nodes in `inner`."""
    node: Node
    edge: Edge | None
    if isinstance(root, Tensor):
        return {id(root): [root, seed]}
    leaves: Leaves = {}
    pending = {root: seed}
    heap = [(root.rank, root)]
    thread: ThreadState = this_thread()
    while heap:
        node = heapq.heappop(heap)[1]
        _enter_layer(thread, node.layer)
        if node.hooks:
            pending[node] = hooks.applied(node.hooks, pending[node])
        if inner and node in inner:
            inner[node] = pending[node]
        if only is not None and node not in only:
            continue
        if node.on_backward is not None:
            node.on_backward()
        needs = node.needs if only is None else only[node]
        results = node.backward(pending.pop(node), needs, *node.still_saved())
        if only is not None:
            results = [each if need else None for each, need in zip(results, needs, strict=True)]
        if not retain_graph:
            node.free()
        for edge, grad in zip(node.inputs, results, strict=True):
            if edge is None or grad is None:
                continue
            source, layout = edge.source, edge.layout
            # Most gradients fit as they are.
            if grad.device is not edge.device or (
                grad._layout is not layout
                and (grad.shape != layout.shape or grad.dtype != layout.dtype)
            ):
                grad = gradients.conform(grad, layout, edge.device)
            if type(source) is not Node:
                entry = leaves.get(id(source))
                leaves[id(source)] = [source, gradients.add(entry[1], grad) if entry else grad]
            elif source in pending:
                pending[source] = gradients.add(pending[source], grad)
            else:
                pending[source] = grad
                heapq.heappush(heap, (source.rank, source))
        # Dropped here, their memory serves the next node.
        results, grad = (), None
        for follow in followers:
            follow(node.rank, leaves)
    return leaves


def _deliver(leaves: Leaves, taken: set[Any]) -> int:
    for leaf, grad in leaves.values():
        if not leaf._trainable:  # frozen since the forward pass
            continue
        existing = leaf.grad
        if leaf._binding:
            check_fits(leaf, grad, "the gradient from backward")
            check_fits(leaf, existing, "its .grad")
        if existing is not None:
            gradients.accumulate(existing, grad)
            continue
        # A gradient becomes `.grad` without a copy if nothing else can reach its memory.
        storage = blob_of(grad).storage
        if (
            storage in taken
            or not raw.fills_blob(grad)
            or grad._layout.order != leaf._layout.order
            or is_mirror(grad._own_blob)
        ):
            grad = raw.copy_into(raw.new_like(leaf), grad)
        elif grad._layout.nominal is not leaf._layout.nominal:
            grad = raw.view(grad, leaf._layout.compact())
        taken.add(storage)
        if not offer_grad(leaf, grad):
            gradients.give(leaf, grad)
    return 0

"""Proves that a recorded call can be repeated without its Python, or says why not.

The state that it read must be the same after it as before, and all of that must be visible. Its
result and its gradients must be such that a replay can make their like.
"""

from __future__ import annotations

from functools import partial
from typing import cast

from ..devices.blob import Blob
from ..devices.storage import Storage
from ..scheduler.constants import READ
from ..scheduler.origins import locate
from ..scheduler.ownership import collect_garbage
from ..tensors.base import stamp_of
from ..tensors.tensor import Tensor
from . import reasons, user_tasks
from .arguments import Arguments, memory_of
from .history import History
from .proof import Proof, State
from .reasons import Unproved
from .recorded_call import RecordedCall, Setup
from .results import Template
from .signature import is_users
from .state.observer import Observer
from .state.reads import Reads
from .state.snapshot import Snapshot


class Candidate:
    """Making one raises `Unproved`, or gives a proof once the call's own result is dropped.

    That result is then made from the template, as a replay's is, and so holds no activations.
    """

    def __init__(
        self, setup: Setup, call: RecordedCall, result: object, before: Snapshot, after: Snapshot
    ) -> None:
        _check_state(setup, call, before, after)
        recorder, leaves = call.recorder, call.passed.leaves
        existing = after.objects.keys() | map(id, setup.vouched)
        self.in_tasks: set[Storage] = set()  # that only the functions of the user's tasks hold
        for op in recorder.ops:
            if is_users(op.fn):
                self.in_tasks |= user_tasks.held_storages(op, existing)
        movable = {id(leaf) for leaf in leaves if memory_of(leaf).storage in call.movable}
        template = self._template = Template(call.passed, movable, existing, recorder.first_serial)
        self.proof = proof = Proof(State(after, before), recorder.assumptions)
        proof.result = template.add(result)
        if template.with_history:
            proof.history = _history(setup, call, list(template.with_history.values()))
            proof.with_history = list(template.with_history)
        template.forget_objects()
        proof.pin(call.real, _pinned(call, after))
        self.outline = template.outline
        self.blobs: list[Blob] = []  # of this call, for the template
        self.leak: str | None = None  # why the proof does not hold after all

    def finish(self, call: RecordedCall, own_gradients: dict[Storage, Tensor]) -> None:
        """`own_gradients` will lie in the recording's memory. All others are copied out."""
        proof, template = self.proof, self._template
        owned = set(map(id, own_gradients.values()))
        for use in call.recorder.assumptions.gradients.values():
            leaf = cast("Tensor | None", use.leaf())
            if leaf is None or not use.written or id(leaf) in owned:
                continue
            if leaf._grad is None:
                proof.cleared.append(use.leaf)
            elif stamp_of(leaf._grad) != use.found:
                proof.given.append((use.leaf, template.add(leaf._grad)))
        proof.makers, self.blobs = template.makers, template.finish()
        proof.new_blobs = [(blob.device, blob.shape, blob.dtype, blob.name) for blob in self.blobs]

        leaving = {blob.storage for blob in self.blobs} | own_gradients.keys()
        self.in_tasks -= leaving
        others = call.recorder.made_here - leaving - self.in_tasks
        if not all(storage.orphaned for storage in others):
            collect_garbage()  # a cycle may be all that holds them
        for kept in (storage for storage in others if not storage.orphaned):
            self.leak = f"it leaves {kept.label()} in an object that it was told is constant"
            self.in_tasks.clear()


def _check_state(setup: Setup, call: RecordedCall, before: Snapshot, after: Snapshot) -> None:
    assumptions = call.recorder.assumptions
    if reason := assumptions.obstacle or after.obstacle:
        raise Unproved(reason)
    if not call.passed.is_same(now := call.passed.again()):
        raise Unproved(reasons.changed_argument(setup.fn, call.passed, now))
    for op in call.recorder.tasks:
        raise Unproved(f"it keeps or cancels the Task {op.name!r} ({locate(op.origin)})")
    if (place := after.first_change(before, assumptions.settable)) is not None:
        raise Unproved(f"it changes {place}")
    if not before.covers(after):  # it took a new turn, whose reads the next call will know
        raise Unproved


def _pinned(call: RecordedCall, after: Snapshot) -> list[int]:
    """The arguments that the step also reaches in another way, or cannot take from elsewhere."""
    arrays = (each for each in after.objects.values() if isinstance(each, (Tensor, Blob)))
    reached = {memory_of(array).storage for array in arrays}
    gradients = {use.found for use in call.recorder.assumptions.gradients.values()}
    return [
        index
        for index, leaf in enumerate(call.passed.leaves)
        if memory_of(leaf).storage in reached
        or memory_of(leaf).storage not in call.movable
        or (isinstance(leaf, Tensor) and stamp_of(leaf) in gradients)
    ]


def _history(setup: Setup, call: RecordedCall, results: list[Tensor]) -> History:
    recorder = call.recorder
    found = list(filter(call.has_found, recorder.leases))
    changes = any(recorder.accesses[each] != READ for each in found if not each.is_weight)
    if changes and not recorder.assumptions.gradients:  # so it could not be run again for backward
        raise Unproved(
            "it returns a Tensor with an autograd history, and changes Tensors in place. Call it "
            "under bf.no_grad(), or return a detach()"
        )
    devices = list(dict.fromkeys(op.device for op in recorder.ops if op.random_tasks))
    own = [storage for storage in found if storage not in call.given]
    return History(results, own, devices, partial(_run_again, setup))


def _run_again(setup: Setup, arguments: Arguments | None) -> list[Tensor] | None:
    setup.note_backward()
    if arguments is None:
        return None
    reads, call = Reads(), partial(setup.fn, *arguments.args, **arguments.kwargs)
    result = Observer(reads, setup.vouched).run(call)
    existing = Snapshot(setup.roots(arguments), reads, setup.vouched).objects.keys()
    template = Template(arguments, (), existing | map(id, setup.vouched), 0)
    template.add(result)
    return list(template.with_history.values())

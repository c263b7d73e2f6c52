"""One call of a captured step that runs its Python.

    before ─▶ the function, watched and recorded ─▶ after ─▶ proof? ─▶ a recording, or plain tasks

It is proved if the state that it reads is the same after it as before, and all of that can be seen.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, cast

from ...devices.blob import Blob
from ...devices.context import Context
from ...devices.put_off import submit_all_put_off
from ...devices.replay.recorder import Recorder, Step
from ...devices.replay.renaming import Function
from ...devices.storage import Storage, next_serial
from ...scheduler.origins import locate
from ...scheduler.terms import READ
from ..core import autograd, raw
from ..core.base import stamp_of
from ..core.tensor import Tensor
from . import comparison, history, reasons, trees, user_tasks
from .arguments import Arguments, fills_memory, memory_of
from .built import Built, live_tasks
from .cache import Cache
from .notes import Note
from .observer import Observer
from .proof import Proof, State
from .reads import Reads
from .results import CannotRemake, Template
from .signature import Signature, is_users
from .snapshot import Snapshot
from .stand_ins import StandIns

Outcome = Literal["plain_calls", "recordings", "reruns"]


@dataclass
class Setup:
    """What stays the same from call to call."""

    fn: Callable[..., object]
    name: str
    vouched: Sequence[object]
    check: bool
    recompute: bool | None
    cache: Cache
    is_differentiated: bool = False  # backward has gone through a result, from outside
    keeps_views: bool = False  # it keeps or changes an argument that is a view

    def note_backward(self) -> None:
        self.is_differentiated = True


class PythonCall:
    """With `reads` it is watched, and with the `earlier` reads of like calls it may be proved."""

    def __init__(
        self,
        setup: Setup,
        arguments: Arguments,
        now: int,
        is_first: bool,
        reads: Reads | None,
        earlier: Reads | None,
    ) -> None:
        self.setup, self.cache, self.arguments, self.now = setup, setup.cache, arguments, now
        self.is_first, self.reads, self.earlier = is_first, reads, earlier
        self.outcome: Outcome = "plain_calls"
        self.proof: Proof | None = None  # if replays may follow
        self.reason: str | None = None  # why they may not, if that is known
        self.summary: list[comparison.Line] | None = None
        self._results: list[object] = []  # a list, so that no frame keeps the result alive
        self._in_tasks: set[Storage] = set()
        self._blobs: list[Blob] = []
        self._before: Snapshot | None = None

    def run(self) -> object:
        submit_all_put_off()
        is_real = self.is_first or self.setup.keeps_views
        has_views = not is_real and not all(map(fills_memory, self.arguments.leaves))
        self._stand_ins = StandIns(
            self.arguments, self.cache.changed_serials() if has_views else None
        )
        leaves = self._stand_ins.passed.leaves
        self._given = {memory_of(leaf).storage for leaf in leaves}
        self._movable = {
            memory_of(leaf).storage: index
            for index, leaf in enumerate(leaves)
            if fills_memory(leaf) or leaf is not self.arguments.leaves[index]
        }
        del leaves
        shapes = tuple(self.arguments.shapes), self.arguments.modes
        self._note = Note(shapes, next_serial(), self.is_first)
        versions = {storage: storage.version for storage in self._given}
        try:
            with Recorder(not self.is_first, self._on_step) as recorder:
                self._call(recorder)
                with recorder.submitting():
                    if self._stand_ins.would_diverge(recorder.accesses):
                        self.setup.keeps_views, self._before = True, None
                        recorder.release(self._stand_ins.in_step)
                    proof = self._try_to_prove(recorder)
                    start = None if proof is None else proof.start(self.arguments)
                    self._submit(recorder, proof)
        finally:
            written = {each.serial for each, version in versions.items() if each.version != version}
            self._stand_ins.put_back(written)
        if proof is not None:
            return proof.finish(self._blobs, self.arguments, start)
        self._learn_of_views(written)
        result = self._stand_ins.without_copies(self._results.pop())
        self.setup.keeps_views |= self._stand_ins.dissolve()
        return result

    def _on_step(self, step: Step) -> None:
        if self.is_first:
            self._note.add(step, self._given)
        if self.reads is not None and is_users(step.fn):
            user_tasks.note_variables(step, self.reads)

    def _call(self, recorder: Recorder) -> None:
        passed, vouched = self._stand_ins.passed, self.setup.vouched
        self._roots = [(self.setup.fn, self.setup.name), *_named_objects(self.setup.fn, passed)]
        if self.earlier is not None:
            self._before = Snapshot(self._roots, self.earlier, vouched, lenient=True)
        recorder.assumptions.reads = self.reads
        recorder.assumptions.on_trial = self._before is not None
        call = partial(self.setup.fn, *passed.args, **passed.kwargs)
        self._results.append(
            call() if self.reads is None else Observer(self.reads, vouched).run(call)
        )
        recorder.stop_listening()

    def _try_to_prove(self, recorder: Recorder) -> Proof | None:
        before, self._before = self._before, None  # it holds what the call has dropped
        if before is not None and self.reads is not None:
            after = Snapshot(self._roots, self.reads, self.setup.vouched)
            self.reason = self._obstacle(recorder, before, after)
            if self.reason is None:
                try:
                    return self._prove(recorder, before, after)
                except CannotRemake as error:
                    self.reason = f"it returns {error}"
                except user_tasks.CannotRepeat as error:
                    self.reason = str(error)
        self._in_tasks.clear()
        self._results[0] = trees.replaced(self._results[0], partial(self._leaving, recorder))
        return None

    def _obstacle(self, recorder: Recorder, before: Snapshot, after: Snapshot) -> str | None:
        """ "" if there is none yet: the call has read what the last ones did not."""
        assumptions, passed = recorder.assumptions, self._stand_ins.passed
        if reason := assumptions.obstacle or after.obstacle:
            return reason
        if not passed.is_same(now := passed.again()):
            return reasons.changed_argument(self.setup.fn, passed, now)
        for step in recorder.tasks:
            return f"it keeps or cancels the Task {step.name!r} ({locate(step.origin)})"
        return after.first_change(before, assumptions.settable)

    def _leaving(self, recorder: Recorder, leaf: trees.Array) -> trees.Array:
        """A history that backward has used up is of no use, and would keep memory."""
        if not isinstance(leaf, Tensor) or leaf.blob.storage.serial <= recorder.first_serial:
            return leaf
        if not isinstance(source := autograd.source_of(leaf), autograd.Node):
            return leaf
        if not history.is_live(leaf):
            return raw.alias(leaf)
        source.on_backward = self.setup.note_backward
        return leaf

    def _prove(self, recorder: Recorder, before: Snapshot, after: Snapshot) -> Proof:
        passed, existing = (
            self._stand_ins.passed,
            after.objects.keys() | map(id, self.setup.vouched),
        )
        for step in recorder.steps:
            if is_users(step.fn):
                self._in_tasks |= user_tasks.held_storages(step, existing)
        reached = {
            memory_of(x).storage for x in after.objects.values() if isinstance(x, (Tensor, Blob))
        }
        gradients = {use.found for use in recorder.assumptions.gradients.values()}
        reached |= {
            x.blob.storage
            for x in passed.leaves
            if isinstance(x, Tensor) and stamp_of(x) in gradients
        }
        pinned = [
            index
            for index, leaf in enumerate(passed.leaves)
            if memory_of(leaf).storage in reached or memory_of(leaf).storage not in self._movable
        ]
        movable = {id(leaf) for leaf in passed.leaves if memory_of(leaf).storage in self._movable}
        template = Template(passed, movable, existing, recorder.first_serial)
        place = template.add(self._results[0])
        past = self._history(recorder, template) if template.with_history else None

        # From here on the result is made from the template, as that of a replay is.
        with_history = [*template.with_history]
        self._results.clear()
        template.forget_objects()
        proof = Proof(State(after, before), recorder.assumptions)
        proof.result, proof.history, proof.with_history = place, past, with_history
        proof.pin(self.arguments, pinned)
        self._template = template
        return proof

    def _history(self, recorder: Recorder, template: Template) -> history.History:
        found = [s for s in recorder.leases if s.serial <= recorder.first_serial]
        changes = any(
            recorder.accesses[storage] != READ for storage in found if not storage.is_weight
        )
        if changes and not recorder.assumptions.gradients:
            raise CannotRemake(
                "a Tensor with an autograd history, and changes Tensors in place. Call it under "
                "bf.no_grad(), or return a detach()"
            )
        devices = [*dict.fromkeys(step.device for step in recorder.steps if step.random_tasks)]
        own = [storage for storage in found if storage not in self._given]
        rerun = partial(_rerun, self.setup)
        return history.History(template.with_history.values(), own, devices, rerun)

    def _submit(self, recorder: Recorder, proof: Proof | None) -> None:
        """Has a recording do the work if it can. Otherwise the recorder submits the tasks."""
        leaves = _written_leaves(recorder, self._given)
        if proof is not None:
            self._finish_template(recorder, proof, leaves)
        if self.setup.check and not self.is_first:
            self.outcome, self.proof = "recordings", proof if self.reason is None else None
            outline = [] if proof is None else self._template.outline
            self.summary = comparison.summarize(recorder, self._given, outline)
            return
        if (
            not recorder.taking
            or recorder.tasks
            or not self._use_recording(recorder, proof, leaves)
        ):
            self.cache.remember(self._note)
            self.cache.watch_gradients(leaves)

    def _finish_template(self, recorder: Recorder, proof: Proof, leaves: list[Tensor]) -> None:
        template = self._template
        self._gradients = self.cache.own_gradients(recorder, leaves)
        owned = {id(leaf) for leaf in self._gradients.values()}
        proof.cleared, proof.given = [], []
        for use in recorder.assumptions.gradients.values():
            leaf = cast("Tensor | None", use.leaf())
            if leaf is None or not use.written or id(leaf) in owned:
                continue
            if leaf._grad is None:
                proof.cleared.append(use.leaf)
            elif stamp_of(leaf._grad) != use.found:
                proof.given.append((use.leaf, template.add(leaf._grad)))
        proof.makers, self._blobs = template.makers, template.finish()
        proof.new_blobs = [(b.device, b.shape, b.dtype, b.name) for b in self._blobs]
        known = {blob.storage for blob in self._blobs} | self._gradients.keys()
        self._in_tasks -= known
        known |= self._in_tasks

        def leaked() -> list[Storage]:
            return [each for each in recorder.made_here if not each.orphaned and each not in known]

        if leaked() and gc.collect() is not None and (kept := leaked()):
            self.reason = f"it leaves {kept[0].label()} in an object that it was told is constant"
            self._in_tasks.clear()

    def _use_recording(self, recorder: Recorder, proof: Proof | None, leaves: list[Tensor]) -> bool:
        cache = self.cache
        gradients = self._gradients if proof else cache.own_gradients(recorder, leaves)
        signature = Signature(recorder, gradients, self._in_tasks)
        built = cache.fitting(signature, self._movable)
        if built is not None and (held := built.gradients.held()):
            cache.give_up_gradients(built, held)
            if proof is not None:  # whose template has no place for them
                self._fill_note(signature)
                return False
            return self._use_recording(recorder, proof, leaves)
        self.outcome = "reruns"
        if built is None:
            built = self._build(recorder, signature, gradients, proof)
        if built is None:
            self.outcome = "plain_calls"
            return False
        built.uses, built.last_used, built.unneeded_for = built.uses + 1, self.now, 0
        binding = built.bind(recorder, signature, self._movable)
        outputs = [signature.storages[at] for at in built.outputs]
        if proof is not None and self.reason is None:
            numbers = {blob.storage: number for number, blob in enumerate(self._blobs)}
            proof.targets, proof.binding = [numbers[storage] for storage in outputs], binding
            proof.pin(self.arguments, [self._movable[s] for s in built.found if s in self._movable])
            self.proof = proof
        targets = [recorder.leases[storage] for storage in outputs]
        with recorder.replaced():
            binding.run(self._stand_ins.passed.leaves, targets)
        return True

    def _fill_note(self, signature: Signature) -> list[object]:
        return [self._note.add(step, self._given) for step in signature.steps]

    def _build(
        self,
        recorder: Recorder,
        signature: Signature,
        gradients: dict[Storage, Tensor],
        proof: Proof | None,
    ) -> Built | None:
        cache, setup, is_proved = self.cache, self.setup, proof is not None and self.reason is None
        traits = self._fill_note(signature)
        precedent = cache.precedent(self._note, is_proved)
        if precedent is None:
            return None
        ports = cache.ports(recorder, signature, self._movable, is_proved)
        if ports is None or not cache.make_room(self.now):
            return None
        repeated = {at for at, trait in enumerate(traits) if not trait or trait in precedent.traits}
        live = live_tasks(signature, repeated, is_proved)
        frozen = _FrozenTasks(setup.vouched)
        built = Built(
            setup.name,
            recorder,
            signature,
            self._note,
            ports,
            live,
            gradients,
            setup.recompute,
            frozen.call,
        )
        if proof is not None:
            proof.states += frozen.states()
        cache.notes.remove(precedent)
        cache.recordings.append(built)
        self.outcome = "recordings"
        return built

    def _learn_of_views(self, written: set[int]) -> None:
        """From a call on the views themselves: whether copies could stand in for them."""
        leaves = self.arguments.leaves
        if self.is_first and not all(map(fills_memory, leaves)):
            serials = [memory_of(leaf).storage.serial for leaf in leaves]
            is_shared = any(serials.count(serial) > 1 for serial in written)
            has_history = any(isinstance(leaf, Tensor) and leaf.requires_grad for leaf in leaves)
            self.setup.keeps_views |= is_shared or (has_history and self.arguments.modes[0])


class _FrozenTasks:
    """Watches the user's functions that a CUDA graph freezes, while it is built."""

    def __init__(self, vouched: Sequence[object]) -> None:
        self._reads: Reads | None = Reads()
        self._vouched = vouched
        self._functions: list[Function] = []

    def call(self, fn: Function, ctx: Context) -> object:
        if self._reads is None:
            return fn(ctx)
        self._functions.append(fn)
        return Observer(self._reads, self._vouched, only_users=True).run(partial(fn, ctx))

    def states(self) -> list[State]:
        reads, self._reads = self._reads, None
        if reads is None or not self._functions:
            return []
        roots = [(fn, "a replayable task") for fn in self._functions]
        snapshot = Snapshot(roots, reads, self._vouched, lenient=True)
        snapshot.kept += self._functions
        return [State(snapshot, snapshot)]


def _written_leaves(recorder: Recorder, given: set[Storage]) -> list[Tensor]:
    """The leaves from before the call whose `.grad` it has replaced."""
    uses = recorder.assumptions.gradients.values()
    leaves = (cast("Tensor | None", use.leaf()) for use in uses if use.written)
    return [
        leaf
        for leaf in leaves
        if leaf is not None
        and leaf.blob.storage.serial <= recorder.first_serial
        and leaf.blob.storage not in given
    ]


def _named_objects(fn: object, arguments: Arguments) -> list[tuple[object, str]]:
    values = (*arguments.args, *arguments.kwargs.values())
    names = dict(zip(map(id, values), reasons.parameter_names(fn, arguments), strict=True))
    classes = [(type(each), type(each).__name__) for each in arguments.containers]
    return [*classes, *((x, names.get(id(x), type(x).__name__)) for x in arguments.objects)]


def _rerun(setup: Setup, arguments: Arguments | None) -> list[Tensor] | None:
    setup.note_backward()
    if arguments is None:
        return None
    roots = [(setup.fn, ""), *_named_objects(setup.fn, arguments)]
    result = Observer(reads := Reads(), setup.vouched).run(
        partial(setup.fn, *arguments.args, **arguments.kwargs)
    )
    existing = Snapshot(roots, reads, setup.vouched).objects.keys() | map(id, setup.vouched)
    template = Template(arguments, (), existing, 0)
    template.add(result)
    return [*template.with_history.values()]

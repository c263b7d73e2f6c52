"""One call of a captured step that runs its Python.

before ─▶ the function, watched and recorded ─▶ after ─▶ a proof? ─▶ a recording, or plain tasks
"""

from __future__ import annotations

from functools import partial

from ..ir.program import Op
from ..ir.recorder import Recorder
from ..scheduler.bookkeeping import next_serial
from ..tensors import autograd, raw
from ..tensors.tensor import Tensor
from . import comparison, history, trees, user_tasks
from .arguments import Arguments, fills_memory, memory_of
from .notes import Note
from .proof import Proof
from .proving import Candidate
from .reasons import Unproved
from .recorded_call import RecordedCall, Setup
from .serving import Outcome, serve
from .signature import is_users
from .stand_ins import StandIns
from .state.observer import Observer
from .state.reads import Reads
from .state.snapshot import Snapshot


class PythonCall:
    """With `reads` it is watched, and with the `earlier` reads of like calls it may be proved.

    The first call with its shapes is only listened to: its tasks are submitted as they come.
    """

    def __init__(
        self,
        setup: Setup,
        arguments: Arguments,
        now: int,
        is_first: bool,
        reads: Reads | None,
        earlier: Reads | None,
    ) -> None:
        self.outcome: Outcome = "plain_calls"
        self.is_vast = False  # whether it took seconds to walk the state
        self.proof: Proof | None = None  # if replays may follow
        self.reason: str | None = None  # why they may not, if that is known
        self.summary: list[comparison.Line] | None = None  # under check=True
        self._setup, self._now, self._is_first = setup, now, is_first
        self._reads, self._earlier = reads, earlier
        # These are dropped as early as may be, since what they hold counts as kept by the step.
        self._result: object = None
        self._before: Snapshot | None = None

        copies = not (is_first or setup.keeps_views or all(map(fills_memory, arguments.leaves)))
        self._stand_ins = StandIns(arguments, setup.cache.changed_serials() if copies else None)
        self._note = Note((tuple(arguments.shapes), arguments.modes), next_serial(), is_first)
        recorder = Recorder(not is_first, self._on_op)
        self._call = RecordedCall(recorder, arguments, self._stand_ins.passed)

    def run(self) -> object:
        call, stand_ins = self._call, self._stand_ins
        versions = {storage: storage.version for storage in call.given}
        try:
            with call.recorder as recorder:
                self._call_function()
                with recorder.submitting():
                    if stand_ins.would_diverge(recorder.accesses):
                        self._setup.keeps_views, self._before = True, None
                        recorder.release(stand_ins.in_step)
                    candidate = self._try_to_prove()
                    start = None if candidate is None else candidate.proof.start(call.real)
                    self._submit(candidate)
        finally:
            written = {each.serial for each, version in versions.items() if each.version != version}
            stand_ins.put_back(written)
            call.passed = call.real
            del self._call  # whose recorder refers to this
        if candidate is not None:
            return candidate.proof.finish(candidate.blobs, call.real, start, set())
        self._learn_of_views(call.real, written)
        result, self._result = stand_ins.without_copies(self._result), None
        self._setup.keeps_views |= stand_ins.dissolve()
        return result

    def _on_op(self, op: Op) -> None:
        if self._is_first:
            self._note.add(op, self._call.given)
        if self._reads is not None and is_users(op.fn):
            user_tasks.note_variables(op, self._reads)

    def _call_function(self) -> None:
        setup, passed, recorder = self._setup, self._call.passed, self._call.recorder
        if self._earlier is not None:
            self._before = Snapshot(setup.roots(passed), self._earlier, setup.vouched, lenient=True)
            self.is_vast = self._before.is_vast
        recorder.assumptions.reads = self._reads
        recorder.assumptions.on_trial = self._before is not None
        call = partial(setup.fn, *passed.args, **passed.kwargs)
        self._result = (
            call() if self._reads is None else Observer(self._reads, setup.vouched).run(call)
        )
        recorder.stop_listening()

    def _try_to_prove(self) -> Candidate | None:
        setup, before, self._before = self._setup, self._before, None
        if before is not None and self._reads is not None:
            after = Snapshot(setup.roots(self._call.passed), self._reads, setup.vouched)
            try:
                candidate = Candidate(setup, self._call, self._result, before, after)
            except (Unproved, user_tasks.CannotRepeat) as obstacle:
                self.reason = str(obstacle) or None
            else:
                self._result = None
                return candidate
        self._result = trees.replaced(self._result, self._leaving)
        return None

    def _leaving(self, leaf: trees.Array) -> trees.Array:
        """A history that backward has used up is of no use, and would keep memory."""
        if not isinstance(leaf, Tensor) or self._call.has_found(leaf.blob.storage):
            return leaf
        if not isinstance(source := autograd.source_of(leaf), autograd.Node):
            return leaf
        if not history.is_live(leaf) and leaf._grad is None:  # which `retain_grad` has filled
            return raw.alias(leaf)
        source.on_backward = self._setup.note_backward
        return leaf

    def _submit(self, candidate: Candidate | None) -> None:
        """Has a recording do the work if it can. Otherwise the recorder submits the tasks."""
        setup, call, recorder = self._setup, self._call, self._call.recorder
        leaves = call.leaves_with_new_gradients()
        gradients = setup.cache.own_gradients(recorder, leaves)
        if candidate is not None:
            candidate.finish(call, gradients)
            self.reason = candidate.leak
        if setup.check and not self._is_first:
            self.outcome = "recordings"
            outline = [] if candidate is None else candidate.outline
            self.summary = comparison.summarize(recorder, call.given, outline)
        elif recorder.taking and not recorder.tasks and not call.has_rebound_an_argument():
            self.outcome = serve(setup, call, candidate, gradients, self._note, self._now)
        if self.outcome == "plain_calls":
            setup.cache.remember(self._note)
            setup.cache.watch_gradients(leaves)
        elif candidate is not None and self.reason is None:
            self.proof = candidate.proof

    def _learn_of_views(self, arguments: Arguments, written: set[int]) -> None:
        """From a call on the views themselves: whether copies could stand in for them."""
        leaves = arguments.leaves
        if self._is_first and not all(map(fills_memory, leaves)):
            serials = [memory_of(leaf).storage.serial for leaf in leaves]
            is_shared = any(serials.count(serial) > 1 for serial in written)
            has_history = any(isinstance(leaf, Tensor) and leaf.requires_grad for leaf in leaves)
            self._setup.keeps_views |= is_shared or (has_history and arguments.modes[0])

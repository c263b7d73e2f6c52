"""Has a recording do the work of a recorded call: one that is kept, or a new one."""

from __future__ import annotations

from typing import Literal

from ..devices.storage import Storage
from ..tensors.tensor import Tensor
from .frozen_tasks import FrozenTasks
from .notes import Note
from .proving import Candidate
from .recorded_call import RecordedCall, Setup
from .replay.built import Built, live_tasks
from .signature import Signature

Outcome = Literal["plain_calls", "recordings", "reruns"]


def serve(
    setup: Setup,
    call: RecordedCall,
    candidate: Candidate | None,
    gradients: dict[Storage, Tensor],
    note: Note,
    now: int,
) -> Outcome:
    """For "plain_calls" the recorder still has the tasks, and `note` describes them.

    `gradients` may lie in the recording's memory. A candidate's proof gets its binding.
    """
    cache, recorder = setup.cache, call.recorder
    signature = Signature(recorder, gradients, candidate.in_tasks if candidate else ())
    built = cache.fitting(signature, call.movable)
    if built is not None and (held := built.gradients.held()):
        cache.give_up_gradients(built, held)
        if candidate is not None:  # whose template has no place for them
            note.add_all(signature.ops, call.given)
            return "plain_calls"
        return serve(
            setup, call, None, cache.own_gradients(recorder, [*gradients.values()]), note, now
        )
    outcome: Outcome = "reruns" if built else "recordings"
    proved = candidate if candidate is not None and candidate.leak is None else None
    built = built or _build(setup, call, proved, signature, gradients, note, now)
    if built is None:
        return "plain_calls"

    built.uses, built.last_used, built.unneeded_for = built.uses + 1, now, 0
    binding = built.bind(recorder, signature, call.movable)
    outputs = [signature.storages[at] for at in built.outputs]
    if proved is not None:
        numbers = {blob.storage: number for number, blob in enumerate(proved.blobs)}
        proved.proof.targets = [numbers[storage] for storage in outputs]
        proved.proof.binding = binding
        proved.proof.pin(call.real, [call.movable[s] for s in built.found if s in call.movable])
    targets = [recorder.leases[storage] for storage in outputs]
    with recorder.replaced():
        binding.run(call.passed.leaves, targets, set())
    return outcome


def _build(
    setup: Setup,
    call: RecordedCall,
    proved: Candidate | None,
    signature: Signature,
    gradients: dict[Storage, Tensor],
    note: Note,
    now: int,
) -> Built | None:
    cache, recorder, is_proved = setup.cache, call.recorder, proved is not None
    traits = note.add_all(signature.ops, call.given)
    precedent = cache.precedent(note, is_proved)
    if precedent is None:
        return None
    ports = cache.ports(recorder, signature, call.movable, is_proved)
    if ports is None or not cache.make_room(now):
        return None
    repeated = {at for at, trait in enumerate(traits) if not trait or trait in precedent.traits}
    changing = {
        at
        for at, (op, trait) in enumerate(zip(signature.ops, traits, strict=True))
        if trait and at not in repeated and precedent.has_but_for_numbers(op, trait)
    }
    live, frozen = live_tasks(signature, repeated | changing, is_proved), FrozenTasks(setup.vouched)
    built = Built(
        setup.name,
        recorder,
        signature,
        note,
        ports,
        live,
        live & precedent.moving(signature.ops, traits),
        changing - live,
        gradients,
        setup.recompute,
        frozen.call,
    )
    if proved is not None:
        proved.proof.states += frozen.states()
    cache.notes.remove(precedent)
    cache.recordings.append(built)
    return built

"""Decides for each call whether to run the function, record it or replay it."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar

from ...devices.arguments import as_count
from ...devices.replay.recorder import Recorder
from ...scheduler.errors import CaptureError
from ...scheduler.threads import refuse_inside_task, this_thread
from ..core.modes import current_precision, tracking
from . import comparison, trees
from .bindings import binding_guards
from .take import Array, Take, detached
from .variant import Variant

P = ParamSpec("P")
R = TypeVar("R")

# After this many calls in a row without a replay, the user is told.
PATIENCE = 50


class CapturedStep(Generic[P, R]):
    """A function that is replayed. Made by `bf.capture`."""

    def __init__(
        self, fn: Callable[P, R], check: bool, max_recordings: int, recompute: bool | None = None
    ) -> None:
        if not callable(fn):
            raise TypeError(f"capture takes a function, not {fn!r}")
        functools.update_wrapper(self, fn, updated=())
        self._fn = fn
        self._name = getattr(fn, "__name__", type(fn).__name__)
        self._check = bool(check)
        self._recompute = None if recompute is None else bool(recompute)
        self._limit = as_count("max_recordings", max_recordings)
        self._variants: list[Variant] = []  # the most recently used first
        self._lock = threading.Lock()  # a recording has one set of input Blobs
        self._counts = {"plain_calls": 0, "recordings": 0, "replays": 0}
        self._calls_since_replay = 0

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        thread = this_thread()
        if thread.recorder is not None:  # part of a larger step
            return self._fn(*args, **kwargs)
        if thread.task is not None:
            refuse_inside_task("call a captured step")
        leaves: list[Array] = []
        described = trees.describe(args, leaves), trees.describe(kwargs, leaves) if kwargs else ()
        key = (*described, tracking.get(), current_precision())
        with self._lock:
            result: R = self._call(key, (args, kwargs), leaves)
        return result

    def stats(self) -> dict[str, int]:
        """How calls were served, and the size of the recordings that are kept."""
        with self._lock:
            kept = [variant.take.recording for variant in self._variants if variant.take]
            return self._counts | {
                "kept_recordings": len(kept),
                "tasks": sum(recording.task_count for recording in kept),
                "temporary_bytes": sum(recording.temporary_bytes for recording in kept),
                "planned_bytes": sum(a.nbytes for recording in kept for a in recording.arenas),
            }

    def clear(self) -> None:
        """Forget all recordings and free their memory, after changing something that they froze."""
        with self._lock:
            self._variants.clear()

    def _call(self, key: Hashable, arguments: Any, leaves: list[Array]) -> Any:
        variant = self._find(key, leaves)
        if variant is None:
            variant = Variant(key, leaves)
            result, guards = self._run_plainly(arguments)
            variant.note_first_call(guards, leaves)
            self._variants = [variant, *(old for old in self._variants if not old.lost_its_state)]
            self._trim()
            return result
        take = variant.take
        if take is None and variant.may_record(leaves):
            return self._record(variant, arguments, leaves)
        copied = variant.copied(leaves)
        if take is None or not take.suits(copied):
            return self._run_plainly(arguments)[0]
        self._counts["replays"] += 1
        self._calls_since_replay = 0
        return take.replay(copied)

    def _find(self, key: Hashable, leaves: list[Array]) -> Variant | None:
        """A recording if one applies, or else a variant that has had its first call."""
        found = None
        for variant in self._variants:
            if (found is None or variant.take) and variant.applies(key, leaves):
                found = variant
                if variant.take:
                    break
        if found is not None and found is not self._variants[0]:
            self._variants.remove(found)
            self._variants.insert(0, found)
        return found

    def _run_plainly(self, arguments: Any) -> tuple[Any, list[Callable[[], bool]]]:
        self._counts["plain_calls"] += 1
        self._calls_since_replay += 1
        if self._calls_since_replay == PATIENCE and not self._check:
            self._warn(
                f"was called {PATIENCE} times without a replay: a shape, a Python argument or "
                "some state differs in every call. Pass changing numbers as Tensors."
            )
        args, kwargs = arguments
        recorder = Recorder(taking=False)
        with recorder.listening():
            result = trees.mapped(self._fn(*args, **kwargs), detached)
        return result, recorder.assumptions.guards

    def _record(self, variant: Variant, arguments: Any, leaves: list[Array]) -> Any:
        self._counts["recordings"] += 1
        take = Take(self._fn, arguments, leaves, variant.pin(leaves))
        variant.note_recording(take)
        leaves = variant.copied(leaves)
        if not take.suits(leaves):
            variant.give_up()
            raise CaptureError(
                f"the captured step {self._name!r} changes memory that it reaches both as an "
                "argument and in another way. Pass it once, or a clone()."
            )
        if variant.replaces_its_state(take):
            variant.give_up()
            result = take.run_once(leaves)
            self._warn(
                "cannot be replayed: it replaces a Tensor that it has read, as in `h = f(h)`. "
                "Write `h.copy_(f(h))`, or pass the Tensor in and return the new one."
            )
            return result
        if self._check:
            summary = comparison.summarize(take)
            result = take.run_once(leaves)
            variant.summary = variant.summary or summary
            comparison.compare(self._name, variant.summary, summary)
            return result
        try:
            take.prepare(self._name, self._recompute)
        except BaseException:
            take.run_once(leaves)
            raise
        variant.keep(take, binding_guards(self._fn, take.outside))
        self._trim()
        return take.replay(leaves)

    def _trim(self) -> None:
        """Recordings and first calls are limited apart, so that odd calls evict no recording."""
        recorded = [variant for variant in self._variants if variant.take is not None]
        waiting = [variant for variant in self._variants if variant.take is None]
        for variant in (*recorded[self._limit :], *waiting[4 * self._limit :]):
            self._variants.remove(variant)

    def _warn(self, what: str) -> None:
        warnings.warn(f"the captured step {self._name!r} {what}", RuntimeWarning, stacklevel=5)


def capture(
    fn: Callable[P, R],
    *,
    check: bool = False,
    max_recordings: int = 8,
    recompute: bool | None = None,
) -> CapturedStep[P, R]:
    """Wrap `fn`, so that its tasks are recorded once and then replayed without running it.

    Python values that it closes over are frozen; `check=True` runs it at every call, and raises
    `CaptureError` where a replay would have differed. Its results are detached. `recompute` says
    whether cheap tasks run twice to save memory; by default they do in steps of over 1 GiB.
    """
    return CapturedStep(fn, check, max_recordings, recompute)

"""Copies that act as views, for the views that strides cannot describe.

                 write_back, right after each op that writes the mirror
    source ◀───────────────────────────────────────────────────────────── Mirror
           ─────────────────────────────────────────────────────────────▶
                 catch_up, at the mirror's next use after the source is written

`launch` and `blob_of` make these two calls, so they hold for every Tensor over either Blob. While
neither is written, a mirror costs what a plain copy does, and does not keep its source alive.
"""

from __future__ import annotations

import weakref
from _thread import RLock  # that of `threading` is Python, which a step would take for the user's
from collections.abc import Callable
from functools import partial
from typing import Any

from ..devices.assumptions import outside_step
from ..devices.blob import Blob
from ..devices.held import holders
from ..devices.storage import Storage
from ..devices.write_watchers import announce_write, watch
from ..ir.layout import Layout
from ..scheduler.constants import READ
from ..scheduler.errors import UsageError
from ..scheduler.threads import this_thread
from . import raw, views
from .base import ViewOf
from .modes import tracking
from .tensor import Tensor

# Each submits a copy from its first argument to its second.
Transfer = Callable[[Tensor, Tensor], object]


class Mirror(Blob):
    """A Blob that holds a rearranged copy of a part of another."""

    def __init__(
        self, x: Tensor, base: Tensor, layout: Layout, fetch: Transfer, store: Transfer
    ) -> None:
        """`base` is the Tensor that has the history of `x`."""
        plain: Blob = raw.allocate(x.device, layout)._blob
        self.device, self.storage, self.lease = plain.device, plain.storage, plain.lease
        plain.storage = None  # type: ignore[assignment]  # or its end would orphan the storage
        self._layout, self._fetch, self._store = layout, fetch, store
        source: Blob = x._blob
        self._source, self._source_layout = weakref.ref(source), x._layout
        self._base = weakref.ref(base)
        self._kept: object = None
        self._is_stale = self._is_busy = False
        self._catching_up = RLock()  # no other reader may get ahead of the copy
        self._guard = _Guard(self)
        self._transfer(source, to_source=False)
        # A source may be all that joins this mirror to another one, or to a source of its own.
        if isinstance(source, Mirror) or len(source.storage.before_write or ()) > 1:
            self._keep_source()

    @property
    def source(self) -> Blob | None:
        """None once nothing else can reach it. From then on this is a Blob like any other."""
        return self._source()

    def catch_up(self) -> None:
        """Before each use."""
        if (source := self._source()) is not None and this_thread().task is None:
            with self._catching_up:
                if not self._is_busy:
                    self._catch_up(source)

    def _catch_up(self, source: Blob) -> None:
        self._is_busy = True
        try:
            if isinstance(source, Mirror):
                source.catch_up()
            if self._is_older_than_step():
                self._catch_up_in_step(source)
            elif self._is_stale and not _has_held_tasks():
                self._transfer(source, to_source=False)
        finally:
            self._is_busy = False
        if not self._guard.is_set:
            self._guard.set(self.storage)

    def begin_write(self) -> None:
        if self._is_busy or self._source() is None:
            return
        if self._source_layout.repeats:
            raise ValueError(
                "elements of this tensor share memory, as after expand, so it cannot be changed "
                "in place. Change a clone()."
            )
        if self._is_older_than_step():
            _run_step_plainly("writes through")
        self._guard.lift()

    def write_back(self) -> None:
        if self._is_busy or (source := self.source) is None:
            return
        if self._is_stale:
            raise UsageError(
                "one op wrote both a tensor and a view of it that its layout makes a copy, so one "
                "of the writes is lost. Write them one after the other."
            )
        self._transfer(source, to_source=True)

    def before_write(self) -> None:
        """Of the source."""
        if not self._is_busy:
            self._keep_source()
            self._guard.lift()
            announce_write(self.storage)
            self._is_stale = True
            self.storage.version += 1  # for a backward pass that saved it

    def _keep_source(self) -> None:
        self._kept = self._source(), self._base()

    def _transfer(self, source: Blob, to_source: bool) -> None:
        own, other = raw.over(self, self._layout), raw.over(source, self._source_layout)
        self._guard.lift()
        was_busy, self._is_busy = self._is_busy, True
        try:
            self._store(own, other) if to_source else self._fetch(other, own)
        finally:
            self._is_busy = was_busy
        self._is_stale = False
        watch(source.storage, self)

    def _is_older_than_step(self) -> bool:
        recorder = this_thread().recorder
        return recorder is not None and self.storage.serial <= recorder.first_serial

    def _catch_up_in_step(self, source: Blob) -> None:
        """A recording has no copy to or from such a mirror, which the next call may not bring."""
        recorder = this_thread().recorder
        if recorder.assumptions.is_new(self.storage):
            recorder.assumptions.require(partial(_caught_up, weakref.ref(self)), "a view")
        if not self._is_stale:
            return
        if recorder.accesses.get(source.storage, READ) != READ or self.storage in recorder.accesses:
            _run_step_plainly("changes the base of, and then reads,")
        with outside_step():
            self._transfer(source, to_source=False)


def _has_held_tasks() -> bool:
    """Whether a step's Python has ended, and a task from here would get ahead of the step's."""
    thread = this_thread()
    return thread.recorder is None and any(
        each.thread is thread and each.taking for each in holders
    )


def _caught_up(reference: Callable[[], Mirror | None]) -> bool:
    if (mirror := reference()) is not None:
        mirror.catch_up()
    return True


def _run_step_plainly(action: str) -> None:
    recorder = this_thread().recorder
    recorder.assumptions.forbid(f"{action} a view from outside that its layout makes a copy")
    recorder.release()


class _Guard:
    """Refuses the writes that do not come through `launch`, since no write back follows them."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = weakref.ref(mirror)
        self._watchers: Any = None  # the storage's own list
        self.is_set = False

    def set(self, storage: Storage) -> None:
        self._watchers = storage.before_write = [weakref.ref(self), *(storage.before_write or ())]
        self.is_set = True

    def lift(self) -> None:
        if self._watchers is not None and self.is_set:
            del self._watchers[0]
        self.is_set = False

    def before_write(self) -> None:
        mirror = self._mirror()
        if mirror is not None and mirror.source is not None:
            mirror.storage.before_write = self._watchers  # they have yet to be called
            raise UsageError(
                "this tensor is a view that its layout makes a copy, so a write by exec, "
                "Blob.copy_from or another library would not reach its base. Pass the base, or a "
                "clone() of the view."
            )
        self._watchers, self.is_set = None, False


def origin_of(blob: Blob) -> Blob:
    """The Blob that it mirrors, perhaps through others; or else itself."""
    while isinstance(blob, Mirror) and (source := blob.source) is not None:
        blob = source
    return blob


def is_mirrored(storage: Storage) -> bool:
    """Whether a write to it would show in a mirror that does not hold its Blob."""
    return any(isinstance(watcher(), Mirror) for watcher in storage.before_write or ())


def reflect(
    x: Tensor, layout: Layout, fetch: Transfer, store: Transfer, again: Callable[[Tensor], Tensor]
) -> Tensor:
    """A Tensor over a new mirror of `x`, with no gradient yet. `again` is as in `make_view`."""
    view = views.view_of(x, again)
    base = view.base
    assert base is not None
    result = raw.over(Mirror(x, base, layout, fetch, store), layout)
    result._view = ViewOf(weakref.ref(base), *view[1:]) if tracking.get() else views.untracked(x)
    return result

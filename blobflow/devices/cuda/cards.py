"""What the devices of a process share: the current card, peer access, and the cards' streams."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from cupy.cuda import runtime

from ...scheduler.errors import DeviceUnavailableError
from . import libcuda

OLDEST_CARD = (7, 5)
_COMPUTE_CAPABILITY = 75, 76  # cudaDevAttrComputeCapabilityMajor, and Minor
_ALREADY_ENABLED = 704  # cudaErrorPeerAccessAlreadyEnabled


class _Stream(Protocol):
    ordinal: int

    def finish(self) -> None: ...


_lock = threading.Lock()
_opened: set[int] = set()
_streams: weakref.WeakSet[_Stream] = weakref.WeakSet()
_thread = threading.local()


def open_card(ordinal: int) -> None:
    """Refuses one that cannot run our kernels, and lets it copy directly to the others in use."""
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise DeviceUnavailableError(f"CUDA is not available: {error}") from error
    if ordinal >= count:
        raise DeviceUnavailableError(f"there is no cuda:{ordinal}; {count} GPU(s) are visible")
    found = capability_of(ordinal)
    if found < OLDEST_CARD:
        name = runtime.getDeviceProperties(ordinal)["name"].decode()
        raise DeviceUnavailableError(
            f"cuda:{ordinal} is a {name} (sm_{found[0]}{found[1]}), and blobflow needs "
            f"sm_{OLDEST_CARD[0]}{OLDEST_CARD[1]} or later."
        )
    with _lock:
        for other in _opened - {ordinal} if ordinal not in _opened else ():
            _enable_access(ordinal, other)
            _enable_access(other, ordinal)
        _opened.add(ordinal)


def capability_of(ordinal: int) -> tuple[int, int]:
    major, minor = (runtime.deviceGetAttribute(each, ordinal) for each in _COMPUTE_CAPABILITY)
    return major, minor


@contextmanager
def on_card(ordinal: int) -> Iterator[None]:
    """Afterwards the thread's earlier card is current again, if anybody has used that card.

    To select a card opens a context on it, which takes some 500 MB. Threads start on card 0.
    """
    earlier = runtime.getDevice()
    runtime.setDevice(ordinal)
    try:
        yield
    finally:
        if earlier != ordinal and _is_in_use(earlier):
            runtime.setDevice(earlier)


def avoid_new_context(ordinal: int) -> None:
    """Before a call that works on any card, but would open a context on the current one."""
    if not hasattr(_thread, "has_context"):
        _thread.has_context = True
        if not _is_in_use(runtime.getDevice()):
            runtime.setDevice(ordinal)


def add_stream(stream: _Stream) -> None:
    with _lock:
        _streams.add(stream)


def remove_stream(stream: _Stream) -> None:
    with _lock:
        _streams.discard(stream)


def finish_streams(ordinal: int) -> None:
    """Of all devices on a card. To synchronize the card would spoil any capture on it."""
    with _lock:
        streams = [stream for stream in _streams if stream.ordinal == ordinal]
    for stream in streams:
        stream.finish()


def _is_in_use(ordinal: int) -> bool:
    return ordinal in _opened or libcuda.has_context(ordinal)


def _enable_access(ordinal: int, peer: int) -> None:
    if runtime.deviceCanAccessPeer(ordinal, peer):
        try:
            with on_card(ordinal):
                runtime.deviceEnablePeerAccess(peer)
        except runtime.CUDARuntimeError as error:
            if error.status != _ALREADY_ENABLED:  # by another library
                raise

"""What happens to queues when the process forks or ends."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import traceback
import weakref
from collections.abc import Callable

from . import engine, failures, waiting
from .queue import Queue

# After Ctrl-C, how long the end of the program waits for tasks that had already started.
GRACE_SECONDS = 1.0

_threads: weakref.WeakKeyDictionary[Queue, list[threading.Thread]] = weakref.WeakKeyDictionary()


def start_thread(queue: Queue, name: str, target: Callable[..., object], *args: object) -> None:
    """Start a thread that serves `queue` and returns when it is retired and empty."""
    thread = threading.Thread(target=target, args=args, name=f"blobflow {name}", daemon=True)
    thread.start()
    _threads.setdefault(queue, []).append(thread)  # only a started thread can be joined


def shut_down(queue: Queue, timeout: float | None = None) -> None:
    """Refuse new tasks, finish the pending ones, and end the queue's threads."""
    queue.closed = True
    queue.retire()
    waiting.drain(queue, sys.maxsize, timeout)
    for thread in _threads.pop(queue, ()):
        thread.join()


def abandon(queues: list[Queue]) -> None:
    """After Ctrl-C: drop what has not started, and do not hang on what has."""
    for queue in queues:
        queue.drop_queued()
    for queue in queues:
        try:
            shut_down(queue, GRACE_SECONDS)
        except TimeoutError:
            print(f"blobflow: left a running task behind on {queue.name}", file=sys.stderr)


@atexit.register
def finish_at_exit() -> None:
    queues = list(_threads)
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    try:
        if not (interrupted or any(queue.interrupted for queue in queues)):
            # The devices stay open, for the program's own exit handlers.
            for queue in queues:
                waiting.drain(queue, engine.last_id())
            queues = []
    except KeyboardInterrupt:
        pass
    abandon(queues)
    for error in failures.take_all_errors():
        print("blobflow: the program ended without seeing this failure:", file=sys.stderr)
        traceback.print_exception(error)


def _after_fork() -> None:
    for queue in list(_threads):
        queue.inherited = True
    _threads.clear()
    failures.forget_inherited()


os.register_at_fork(after_in_child=_after_fork)

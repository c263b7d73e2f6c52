"""`check=True`: catches wrong declarations that the context cannot prevent. It is slow."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from ..scheduler.errors import AccessError
from ..scheduler.terms import OVERWRITE, READ
from .memory import POISON, poison


def run_checked(fn: Callable[[Any], Any], accesses: dict[Any, int], space: Any, ctx: Any) -> Any:
    reachable = {storage: mode for storage, mode in accesses.items() if storage.space is space}
    sums = {storage: _checksum(storage) for storage, mode in reachable.items() if mode == READ}
    promised = [
        storage
        for storage, mode in reachable.items()
        if mode == OVERWRITE and _can_tell_poison(storage.geometry[1])
    ]
    for storage in promised:
        poison(_bytes(storage))

    result = fn(ctx)

    for storage, before in sums.items():
        if _checksum(storage) != before:
            raise AccessError(f"the task changed {storage.label()}, which it declared as read")
    for storage in promised:
        width = storage.geometry[1].itemsize
        poisoned = _on_host(_bytes(storage)).reshape(-1, width) == POISON * (width // 2)
        if unwritten := int(poisoned.all(axis=1).sum()):
            raise AccessError(
                f"the task left {unwritten} of the {len(poisoned)} elements of {storage.label()} "
                "unwritten, though it declared it in overwrites"
            )
    return result


def _can_tell_poison(dtype: np.dtype[Any]) -> bool:
    """In a narrow integer the pattern is an everyday value."""
    return dtype.itemsize >= 4 or dtype.kind not in "biu"


def _bytes(storage: Any) -> Any:
    return storage.array().reshape(-1).view(np.uint8)


def _on_host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else array.get()


def _checksum(storage: Any) -> int:
    return zlib.crc32(_on_host(_bytes(storage)))

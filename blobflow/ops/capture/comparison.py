"""`check=True`: describes a recording so that two can be compared, and says where they differ."""

from __future__ import annotations

import functools
import itertools
import zlib
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from ...devices.blob import Blob
from ...devices.storage import HOST, Region, Storage
from ...scheduler.errors import CaptureError
from ...scheduler.origins import locate
from ..core.mixed import CAST_WEIGHT
from ..core.tensor import Tensor
from . import trees
from .take import Take

_PLAIN = (bool, int, float, complex, str, bytes, type(None), np.generic, np.dtype)
_DEPTH = 6


class Line(NamedTuple):
    what: str
    content: Any


def summarize(take: Take) -> list[Line]:
    describer = _Describer(take)
    lines = [
        Line(
            f"task {step.name!r} at {locate(step.origin)}",
            # The function of a task that is not frozen is still the one made by the recorded call.
            (describer.value(step.fn), describer.value(tuple(step.accesses.items()))),
        )
        for step in take.recorder.steps
        if step.name != CAST_WEIGHT  # it comes and goes, and a replay knows when
    ]
    return [*lines, Line("the result", repr(trees.mapped(take.result, describer.value)))]


def compare(name: str, recorded: list[Line], now: list[Line]) -> None:
    for old, new in itertools.zip_longest(recorded, now):
        if old == new:
            continue
        if old.what != new.what:
            problem = f"{new.what} comes where the recording has {old.what}"
        else:
            before, after = _first_difference(old.content, new.content)
            problem = f"{new.what} has {after} where the recording has {before}"
        raise CaptureError(
            f"a replay of {name!r} would be stale: {problem}. Pass what changes as an argument, or "
            "keep it in a Tensor and change that in place."
        )


def _first_difference(old: Any, new: Any) -> tuple[Any, Any]:
    if isinstance(old, tuple) and isinstance(new, tuple) and len(old) == len(new):
        return next(_first_difference(a, b) for a, b in zip(old, new, strict=True) if a != b)
    return old, new


class _Describer:
    def __init__(self, take: Take) -> None:
        self.outside = set(take.outside) - {blob.storage for blob in take.inputs}
        self.numbers: dict[Storage, int] = {}

    def value(self, item: Any, depth: int = _DEPTH) -> Any:
        if isinstance(item, _PLAIN):
            return repr(item)
        if isinstance(item, Storage):
            return self._storage(item)
        if isinstance(item, (Blob, Region, Tensor)):
            region: Any = getattr(item, "_region", item)
            return self._storage(region.storage), getattr(region, "geometry", None)
        if isinstance(item, np.ndarray):
            return f"an array with checksum {zlib.crc32(item.tobytes()):08x}"
        parts = _parts(item) if depth else None
        if parts is None:
            return type(item).__name__
        return tuple(self.value(part, depth - 1) for part in parts)

    def _storage(self, storage: Storage) -> str:
        if storage in self.outside:
            return f"{storage.label()} #{storage.serial}"
        number = self.numbers.setdefault(storage, len(self.numbers))
        described = f"{storage.label()}, the step's number {number}"
        if storage.space is HOST and storage.block is not None and storage.version == 0:
            described += f", with checksum {zlib.crc32(storage.array().tobytes()):08x}"
        return described


def _parts(item: Any) -> Any:
    """What a recording freezes of `item`. A list or dict that a task refers to stays live."""
    if isinstance(item, tuple):
        return item
    if isinstance(item, functools.partial):
        return item.func, *item.args, *item.keywords.items()
    if isinstance(item, MethodType):
        return (item.__func__,)
    if isinstance(item, FunctionType):
        cells = [cell.cell_contents for cell in item.__closure__ or () if _is_filled(cell)]
        return item.__qualname__, item.__defaults__, *cells
    return item.frozen_parts() if hasattr(item, "frozen_parts") else None


def _is_filled(cell: Any) -> bool:
    return bool(cell != CellType())

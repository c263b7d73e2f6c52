"""`x[key]` and `x[key] = value`."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import assignment, views
from .tensor import Tensor


def get_item(x: Tensor, key: Any) -> Tensor:
    parts = key if isinstance(key, tuple) else (key,)
    for part in parts:
        if not _is_basic(part):
            raise TypeError(f"a tensor is indexed by integers, slices, None and ..., not {part!r}")
    return views.basic_index(x, parts)


def set_item(x: Tensor, key: Any, value: Any) -> None:
    assignment.assign(get_item(x, key), value)


def _is_basic(part: Any) -> bool:
    if part is None or part is Ellipsis:
        return True
    return isinstance(part, (int, np.integer, slice)) and not isinstance(part, bool)

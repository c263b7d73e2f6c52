"""Notices when a variable that the captured function names is bound to another Tensor or Blob."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Container
from functools import partial
from types import CellType
from typing import Any

from ...devices.blob import Blob
from ..core.tensor import Tensor
from .take import blob_of


def binding_guards(fn: Callable[..., Any], used: Container[Any]) -> list[Callable[[], bool]]:
    """For the closed-over and global variables whose memory is among the `used` storages."""
    function = inspect.unwrap(getattr(fn, "__func__", fn))
    if not inspect.isfunction(function):
        return []
    variables: list[Callable[[], Any]] = [
        *(partial(_content, cell) for cell in function.__closure__ or ()),
        *(partial(function.__globals__.get, name) for name in function.__code__.co_names),
    ]
    return [
        partial(_is_still, variable, weakref.ref(value))
        for variable in variables
        if isinstance(value := variable(), (Tensor, Blob)) and blob_of(value).storage in used
    ]


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # unbound
        return None


def _is_still(variable: Callable[[], Any], value: Callable[[], Any]) -> bool:
    return variable() is value()

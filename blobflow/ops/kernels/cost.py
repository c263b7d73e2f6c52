"""Marks the kernels that a replay may run twice instead of keeping their results."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

Function = TypeVar("Function", bound=Callable[..., object])


def cheap(kernel: Function) -> Function:
    """For a kernel that passes over its operands once, and always gives the same bits."""
    vars(kernel)["is_cheap"] = True
    return kernel

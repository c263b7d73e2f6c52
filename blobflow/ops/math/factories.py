"""New Tensors: ranges, and Tensors like others."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...devices.arguments import as_count, check_holds
from ...devices.registry import resolve
from ..core import creation, raw
from ..core.creation import Where
from ..core.launch import launch
from ..core.tensor import Tensor
from ..dtypes import FLOATS, float32, int64, tensor_dtype
from ..kernels import sequences
from . import logic

empty = creation.zeros  # zeros cost nothing if a task overwrites them first


def from_numpy(ndarray: np.ndarray[Any, Any]) -> Tensor:
    """A snapshot on the CPU. It does not share the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise TypeError(f"from_numpy takes a NumPy array, not {type(ndarray).__name__}")
    return creation.tensor(ndarray)


def zeros_like(
    input: Tensor, *, dtype: Any = None, device: Where = None, requires_grad: bool = False
) -> Tensor:
    raw.check_tensors("zeros_like", input)
    target = input.device if device is None else resolve(device)
    target._queue.check_usable()
    dtype = input.dtype if dtype is None else tensor_dtype(dtype)
    return raw.new(target, input.shape, dtype, input._layout.order).requires_grad_(requires_grad)


empty_like = zeros_like


def ones_like(
    input: Tensor, *, dtype: Any = None, device: Where = None, requires_grad: bool = False
) -> Tensor:
    return full_like(input, 1, dtype=dtype, device=device, requires_grad=requires_grad)


def full_like(
    input: Tensor,
    fill_value: float,
    *,
    dtype: Any = None,
    device: Where = None,
    requires_grad: bool = False,
) -> Tensor:
    value = creation.as_number("full_like", fill_value)
    result = zeros_like(input, dtype=dtype, device=device, requires_grad=requires_grad)
    check_holds(result.dtype, value)
    return raw.copy_into(result, value, "fill")


def arange(
    start: float,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: Any = None,
    device: Where = None,
    requires_grad: bool = False,
) -> Tensor:
    """From `start` up to `end`, or from 0 up to the only argument; int64 or float32 by default."""
    given = (0, start, step) if end is None else (start, end, step)
    start, end, step = (creation.as_number("arange", number) for number in given)
    if step == 0 or not math.isfinite(start + end + step):
        raise ValueError(f"arange cannot go from {start} to {end} in steps of {step}")
    whole = isinstance(start + end + step, int)
    count = max(0, int(-((start - end) // step)) if whole else math.ceil((end - start) / step))
    dtype = (int64 if whole else float32) if dtype is None else tensor_dtype(dtype)
    if dtype not in FLOATS and dtype.kind not in "iu":
        raise TypeError(f"arange cannot count in {dtype}")
    for value in (start, start + (count - 1) * step) if count else ():
        check_holds(dtype, value)
        check_holds(int64 if whole else dtype, value)
    result = creation.zeros(count, device=device, dtype=dtype, requires_grad=requires_grad)
    launch("arange", sequences.ramp, (), (result,), start if whole else float(start), step)
    return result


def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: Any = None,
    device: Where = None,
    requires_grad: bool = False,
) -> Tensor:
    n, m = as_count("n", n, 0), as_count("m", n if m is None else m, 0)
    result = creation.zeros((n, m), device=device, dtype=dtype, requires_grad=requires_grad)
    rows, columns = (arange(size, device=result.device) for size in (n, m))
    return logic.EQ.into(result, raw.reshape(rows, (n, 1)), columns)

"""The dtypes of Tensors, and PyTorch's rules for mixing them."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ..devices.arguments import DType, as_dtype
from ..devices.bfloat import is_bfloat16, load_bfloat16

__all__ = ["bfloat16", "boolean", "float16", "float32", "float64", "int32", "int64", "uint8"]

float16: DType = np.dtype("float16")
float32: DType = np.dtype("float32")
float64: DType = np.dtype("float64")
uint8: DType = np.dtype("uint8")
int32: DType = np.dtype("int32")
int64: DType = np.dtype("int64")
boolean: DType = np.dtype("bool")

if TYPE_CHECKING:
    bfloat16: DType
else:

    def __getattr__(name):
        if name == "bfloat16":  # importing this name into a module of ours would slow every start
            return load_bfloat16()
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


_NUMPY_FLOATS = frozenset((float16, float32, float64))


class _Floats:
    def __contains__(self, dtype: DType) -> bool:
        return dtype in _NUMPY_FLOATS or is_bfloat16(dtype)


FLOATS = _Floats()


def float_info(dtype: DType) -> Any:
    if not is_bfloat16(dtype):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


def tensor_dtype(dtype: Any) -> DType:
    result = as_dtype(dtype)
    if result not in FLOATS and result.kind not in "biu":
        raise TypeError(
            f"a Tensor holds floats of up to 64 bits, integers or booleans, not {result}"
        )
    return result


def widened(dtype: DType) -> DType:
    """The dtype that arithmetic on `dtype` is carried out in."""
    return float32 if dtype.itemsize == 2 and dtype in FLOATS else dtype


def category(dtype: DType) -> int:
    """Booleans are below integers, and integers below floats."""
    return 2 if dtype in FLOATS else 0 if dtype == boolean else 1


@cache
def promote(*dtypes: DType) -> DType:
    """The smallest dtype that holds all those of the highest category: an int widens no float."""
    highest = max(map(category, dtypes))
    rivals = {dtype for dtype in dtypes if category(dtype) == highest}
    if len(rivals) == 1:
        return rivals.pop()
    result = np.result_type(*map(widened, rivals))  # neither 16-bit float holds the other
    if category(result) != highest:
        names = " and ".join(sorted(map(str, rivals)))
        raise TypeError(f"no integer dtype holds {names}; convert one with to()")
    return result


def result_type(*tiers: Iterable[DType]) -> DType:
    """For operands in tiers of falling say. A later tier counts only with a higher category."""
    # Of equal categories, `max` takes the first.
    return max((promote(*dtypes) for dtypes in map(tuple, tiers) if dtypes), key=category)


def as_float(dtype: DType) -> DType:
    """What a function such as `exp` gives for `dtype`."""
    return dtype if dtype in FLOATS else float32


def require_float(op: str, **tensors: Any) -> None:
    """All of `tensors` that are not None must have the same floating dtype."""
    found = {tensor.dtype for tensor in tensors.values() if tensor is not None}
    if len(found) > 1 or (found and found.pop() not in FLOATS):
        listed = ", ".join(f"{name} is {x.dtype}" for name, x in tensors.items() if x is not None)
        raise TypeError(f"{op} needs one floating dtype, but {listed}")

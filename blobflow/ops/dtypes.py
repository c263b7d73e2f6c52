"""The dtypes of Tensors, and NumPy's promotion rules extended to bfloat16."""

from __future__ import annotations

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


@cache
def promote(*kinds: Any) -> DType:
    """The result of mixing dtypes and Python scalars, which are named "bool", "int" or "float"."""
    scalars = {"bool": False, "int": 0, "float": 0.0}
    arrays = [kind for kind in kinds if not isinstance(kind, str)]
    # bfloat16 promotes as float16 does, but neither of the two holds the other.
    result = np.result_type(
        *(float16 if is_bfloat16(kind) else kind for kind in arrays),
        *(scalars[kind] for kind in kinds if isinstance(kind, str)),
    )
    if result == float16 and any(map(is_bfloat16, arrays)):
        return float32 if float16 in arrays else load_bfloat16()
    return result


def as_float(dtype: DType) -> DType:
    """What a function such as `exp` gives for `dtype`."""
    return dtype if dtype in FLOATS else np.result_type(dtype, float16)


def require_float(op: str, **tensors: Any) -> None:
    """All of `tensors` that are not None must have the same floating dtype."""
    found = {name: tensor.dtype for name, tensor in tensors.items() if tensor is not None}
    if len(set(found.values())) > 1 or any(dtype not in FLOATS for dtype in found.values()):
        listed = ", ".join(f"{name} is {dtype}" for name, dtype in found.items())
        raise TypeError(f"{op} needs one floating dtype, but {listed}")

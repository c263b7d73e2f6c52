"""Comparisons, and logical and bitwise operators. None of them has a gradient."""

from __future__ import annotations

import numpy as np

from ...devices.arguments import DType
from ..core import raw
from ..core.pointwise import Operand, Pointwise, comparing, exact
from ..core.tensor import Tensor
from ..dtypes import boolean, widened


def _truth(dtype: DType) -> tuple[DType, DType]:
    return boolean, boolean


EQ = Pointwise("eq", np.equal, "a == b", typing=comparing)
NE = Pointwise("ne", np.not_equal, "a != b", typing=comparing)
LT = Pointwise("lt", np.less, "a < b", typing=comparing)
LE = Pointwise("le", np.less_equal, "a <= b", typing=comparing)
GT = Pointwise("gt", np.greater, "a > b", typing=comparing)
GE = Pointwise("ge", np.greater_equal, "a >= b", typing=comparing)
ISNAN = Pointwise("isnan", np.isnan, "a != a", typing=comparing)
ISINF = Pointwise("isinf", np.isinf, "a == a && a - a != 0", typing=comparing)
ISFINITE = Pointwise("isfinite", np.isfinite, "a - a == 0", typing=comparing)
LOGICAL_AND = Pointwise("logical_and", np.logical_and, "a && b", typing=_truth)
LOGICAL_OR = Pointwise("logical_or", np.logical_or, "a || b", typing=_truth)
LOGICAL_XOR = Pointwise("logical_xor", np.logical_xor, "a != b", typing=_truth)
LOGICAL_NOT = Pointwise("logical_not", np.logical_not, "!a", typing=_truth)
BITWISE_AND = Pointwise("bitwise_and", np.bitwise_and, "a & b", typing=exact)
BITWISE_OR = Pointwise("bitwise_or", np.bitwise_or, "a | b", typing=exact)
BITWISE_XOR = Pointwise("bitwise_xor", np.bitwise_xor, "a ^ b", typing=exact)
BITWISE_NOT = Pointwise("bitwise_not", np.invert, "~a", typing=exact)


def _integer(dtype: DType) -> tuple[DType, DType]:
    if dtype.kind not in "iu":
        raise TypeError(f"needs integers, not {dtype}")
    return dtype, dtype


# C leaves a shift by the whole width undefined.
LEFT_SHIFT = Pointwise(
    "bitwise_left_shift", np.left_shift, "u64(b) < 8 * sizeof(A) ? u64(a) << b : 0", typing=_integer
)
RIGHT_SHIFT = Pointwise(
    "bitwise_right_shift",
    np.right_shift,
    "u64(b) < 8 * sizeof(A) ? a >> b : a < 0 ? -1 : 0",
    typing=_integer,
)


def eq(input: Tensor, other: Operand) -> Tensor:
    return EQ(*EQ.rounded(input, other))


def ne(input: Tensor, other: Operand) -> Tensor:
    return NE(*NE.rounded(input, other))


def lt(input: Tensor, other: Operand) -> Tensor:
    return LT(*LT.rounded(input, other))


def le(input: Tensor, other: Operand) -> Tensor:
    return LE(*LE.rounded(input, other))


def gt(input: Tensor, other: Operand) -> Tensor:
    return GT(*GT.rounded(input, other))


def ge(input: Tensor, other: Operand) -> Tensor:
    return GE(*GE.rounded(input, other))


def isnan(input: Tensor) -> Tensor:
    return ISNAN(input)


def isinf(input: Tensor) -> Tensor:
    return ISINF(input)


def isfinite(input: Tensor) -> Tensor:
    return ISFINITE(input)


def logical_not(input: Tensor) -> Tensor:
    return LOGICAL_NOT(input)


def logical_and(input: Operand, other: Operand) -> Tensor:
    return LOGICAL_AND(input, other)


def logical_or(input: Operand, other: Operand) -> Tensor:
    return LOGICAL_OR(input, other)


def logical_xor(input: Operand, other: Operand) -> Tensor:
    return LOGICAL_XOR(input, other)


def bitwise_and(input: Operand, other: Operand) -> Tensor:
    return BITWISE_AND(input, other)


def bitwise_or(input: Operand, other: Operand) -> Tensor:
    return BITWISE_OR(input, other)


def bitwise_xor(input: Operand, other: Operand) -> Tensor:
    return BITWISE_XOR(input, other)


def bitwise_not(input: Tensor) -> Tensor:
    raw.check_tensors("bitwise_not", input)
    return LOGICAL_NOT(input) if input.dtype == boolean else BITWISE_NOT(input)


def bitwise_left_shift(input: Operand, other: Operand) -> Tensor:
    return LEFT_SHIFT(input, other)


def bitwise_right_shift(input: Operand, other: Operand) -> Tensor:
    return RIGHT_SHIFT(input, other)


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether shapes and values are the same. It waits for both."""
    raw.check_tensors("equal", input)
    raw.check_tensors("equal", other, input)
    return input.shape == other.shape and bool(eq(input, other).all())


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """As `numpy.allclose`. It waits for both."""
    raw.check_tensors("allclose", input)
    raw.check_tensors("allclose", other, input)
    a, b = (x.numpy().astype(widened(x.dtype), copy=False) for x in (input, other))
    return bool(np.allclose(a, b, rtol, atol, equal_nan))

"""Powers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core import assignment
from ..core.pointwise import Operand, Pointwise, numeric
from ..core.tensor import Tensor
from ..dtypes import FLOATS
from . import unary


def _power(base: Any, exponent: Any) -> Any:
    if base.dtype.kind != "i":
        return base**exponent
    # NumPy would fail the task where a GPU cannot. Both round towards zero.
    negative = exponent < 0
    result = base ** np.where(negative, exponent & 1, exponent)
    return np.where(negative & (np.abs(base) != 1), 0, result)


_BASE_GRADIENT = Pointwise(
    "pow backward",
    lambda a, b, c: np.where(c == 0, 0, a * c * b ** (c - 1)),
    "c == 0 ? 0 : a * c * pow(b, c - 1)",
)
_EXPONENT_GRADIENT = Pointwise(
    "pow backward",
    lambda a, b, c: np.where((b == 0) & (c >= 0), 0, a * b**c * np.log(b)),
    "b == 0 && c >= 0 ? 0 : a * pow(b, c) * log(b)",
)
POW = Pointwise(
    "pow",
    _power,
    "power(a, b)",
    lambda g, a, b: _BASE_GRADIENT(g, a, b),
    lambda g, a, b: _EXPONENT_GRADIENT(g, a, b),
    typing=numeric,
)


def pow(input: Operand, exponent: Operand) -> Tensor:
    if isinstance(input, Tensor) and isinstance(exponent, (int, float)):
        if exponent == 2 and input.dtype in FLOATS:
            return unary.square(input)
        _check_exponent(input, exponent)
    return POW(input, exponent)


def pow_(input: Tensor, exponent: Operand) -> Tensor:
    _check_exponent(input, exponent)
    return assignment.update(POW, input, exponent)


def _check_exponent(x: Tensor, exponent: Operand) -> None:
    if isinstance(exponent, int) and exponent < 0 and x.dtype not in FLOATS:
        raise ValueError(f"pow cannot raise {x.dtype} to the negative power {exponent}")

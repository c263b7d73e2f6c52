"""The norm of many dense arrays together, and scaling them, on the interpreter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from ... import ir
from ...devices.arguments import DType
from ...ir.dtypes import boolean, float64, widened
from ..elementwise import Formula
from . import native, reduction
from .assembler import Summing
from .dataflow import Dataflow, Level

_ZERO, _PRODUCT = Formula(lambda zero: zero), Formula(lambda x, factor: x * factor)
_FACTOR = Formula(lambda norm, limit, guard: limit / (norm + guard))
# NaN spreads, so that it is not missed.
_SHRINKS = Formula(lambda factor: ir.where(factor >= 1, 0, 1))


def power_sum(arrays: Sequence[np.ndarray], result: np.ndarray, power: float) -> None:
    filled = [array.ravel("K") for array in arrays if array.size]
    if not filled:
        _ZERO.on_host([0.0, result], float64)
        return
    parts = native.empty((1, len(filled), 1), float64, result)
    for at, values in enumerate(filled):
        _powers(values.dtype, power)((values, parts[0, at]), values.shape, (0, 1))
    reduction.reduce(parts, result.reshape(1, 1), "max" if power == math.inf else "sum", 1)


def scale(arrays: Sequence[np.ndarray], norm: np.ndarray, limit: float, guard: float) -> None:
    def multiply() -> None:
        for array in arrays:
            _PRODUCT.on_host([array, factor, array], widened(array.dtype))

    factor, shrinks = native.empty((), float64, norm), native.empty((), boolean, norm)
    _FACTOR.on_host([norm, limit, guard, factor], float64)
    _SHRINKS.on_host([factor, shrinks], float64)
    native.run_if_any(shrinks, multiply)


@cache
def _powers(dtype: DType, power: float) -> Summing:
    flow = Dataflow()
    x = flow.convert(flow.load(0, dtype), widened(dtype))
    if power == math.inf:
        total = flow.reduce("max", flow.apply(abs, x))
    elif power == 2:
        total = flow.reduce("sum", flow.apply(lambda x: x * x, x))
    else:
        total = flow.reduce("sum", flow.apply(lambda x: abs(x) ** power, x))
    flow.store(1, float64, total, Level.REDUCED)
    return Summing(flow)

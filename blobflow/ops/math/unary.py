"""Elementwise functions of one Tensor."""

from __future__ import annotations

import math

import numpy as np

from ...devices.arguments import DType
from ..core import movement, raw
from ..core.pointwise import Pointwise, floating, same
from ..core.tensor import Tensor
from ..dtypes import FLOATS, boolean, int64


def _counting(dtype: DType) -> tuple[DType, DType]:
    return same(int64 if dtype == boolean else dtype)


# Gradients that would otherwise take several kernels: `a` is the result's gradient, `b` the result.
_RSQRT_GRADIENT = Pointwise("rsqrt backward", lambda a, b: -a * b**3 / 2, "-a * b * b * b / 2")
_TANH_GRADIENT = Pointwise("tanh backward", lambda a, b: a * (1 - b * b), "a * (1 - b * b)")
_SIGMOID_GRADIENT = Pointwise("sigmoid backward", lambda a, b: a * b * (1 - b), "a * b * (1 - b)")

EXP = Pointwise("exp", np.exp, "exp(a)", lambda g, y: g * y, typing=floating)
EXPM1 = Pointwise("expm1", np.expm1, "expm1(a)", lambda g, y: g * (y + 1), typing=floating)
LOG = Pointwise("log", np.log, "log(a)", lambda g, a: g / a, typing=floating)
LOG1P = Pointwise("log1p", np.log1p, "log1p(a)", lambda g, a: g / (a + 1), typing=floating)
LOG2 = Pointwise("log2", np.log2, "log2(a)", lambda g, a: g / a / math.log(2), typing=floating)
LOG10 = Pointwise("log10", np.log10, "log10(a)", lambda g, a: g / a / math.log(10), typing=floating)
SQRT = Pointwise("sqrt", np.sqrt, "sqrt(a)", lambda g, y: g / (2 * y), typing=floating)
RSQRT = Pointwise(
    "rsqrt",
    lambda a: 1 / np.sqrt(a),
    "rsqrt(a)",
    lambda g, y: _RSQRT_GRADIENT(g, y),
    typing=floating,
)
RECIPROCAL = Pointwise(
    "reciprocal", np.reciprocal, "1 / a", lambda g, y: -g * y * y, typing=floating
)
SQUARE = Pointwise("square", lambda a: a * a, "a * a", lambda g, a: g * a * 2, typing=_counting)
SIN = Pointwise("sin", np.sin, "sin(a)", lambda g, a: g * cos(a), typing=floating)
COS = Pointwise("cos", np.cos, "cos(a)", lambda g, a: -g * sin(a), typing=floating)
TAN = Pointwise("tan", np.tan, "tan(a)", lambda g, y: g * (1 + y * y), typing=floating)
TANH = Pointwise("tanh", np.tanh, "tanh(a)", lambda g, y: _TANH_GRADIENT(g, y), typing=floating)
SIGMOID = Pointwise(
    "sigmoid",
    lambda a: 1 / (1 + np.exp(-a)),
    "1 / (1 + exp(-a))",
    lambda g, y: _SIGMOID_GRADIENT(g, y),
    typing=floating,
)
ABS = Pointwise("abs", np.abs, "a <= 0 ? 0 - a : a", lambda g, a: g * sign(a))
SIGN = Pointwise(
    "sign",
    lambda a: (a > 0).astype(np.int8) - (a < 0),
    "(a > 0) - (a < 0)",
    lambda g: raw.new_like(g),
)
FLOOR = Pointwise("floor", np.floor, "floor(a)", lambda g: raw.new_like(g))
CEIL = Pointwise("ceil", np.ceil, "ceil(a)", lambda g: raw.new_like(g))
ROUND = Pointwise("round", np.rint, "rint(a)", lambda g: raw.new_like(g))
TRUNC = Pointwise("trunc", np.trunc, "trunc(a)", lambda g: raw.new_like(g))


def exp(input: Tensor) -> Tensor:
    return EXP(input)


def expm1(input: Tensor) -> Tensor:
    return EXPM1(input)


def log(input: Tensor) -> Tensor:
    return LOG(input)


def log1p(input: Tensor) -> Tensor:
    return LOG1P(input)


def log2(input: Tensor) -> Tensor:
    return LOG2(input)


def log10(input: Tensor) -> Tensor:
    return LOG10(input)


def sqrt(input: Tensor) -> Tensor:
    return SQRT(input)


def rsqrt(input: Tensor) -> Tensor:
    return RSQRT(input)


def reciprocal(input: Tensor) -> Tensor:
    return RECIPROCAL(input)


def square(input: Tensor) -> Tensor:
    return SQUARE(input)


def sin(input: Tensor) -> Tensor:
    return SIN(input)


def cos(input: Tensor) -> Tensor:
    return COS(input)


def tan(input: Tensor) -> Tensor:
    return TAN(input)


def tanh(input: Tensor) -> Tensor:
    return TANH(input)


def sigmoid(input: Tensor) -> Tensor:
    return SIGMOID(input)


def abs(input: Tensor) -> Tensor:
    return ABS(input)


def sign(input: Tensor) -> Tensor:
    return SIGN(input)


def floor(input: Tensor) -> Tensor:
    return _whole(FLOOR, input)


def ceil(input: Tensor) -> Tensor:
    return _whole(CEIL, input)


def round(input: Tensor) -> Tensor:
    return _whole(ROUND, input)


def trunc(input: Tensor) -> Tensor:
    return _whole(TRUNC, input)


def _whole(op: Pointwise, x: Tensor) -> Tensor:
    raw.check_tensors(op.name, x)
    return op(x) if x.dtype in FLOATS else movement.clone(x)

"""Elementwise arithmetic."""

from __future__ import annotations

import numpy as np

from ..core import fusion
from ..core.pointwise import Operand, Pointwise, dividing, numeric
from ..core.tensor import Tensor

ADD = Pointwise("add", np.add, "a + b", lambda g: g, lambda g: g)
SUB = Pointwise("sub", np.subtract, "a - b", lambda g: g, lambda g: -g, typing=numeric)
MUL = Pointwise("mul", np.multiply, "a * b", lambda g, b: g * b, lambda g, a: g * a)
DIV = Pointwise(
    "div", np.divide, "a / b", lambda g, b: g / b, lambda g, b, y: -g * y / b, typing=dividing
)
NEG = Pointwise("neg", np.negative, "-a", lambda g: -g, typing=numeric)


def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    if alpha != 1:
        other = other * alpha
    fused = fusion.with_residual(input, other, False)
    if fused is None:
        fused = fusion.with_residual(other, input, False)
    return ADD(input, other) if fused is None else fused


def sub(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    return SUB(input, other if alpha == 1 else other * alpha)


def mul(input: Operand, other: Operand) -> Tensor:
    return MUL(input, other)


def div(input: Operand, other: Operand) -> Tensor:
    return DIV(input, other)


def neg(input: Tensor) -> Tensor:
    return NEG(input)

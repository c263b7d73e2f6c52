"""Elementwise arithmetic."""

from __future__ import annotations

import numpy as np

from ..core import assignment, fusion, raw
from ..core.later import recipe_of
from ..core.pointwise import Operand, Pointwise, dividing, numeric
from ..core.tensor import Tensor

ADD = Pointwise("add", np.add, "a + b", lambda g: g, lambda g: g)
SUB = Pointwise("sub", np.subtract, "a - b", lambda g: g, lambda g: -g, typing=numeric)
MUL = Pointwise("mul", np.multiply, "a * b", lambda g, b: g * b, lambda g, a: g * a)
DIV = Pointwise(
    "div", np.divide, "a / b", lambda g, b: g / b, lambda g, b, y: -g * y / b, typing=dividing
)
FLOOR_DIVIDE = Pointwise(
    "floor_divide",
    np.floor_divide,
    "floor_divide(a, b)",
    lambda g: raw.new_like(g),
    lambda g: raw.new_like(g),
    typing=numeric,
)
REMAINDER = Pointwise(
    "remainder",
    np.remainder,
    "modulo(a, b)",
    lambda g: g,
    lambda g, a, b: -g * floor_divide(a, b),
    typing=numeric,
)
NEG = Pointwise("neg", np.negative, "-a", lambda g: -g, typing=numeric)


def add(input: Operand, other: Operand, *, alpha: float = 1) -> Tensor:
    if alpha != 1:
        other = other * alpha
    if recipe_of(input) is None and recipe_of(other) is None:
        return ADD(input, other)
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


def floor_divide(input: Operand, other: Operand) -> Tensor:
    """Integers divided by zero give 0."""
    return FLOOR_DIVIDE(input, other)


def remainder(input: Operand, other: Operand) -> Tensor:
    """With the sign of `other`, as Python's `%`."""
    return REMAINDER(input, other)


def neg(input: Tensor) -> Tensor:
    return NEG(input)


def add_(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return assignment.update(ADD, input, other if alpha == 1 else other * alpha)


def sub_(input: Tensor, other: Operand, *, alpha: float = 1) -> Tensor:
    return assignment.update(SUB, input, other if alpha == 1 else other * alpha)


def mul_(input: Tensor, other: Operand) -> Tensor:
    return assignment.update(MUL, input, other)


def div_(input: Tensor, other: Operand) -> Tensor:
    return assignment.update(DIV, input, other)

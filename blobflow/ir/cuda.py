"""Writes an expression in CUDA C."""

from __future__ import annotations

from .expression import (
    ARGUMENT_NAMES,
    Argument,
    Check,
    Constant,
    Expression,
    Select,
    is_truth,
    with_conversions,
)
from .primitives import PRIMITIVES

_NOT_FINITE = {"inf": "INF", "-inf": "-INF", "nan": "NOT_A_NUMBER"}


def to_cuda(node: Expression) -> str:
    """One C expression in a, b, c and d, which have the type `A`. It needs pointwise.cuh.

    Each step is converted to `A`, because C would widen small integers to int, and floats that
    meet a constant to double. A shared subexpression is repeated; the compiler computes it once.
    """
    if isinstance(node, Argument):
        return ARGUMENT_NAMES[node.index]
    if isinstance(node, Constant):
        return f"A({_NOT_FINITE.get(node.text, node.text)})"
    operands = [
        f"A({to_cuda(operand)})" if converted else to_cuda(operand)
        for operand, converted in with_conversions(node)
    ]
    if isinstance(node, Select):
        return "({} ? {} : {})".format(*operands)
    if isinstance(node, Check):
        return "({} ? {} : FAULT({}, 0, 0))".format(*operands, node.fault.name)
    text = PRIMITIVES[node.primitive].cuda.format(*operands)
    return f"bool({text})" if is_truth(node) else f"A({text})"

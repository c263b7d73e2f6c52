"""Compiles an expression to a Python function of NumPy arrays: the reference, and the CPU's code.

For `lambda x: x * x + (x * x > 1)` it writes:

    def evaluate(a):
        [k0] = constants(a.dtype)
        t1 = (a * a)
        return (t1 + _gt(t1, k0).astype(a.dtype))
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .expression import (
    ARGUMENT_NAMES,
    Argument,
    Call,
    Check,
    Constant,
    Expression,
    Select,
    nodes,
    with_conversions,
)
from .primitives import PRIMITIVES, Array

# Only with an operator does NumPy reuse the memory of a temporary operand for the result.
_OPERATORS = {
    "add": "({} + {})",
    "sub": "({} - {})",
    "mul": "({} * {})",
    "div": "({} / {})",
    "neg": "(-{})",
}
_FUNCTIONS = {f"_{name}": primitive.numpy for name, primitive in PRIMITIVES.items()}


def to_numpy(
    expression: Expression, arity: int, error_for: Callable[[int], Exception]
) -> Callable[..., Any]:
    """A function of `arity` arrays of one dtype. It raises `error_for(fault)` if a check fails.

    One primitive of all the arguments is that primitive's own function, which is often a ufunc.
    """
    if isinstance(expression, Call) and expression.operands == tuple(map(Argument, range(arity))):
        return PRIMITIVES[expression.primitive].numpy
    source, values = _source(expression, arity)

    @cache
    def constants(dtype: np.dtype[Any]) -> list[Array]:
        return [np.array(value).astype(dtype) for value in values]

    def check(fault: int, condition: Array, value: Array) -> Array:
        if not condition.all() and value.size:
            raise error_for(fault)
        return value

    names: dict[str, Any] = dict(_FUNCTIONS, constants=constants, check=check, where=np.where)
    # Capture and the scheduler tell the library's code from a user's by its module and file.
    names["__name__"] = __name__
    exec(compile(source, f"{__file__} (generated)", "exec"), names)
    evaluate: Callable[..., Any] = names["evaluate"]
    return evaluate


def _source(expression: Expression, arity: int) -> tuple[str, list[float]]:
    """Only shared values get a variable, so that all others are freed as soon as they are used."""
    order = nodes(expression)
    uses = Counter(operand for node in order for operand in node.operands)
    constants = [node for node in order if isinstance(node, Constant)]
    texts: dict[Expression, str] = {node: f"k{index}" for index, node in enumerate(constants)}
    lines = [f"[{', '.join(texts.values())}] = constants(a.dtype)"] if constants else []
    for node in order:
        if isinstance(node, Argument):
            texts[node] = ARGUMENT_NAMES[node.index]
        elif not isinstance(node, Constant):
            operands = [
                f"{texts[operand]}.astype(a.dtype)" if converted else texts[operand]
                for operand, converted in with_conversions(node)
            ]
            texts[node] = _step(node, operands)
            if uses[node] > 1:
                variable = f"t{len(lines)}"
                lines.append(f"{variable} = {texts[node]}")
                texts[node] = variable
    header = f"def evaluate({', '.join(ARGUMENT_NAMES[:arity])}):"
    source = "\n    ".join([header, *lines, f"return {texts[expression]}"])
    return source, [node.value for node in constants]


def _step(node: Call | Select | Check, operands: list[str]) -> str:
    listed = ", ".join(operands)
    if isinstance(node, Select):
        return f"where({listed})"
    if isinstance(node, Check):
        return f"check({node.fault.value}, {listed})"
    if node.primitive in _OPERATORS:
        return _OPERATORS[node.primitive].format(*operands)
    return f"_{node.primitive}({listed})"

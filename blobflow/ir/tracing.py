"""Builds an expression by calling a Python function on symbolic arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from enum import IntEnum
from typing import NoReturn

from .expression import ARGUMENT_NAMES, Argument, Call, Check, Constant, Expression, Select, nodes
from .primitives import PRIMITIVES


def _operator(primitive: str) -> Callable[[Scalar, Scalar | float], Scalar]:
    return lambda self, other: call(primitive, self, other)


def _both_ways(primitive: str) -> tuple[Callable[[Scalar, Scalar | float], Scalar], ...]:
    return _operator(primitive), lambda self, other: call(primitive, other, self)


class Scalar:
    """A value in a function that is being traced. Its operators, `==` too, build expressions."""

    def __init__(self, expression: Expression) -> None:
        self.expression = expression

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("sub")
    __mul__, __rmul__ = _both_ways("mul")
    __truediv__, __rtruediv__ = _both_ways("div")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("pow")
    __and__, __rand__ = _both_ways("and")
    __or__, __ror__ = _both_ways("or")
    __xor__, __rxor__ = _both_ways("xor")
    __lshift__, __rlshift__ = _both_ways("left_shift")
    __rshift__, __rrshift__ = _both_ways("right_shift")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))

    def __eq__(self, other: Scalar | float) -> Scalar:  # type: ignore[override]
        return call("eq", self, other)

    def __ne__(self, other: Scalar | float) -> Scalar:  # type: ignore[override]
        return call("ne", self, other)

    def __neg__(self) -> Scalar:
        return call("neg", self)

    def __abs__(self) -> Scalar:
        return call("abs", self)

    def __invert__(self) -> Scalar:
        return call("invert", self)

    def __bool__(self) -> NoReturn:
        raise TypeError("a traced value is not known yet: use where, &, | and ~, not if, and, or")


Definition = Callable[..., Scalar]


def arity(definition: Definition) -> int:
    return len(inspect.signature(definition).parameters)


def trace(definition: Definition) -> Expression:
    count = arity(definition)
    if not 1 <= count <= len(ARGUMENT_NAMES):
        raise TypeError(f"an expression takes 1 to {len(ARGUMENT_NAMES)} arguments, not {count}")
    return _expression(definition(*(Scalar(Argument(index)) for index in range(count))))


def _expression(value: Scalar | float) -> Expression:
    if isinstance(value, Scalar):
        return value.expression
    if not isinstance(value, int | float):
        raise TypeError(f"an expression is made of traced values and numbers, not {value!r}")
    return Constant(float(value) if isinstance(value, float) else int(value))


def call(primitive: str, *operands: Scalar | float) -> Scalar:
    if primitive not in PRIMITIVES:
        raise ValueError(f"there is no primitive {primitive!r}")
    return Scalar(Call(primitive, tuple(map(_expression, operands))))


def where(condition: Scalar, chosen: Scalar | float, other: Scalar | float) -> Scalar:
    branches = _expression(chosen), _expression(other)
    # NumPy computes both branches and C only one, so they would not fail alike.
    if any(isinstance(node, Check) for branch in branches for node in nodes(branch)):
        raise ValueError("a branch of where cannot fail: put the check around the where")
    return Scalar(Select((_expression(condition), *branches)))


def check(condition: Scalar, value: Scalar, fault: IntEnum) -> Scalar:
    """`value`; but the kernel fails with `fault` unless `condition` holds for all elements."""
    return Scalar(Check(fault, (_expression(condition), _expression(value))))

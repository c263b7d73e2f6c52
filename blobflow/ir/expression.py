"""Scalar expressions as immutable data. Those that are written alike are equal, and hash alike."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from .primitives import LOGICAL, PRIMITIVES

ARGUMENT_NAMES = "abcd"


@dataclass(frozen=True)
class Argument:
    index: int
    operands = ()


@dataclass(frozen=True)
class Constant:
    """A number, converted to the dtype of the arguments."""

    value: float = field(compare=False)
    text: str = field(init=False, repr=False)  # is compared, as 0.0 == -0.0 and NaN != NaN
    operands = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "text", repr(self.value))


@dataclass(frozen=True)
class Call:
    primitive: str  # a key of PRIMITIVES
    operands: tuple[Expression, ...]


@dataclass(frozen=True)
class Select:
    """The second operand where the first is not zero, else the third."""

    operands: tuple[Expression, Expression, Expression]


@dataclass(frozen=True)
class Check:
    """The second operand. If the first is zero anywhere, the kernel fails with `fault`."""

    fault: IntEnum
    operands: tuple[Expression, Expression]


Expression = Argument | Constant | Call | Select | Check


def nodes(expression: Expression) -> list[Expression]:
    """Each distinct subexpression once, after its operands. The last is `expression`."""
    found: dict[Expression, None] = {}

    def visit(node: Expression) -> None:
        if node not in found:
            for operand in node.operands:
                visit(operand)
            found[node] = None

    visit(expression)
    return list(found)


def is_truth(node: Expression) -> bool:
    """Whether it is a bool, whatever the dtype of the arguments."""
    if not isinstance(node, Call):
        return False
    if node.primitive in LOGICAL:
        return all(map(is_truth, node.operands))
    return PRIMITIVES[node.primitive].is_predicate


def with_conversions(node: Expression) -> Iterator[tuple[Expression, bool]]:
    """Each operand, and whether it is a truth value that `node` takes as the number 0 or 1."""
    is_logic = isinstance(node, Call) and node.primitive in LOGICAL and is_truth(node)
    for position, operand in enumerate(node.operands):
        is_condition = position == 0 and isinstance(node, Select | Check)
        yield operand, is_truth(operand) and not (is_logic or is_condition)

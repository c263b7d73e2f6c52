"""The operators of Tensor."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import ops
from .forward import Forward

if TYPE_CHECKING:
    from .pointwise import Pointwise
    from .tensor import Tensor


def _reflected(find: Callable[[], Callable[[Any, Any], Tensor]]) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: find()(other, self)


def _in_place(find: Callable[[Any], Pointwise]) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: ops.core.assignment.update(find(ops.math), self, other)


class Operators:
    __slots__ = ()
    __array_ufunc__ = None  # makes `array + tensor` come to __radd__

    __add__ = Forward(lambda: ops.add)
    __radd__ = _reflected(lambda: ops.add)
    __iadd__ = _in_place(lambda math: math.arithmetic.ADD)
    __sub__ = Forward(lambda: ops.sub)
    __rsub__ = _reflected(lambda: ops.sub)
    __isub__ = _in_place(lambda math: math.arithmetic.SUB)
    __mul__ = Forward(lambda: ops.mul)
    __rmul__ = _reflected(lambda: ops.mul)
    __imul__ = _in_place(lambda math: math.arithmetic.MUL)
    __truediv__ = Forward(lambda: ops.div)
    __rtruediv__ = _reflected(lambda: ops.div)
    __itruediv__ = _in_place(lambda math: math.arithmetic.DIV)
    __floordiv__ = Forward(lambda: ops.floor_divide)
    __rfloordiv__ = _reflected(lambda: ops.floor_divide)
    __ifloordiv__ = Forward(lambda: ops.math.arithmetic.floor_divide_)
    __mod__ = Forward(lambda: ops.remainder)
    __rmod__ = _reflected(lambda: ops.remainder)
    __imod__ = Forward(lambda: ops.math.arithmetic.remainder_)
    __pow__ = Forward(lambda: ops.pow)
    __rpow__ = _reflected(lambda: ops.pow)
    __ipow__ = Forward(lambda: ops.math.powers.pow_)
    __and__ = Forward(lambda: ops.bitwise_and)
    __rand__ = _reflected(lambda: ops.bitwise_and)
    __iand__ = _in_place(lambda math: math.logic.BITWISE_AND)
    __or__ = Forward(lambda: ops.bitwise_or)
    __ror__ = _reflected(lambda: ops.bitwise_or)
    __ior__ = _in_place(lambda math: math.logic.BITWISE_OR)
    __xor__ = Forward(lambda: ops.bitwise_xor)
    __rxor__ = _reflected(lambda: ops.bitwise_xor)
    __ixor__ = _in_place(lambda math: math.logic.BITWISE_XOR)
    __lshift__ = Forward(lambda: ops.bitwise_left_shift)
    __rlshift__ = _reflected(lambda: ops.bitwise_left_shift)
    __ilshift__ = _in_place(lambda math: math.logic.LEFT_SHIFT)
    __rshift__ = Forward(lambda: ops.bitwise_right_shift)
    __rrshift__ = _reflected(lambda: ops.bitwise_right_shift)
    __irshift__ = _in_place(lambda math: math.logic.RIGHT_SHIFT)

    __matmul__ = Forward(lambda: ops.matmul)
    __neg__ = Forward(lambda: ops.neg)
    __pos__ = Forward(lambda: ops.clone)
    __abs__ = Forward(lambda: ops.abs)
    __invert__ = Forward(lambda: ops.bitwise_not)
    __lt__ = Forward(lambda: ops.lt)
    __le__ = Forward(lambda: ops.le)
    __gt__ = Forward(lambda: ops.gt)
    __ge__ = Forward(lambda: ops.ge)

    def __eq__(self: Any, other: Any) -> Tensor:  # type: ignore[override]
        return ops.eq(self, other) if _is_operand(other) else NotImplemented

    def __ne__(self: Any, other: Any) -> Tensor:  # type: ignore[override]
        return ops.ne(self, other) if _is_operand(other) else NotImplemented

    __hash__ = object.__hash__  # by identity, so that parameters can be keys


def _is_operand(other: Any) -> bool:
    """`x == None` is False. A list counts, so that it is refused and not silently unequal."""
    return isinstance(other, (Operators, int, float, np.ndarray, np.generic, list))

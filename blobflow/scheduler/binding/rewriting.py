"""Binds the globals of a function that must keep its module's dict, by rewriting its code."""

from __future__ import annotations

import dis
from collections.abc import Mapping
from itertools import pairwise
from types import CodeType

from .usage import NULL_IS_ABOVE, pushes_null


class Constant:
    """What `with_constants` loads in the place of a global. `~` gives its value."""

    __slots__ = ("name", "value")

    def __init__(self, name: str, *value: object) -> None:
        self.name, self.value = name, value

    def __invert__(self) -> object:
        if not self.value:
            raise NameError(f"name {self.name!r} is not defined", name=self.name)
        return self.value[0]


class Rewritten:
    """Code that reads the globals `names` as constants, and uses the rest as it did.

    A LOAD_GLOBAL is followed by unused cache entries. Its replacement fits into those, so no jump,
    line number or exception handler moves.
    """

    def __init__(self, code: CodeType, names: frozenset[str]) -> None:
        self._code = code
        self._inner = {
            index: Rewritten(constant, names)
            for index, constant in enumerate(code.co_consts)
            if isinstance(constant, CodeType)
        }
        self._names: list[str] = []
        data, steps, prefix = bytearray(code.co_code), list(dis.get_instructions(code)), 0
        for this, after in pairwise(steps):
            if this.opname == "LOAD_GLOBAL" and this.argval in names:
                if this.argval not in self._names:
                    self._names.append(this.argval)
                index = len(code.co_consts) + self._names.index(this.argval)
                start = this.offset - prefix
                data[start : after.offset] = _load(index, pushes_null(this), after.offset - start)
            prefix = prefix + 2 if this.opname == "EXTENDED_ARG" else 0
        self._data = bytes(data)

    def with_constants(self, constants: Mapping[str, Constant]) -> CodeType:
        if not self._names and not self._inner:
            return self._code
        values = [*self._code.co_consts, *(constants[name] for name in self._names)]
        for index, inner in self._inner.items():
            values[index] = inner.with_constants(constants)
        return self._code.replace(co_code=self._data, co_consts=tuple(values))


def _load(index: int, with_null: bool, size: int) -> bytes:
    high, low = divmod(index, 256)
    steps = [("EXTENDED_ARG", high)] * bool(high) + [("LOAD_CONST", low), ("UNARY_INVERT", 0)]
    if with_null:
        steps.insert(len(steps) if NULL_IS_ABOVE else 0, ("PUSH_NULL", 0))
    steps += [("NOP", 0)] * (size // 2 - len(steps))
    return bytes(byte for name, argument in steps for byte in (dis.opmap[name], argument))

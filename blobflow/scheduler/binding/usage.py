"""Which variables a task's function uses, and how. It is read from the code, once."""

from __future__ import annotations

import dis
import os
import sys
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

_LIBRARY = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_STANDARD = (os.path.dirname(dis.__file__) + os.sep, "<frozen ")
_INSTALLED = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")

_GLOBAL_READS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELL_READS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"}
# These reach globals that the code does not name: Python's own, a debugger's, numexpr's, pandas'.
_REFLECTING = {"globals", "eval", "exec", "breakpoint", "set_trace", "evaluate", "query"}
# A call needs a NULL on the stack, which lies above the function from 3.13 on, and before below it.
NULL_IS_ABOVE = sys.version_info >= (3, 13)


class Usage(NamedTuple):
    """It covers the functions, classes and comprehensions inside the code too."""

    globals: tuple[str, ...]  # that it reads
    lines: dict[str, int]  # where it first reads each global or free variable
    assigned_globals: frozenset[str]
    assigned_cells: frozenset[str]
    called: frozenset[str]  # variables and parameters
    handed_on: frozenset[str]  # those with other uses than a call or an attribute
    inspected: frozenset[str]  # those whose attributes it uses
    attributes: frozenset[str]
    needs_module: bool  # a dict of only the globals that it names would not do


def usage_of(code: CodeType) -> Usage:
    read_globals: dict[str, None] = {}
    lines: dict[str, int] = {}
    sets = [set[str]() for _ in range(6)]
    assigned_globals, assigned_cells, called, handed_on, inspected, attributes = sets
    for inner, free in _nested(code, set(code.co_freevars)):
        steps = [each for each in dis.get_instructions(inner) if not _is_filler(each)]
        for before, this, after in zip(steps, steps[1:], steps[2:], strict=False):
            kind, name = this.opname, this.argval
            if kind in ("STORE_GLOBAL", "DELETE_GLOBAL"):
                assigned_globals.add(name)
            elif kind in ("STORE_DEREF", "DELETE_DEREF") and name in free:
                assigned_cells.add(name)
            elif kind in _ATTRIBUTES:
                attributes.add(name)
            elif kind in _GLOBAL_READS or kind in _CELL_READS or "LOAD_FAST" in kind:
                if isinstance(name, tuple):  # two instructions in one
                    handed_on.update(name[:1] if kind.startswith("LOAD") else ())
                    name = name[1]
                if kind in _GLOBAL_READS:
                    read_globals[name] = None
                elif "FAST" in kind and name in (*inner.co_cellvars, *inner.co_freevars):
                    continue  # the cell itself, on its way into a closure
                if kind in _GLOBAL_READS or name in free:
                    line = this.positions and this.positions.lineno
                    lines.setdefault(name, line or inner.co_firstlineno)
                if after.opname in _ATTRIBUTES:
                    inspected.add(name)
                else:
                    is_called = pushes_null(this) or (
                        (after if NULL_IS_ABOVE else before).opname == "PUSH_NULL"
                    )
                    (called if is_called else handed_on).add(name)
    needs_module = bool(assigned_globals or _REFLECTING & {*read_globals, *attributes})
    return Usage(tuple(read_globals), lines, *map(frozenset, sets), needs_module)  # type: ignore[call-arg, arg-type]


def is_own(code: CodeType) -> bool:
    return code.co_filename.startswith(_LIBRARY)


def is_installed(code: CodeType) -> bool:
    """Whether it is of Python's library or of a package, and so not the program's own."""
    file = code.co_filename
    return is_own(code) or file.startswith(_STANDARD) or any(part in file for part in _INSTALLED)


def pushes_null(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_GLOBAL" and bool((step.arg or 0) & 1)


def _is_filler(step: dis.Instruction) -> bool:
    """A prefix, or the copy that `a.b += 1` makes of `a`."""
    return step.opname == "EXTENDED_ARG" or (step.opname == "COPY" and step.arg == 1)


def _nested(code: CodeType, free: set[str]) -> Iterator[tuple[CodeType, set[str]]]:
    """Itself and all code inside it, each with those of the `free` variables that it can see."""
    yield code, free
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant, free & {*constant.co_freevars})

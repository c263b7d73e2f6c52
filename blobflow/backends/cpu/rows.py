"""Lookups: see ../rows.py for the arrays, and loops/rows.hpp."""

from __future__ import annotations

import numpy as np

from ...devices.arguments import DType
from ...devices.kernel_faults import Fault
from ...ir.dtypes import FLOATS, int64, widened
from ..elementwise import Formula
from . import native
from .calling import chunks_for

_COPY, _ADD = Formula(lambda a: a), Formula(lambda a, b: a + b)


def check_range(index: np.ndarray, lowest: int, size: int) -> None:
    index = _packed(index, int64)
    native.run("check_range", 1, index, index.size, lowest, size, Fault.BAD_INDEX)


def take(table: np.ndarray, places: np.ndarray, rows: np.ndarray) -> None:
    if rows.size and table.size:
        native.run("take_rows", chunks_for(rows.size), table, places, rows, *_sizes(table, places))


def put(rows: np.ndarray, places: np.ndarray, table: np.ndarray) -> None:
    if rows.size and table.size:
        chunks = min(chunks_for(rows.size), rows.size // places.size)  # each reads all places
        native.run("put_rows", chunks, rows, places, table, *_sizes(table, places))


def combine(
    rows: np.ndarray, places: np.ndarray, table: np.ndarray, skipped: int, kind: int, adds: bool
) -> None:
    if not table.size:
        return
    computed = widened(table.dtype) if table.dtype in FLOATS else int64
    if computed != table.dtype:
        wide = native.empty(table.shape, computed, table)
        combine(_packed(rows, computed), places, wide, skipped, kind, False)
        if adds:
            _ADD.on_host([table, _packed(wide, table.dtype), table], table.dtype)
        else:
            _COPY.on_host([wide, table], computed)
        return
    (outer, length, inner), count = table.shape, places.size
    starts, order = (native.empty((size,), int64, table) for size in (length + 2, count))
    native.run("group_places", 1, places, count, length, skipped, starts, order)
    name = "combine_integers" if computed == int64 else "combine_rows"
    sizes, chunks = (outer, length, count, inner), chunks_for(table.size + rows.size)
    native.run(name, chunks, rows, starts, order, table, *sizes, kind, adds)


def _sizes(table: np.ndarray, places: np.ndarray) -> tuple[int, ...]:
    outer, length, inner = table.shape
    return outer, length, places.size, inner * table.itemsize


def _packed(array: np.ndarray, dtype: DType) -> np.ndarray:
    if array.dtype == dtype and array.flags.c_contiguous:
        return array
    copy: np.ndarray = native.empty(array.shape, dtype, array)
    _COPY.on_host([array, copy], array.dtype)
    return copy

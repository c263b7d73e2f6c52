"""Runs a nest with NumPy, on tiles that are small enough for its values to stay in the cache."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from ....devices.arguments import Shape
from ....scheduler.chunks import split
from ...dtypes import widened
from ..cpu.calling import MOST_CHUNKS
from .nest import Access, Apply, Nest, Number, Sum

TILE_VALUES = 1 << 16

Tile = tuple[slice, ...]


class HostKernel:
    """Takes an array for each of the nest's accesses, with the shape of its extent."""

    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        self._tiles = list(_tiles(nest))
        last_use = {
            operand: at
            for at, value in enumerate(nest.values)
            for operand in getattr(value, "operands", ())
        }
        stored = {store.value for store in nest.stores}
        self._dropped_after: list[list[int]] = [[] for _ in nest.values]
        for operand, at in last_use.items():
            if operand not in stored:
                self._dropped_after[at].append(operand)

    def __call__(self, arrays: Sequence[np.ndarray]) -> None:
        tiles = self._tiles
        if len(tiles) == 1:
            with np.errstate(all="ignore"):
                self._run(arrays)
            return
        chunks = min(len(tiles), MOST_CHUNKS)

        def run_chunk(index: int) -> None:
            with np.errstate(all="ignore"):
                for tile in tiles[
                    len(tiles) * index // chunks : len(tiles) * (index + 1) // chunks
                ]:
                    self._run([_part(array, tile) for array in arrays])

        split(run_chunk, chunks)

    def _run(self, arrays: Sequence[np.ndarray]) -> None:
        nest, loaded = self._nest, iter(arrays)
        targets = arrays[len(nest.loads) :]
        values: dict[int, np.ndarray] = {}
        for at, value in enumerate(nest.values):
            if isinstance(value, Apply):
                # Once all is read, an only result can be computed where it belongs.
                is_result = at == len(nest.values) - 1 and len(targets) == 1
                operands = [values[each] for each in value.operands]
                values[at] = _applied(value, operands, targets[0] if is_result else None)
            elif isinstance(value, Access):
                values[at] = next(loaded)
            elif isinstance(value, Number):
                values[at] = np.asarray(value.value, widened(value.dtype))
            else:
                shape = np.broadcast_shapes(*(array.shape for array in arrays))
                values[at] = self._summed(value, values[value.operands[0]], shape)
            for each in self._dropped_after[at]:
                del values[each]
        for (_, at), target in zip(nest.stores, targets, strict=True):
            if values[at] is not target:
                target[...] = values[at]

    def _summed(self, value: Sum, operand: np.ndarray, tile: Shape) -> np.ndarray:
        """Of a contiguous array with three dimensions, as the plain op has it."""
        assert self._nest.summed is not None
        start, stop = self._nest.summed
        shape = (*tile[:start], *self._nest.shape[start:stop], *tile[stop:])
        whole = np.ascontiguousarray(np.broadcast_to(operand, shape), widened(value.dtype))
        total = whole.reshape(-1, *self._nest.three_sizes[1:]).sum(axis=1)
        result: np.ndarray = total if value.scale == 1 else total * value.scale
        kept = (*shape[:start], *[1] * (stop - start), *shape[stop:])
        return result.astype(value.dtype, copy=False).reshape(kept)


def _applied(value: Apply, operands: list[np.ndarray], out: np.ndarray | None) -> np.ndarray:
    if value.formula is None:  # always a copy, since a store may change what was loaded
        return operands[0].astype(value.dtype)
    computed = widened(value.computed)
    operands = [np.asarray(operand, computed) for operand in operands]
    if out is not None and value.formula.is_ufunc and out.dtype == computed:
        value.formula.numpy(*operands, out=out)
        return out
    result = np.asarray(value.formula.numpy(*operands))
    return result.astype(value.dtype, copy=any(result is operand for operand in operands))


def _tiles(nest: Nest) -> Iterator[Tile]:
    """They hold whole sums."""
    shape = nest.shape
    divisible = len(shape) if nest.summed is None else nest.summed[0]
    cuts: list[list[slice]] = []
    for dim, size in enumerate(shape[:divisible]):
        step = max(1, TILE_VALUES // math.prod(shape[dim + 1 :]))
        cuts.append([slice(start, start + step) for start in range(0, size, step)])
    return itertools.product(*cuts)


def _part(array: np.ndarray, tile: Tile) -> np.ndarray:
    cuts = (cut if size > 1 else slice(None) for cut, size in zip(tile, array.shape, strict=False))
    return array[tuple(cuts)]

"""`x[key]` and `x[key] = value`, by PyTorch's rules."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ...devices.arguments import Shape
from ...devices.kernel_faults import Fault, error_for
from ...ir import layout as layouts
from ...ir.dtypes import boolean, int64
from ...tensors import creation, movement, views
from ...tensors.tensor import Tensor
from . import assignment, lookup

_ALL = slice(None)
_LONGEST_AMBIGUOUS_LIST = 31  # PyTorch reads a longer one as an array


class _Selection(NamedTuple):
    """A view of the indexed Tensor, and indices for its dimensions from `start` on."""

    view: Tensor
    start: int
    indices: list[Any]  # Tensors and NumPy arrays
    shape: Shape  # of the result

    @property
    def stop(self) -> int:
        return self.start + len(self.indices)

    def places(self) -> Tensor:
        device, sizes = self.view.device, self.view.shape[self.start : self.stop]
        places = None
        for dim, index in enumerate(self.indices):
            index = (
                index.to(device) if isinstance(index, Tensor) else creation.tensor(index, device)
            )
            step = math.prod(sizes[dim + 1 :])
            places = lookup.locate(index, sizes[dim], step, places, wraps=True)
        assert places is not None
        return places


def get_item(x: Tensor, key: Any) -> Tensor:
    parts = _parts_of(key)
    if all(map(_is_basic, parts)):
        return views.basic_index(x, parts)
    chosen = _select(*_arrange(x, parts))
    places = chosen.places()
    if not places.shape:  # a 0-d Tensor stands for an integer
        return lookup.select(chosen.view, places, chosen.start, chosen.stop)
    return lookup.take("index", chosen.view, places, chosen.start, chosen.stop)


def set_item(x: Tensor, key: Any, value: Any) -> None:
    parts = _parts_of(key)
    if all(map(_is_basic, parts)):
        assignment.assign(views.basic_index(x, parts), value)
        return
    assignment.check_writable(x)
    view, arrays = _arrange(x, parts)
    single = value._layout.size == 1 if isinstance(value, Tensor) else np.isscalar(value)
    if single and len(arrays) == 1 and arrays[0][1].dtype == boolean:
        _fill_by_mask(view, *arrays[0], value)
        return
    chosen = _select(view, arrays)
    lookup.put(chosen.view, chosen.places(), chosen.start, chosen.stop, _fitted(value, chosen))


def add_item(x: Tensor, key: tuple[Any, ...], value: Any) -> None:
    """As `x[key] += value` for a key with arrays, but each repeat of an index counts."""
    chosen = _select(*_arrange(x, key))
    view, values = chosen.view, _fitted(value, chosen).to(x.dtype)
    view += lookup.add_up(
        "index put", values, chosen.places(), view.shape, chosen.start, chosen.stop
    )


def _fitted(value: Any, chosen: _Selection) -> Tensor:
    device, dtype = chosen.view.device, chosen.view.dtype
    if np.isscalar(value):
        value = creation.full((), value, device, dtype)  # type: ignore[arg-type]
    elif not isinstance(value, Tensor):
        value = creation.tensor(value, device, dtype)
    while len(value.shape) > len(chosen.shape) and value.shape[0] == 1:
        value = value.reshape(value.shape[1:])
    layouts.expanded(value._layout, chosen.shape)
    return views.expand(movement.to(value, device), chosen.shape)


def _parts_of(key: Any) -> tuple[Any, ...]:
    if isinstance(key, tuple):
        return key
    items = key if isinstance(key, list) and len(key) <= _LONGEST_AMBIGUOUS_LIST else ()
    if any(isinstance(item, (list, tuple, range, slice, np.ndarray, Tensor)) for item in items):
        raise TypeError(
            "this list as a key means x[tuple(key)] in PyTorch, but x[np.array(key)] in NumPy. "
            "Write the one that you mean."
        )
    return (key,)


def _fill_by_mask(view: Tensor, dim: int, mask: Any, value: Any) -> None:
    """Needs no count of the mask, and so does not wait for it."""
    mask = mask.to(view.device) if isinstance(mask, Tensor) else creation.tensor(mask, view.device)
    mask = views.reshape(mask, *mask.shape, *[1] * (len(view.shape) - dim - len(mask.shape)))
    view.masked_fill_(mask, value.reshape(()) if isinstance(value, Tensor) else value)


def _arrange(x: Tensor, parts: tuple[Any, ...]) -> tuple[Tensor, list[tuple[int, Any]]]:
    """The view that the basic parts give, and each array with its dimension there."""
    parts = tuple(part if _is_basic(part) else _as_array(part) for part in parts)
    spare = len(x.shape) - sum(map(_dimensions_used, parts))
    if spare < 0:
        raise IndexError(f"too many indices for a tensor of shape {x.shape}")
    basic: list[Any] = []
    arrays, dim = [], 0
    for part in parts:
        if _is_basic(part):
            basic.append(part)
            dim += spare if part is Ellipsis else not isinstance(part, (int, np.integer))
            continue
        if part.dtype == boolean and not part.shape:  # `x[True]` adds a dimension, and masks it
            basic.append(None)
            part = part.reshape(1)
        else:
            basic += [_ALL] * _dimensions_used(part)
        arrays.append((dim, part))
        dim += _dimensions_used(part)
    view = views.basic_index(x, tuple(basic))
    for dim, part in arrays:
        if part.dtype == boolean and part.shape != view.shape[dim : dim + len(part.shape)]:
            raise IndexError(f"a mask of shape {part.shape} does not fit a tensor of {x.shape}")
    return view, arrays


def _check_range(index: np.ndarray, size: int) -> None:
    for extreme in (int(index.min()), int(index.max())) if index.size else ():
        if not -size <= extreme < size:
            raise error_for(Fault.BAD_INDEX, extreme, size)


def _select(view: Tensor, arrays: list[tuple[int, Any]]) -> _Selection:
    indices: dict[int, Any] = {}
    for dim, array in arrays:
        if array.dtype == boolean:
            indices.update(enumerate(np.nonzero(np.asarray(array)), dim))
            continue
        if isinstance(array, np.ndarray):
            _check_range(array, view.shape[dim])
        indices[dim] = array
    picked = layouts.broadcast("indexing", *(index.shape for index in indices.values()))
    others = [dim for dim in range(len(view.shape)) if dim not in indices]
    # The arrays' dimensions stay in place if they are side by side, and else come first. For that,
    # a 0-d index is an integer, whose dimension is already gone.
    counted = [dim for dim, index in indices.items() if index.shape] or [min(indices)]
    is_apart = any(counted[0] < dim < counted[-1] for dim in others)
    start = 0 if is_apart else sum(dim < counted[0] for dim in others)
    order = [*others[:start], *indices, *others[start:]]
    if order != sorted(order):
        view = views.permute(view, order)
    shape = (*view.shape[:start], *picked, *view.shape[start + len(indices) :])
    return _Selection(view, start, list(indices.values()), shape)


def _as_array(part: Any) -> Any:
    array = part if isinstance(part, Tensor) else np.asarray(part)
    if isinstance(part, (list, tuple, range)) and 0 in array.shape:
        return np.zeros(array.shape, int64)
    if array.dtype.kind not in "biu":
        what = f"an array of {array.dtype}" if array.shape or array is part else repr(part)
        raise TypeError(
            f"an index is an integer, a slice, None, ..., or an array of integers or booleans, "
            f"not {what}"
        )
    if array.dtype == np.uint8:  # PyTorch's older type of mask
        return array != 0
    return array


def _dimensions_used(part: Any) -> int:
    if part is None or part is Ellipsis:
        return 0
    return 1 if _is_basic(part) or part.dtype != boolean else len(part.shape)


def _is_basic(part: Any) -> bool:
    if part is None or part is Ellipsis:
        return True
    return isinstance(part, (int, np.integer, slice)) and not isinstance(part, bool)

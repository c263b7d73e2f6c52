"""Reading and writing by index Tensors: what `x[index]`, `gather` and `embedding` share.

The indices of the dimensions from `start` to `stop` are first folded into one Tensor of places.
If they are `along` one of their dimensions, as those of `gather` are, only places in one line along
it can be equal.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from ...backends import rows as kernels
from ...devices.arguments import Shape
from ...ir import layout as layouts
from ...ir.dtypes import FLOATS, int64
from ...tensors import autograd, mirrors, raw
from ...tensors.launch import launch
from ...tensors.modes import no_grad
from ...tensors.tensor import Tensor
from . import assignment


def check_index(op: str, x: Tensor, index: Any) -> None:
    raw.check_tensors(op, x)
    raw.check_tensors(op, index, x)
    if index.dtype.kind not in "iu":
        raise TypeError(f"{op} needs an index of integers, not of {index.dtype}")


def locate(
    index: Tensor, size: int, step: int = 1, base: Tensor | None = None, wraps: bool = False
) -> Tensor:
    """`base + index * step`. An index out of range fails this task."""
    shape = index.shape if base is None else layouts.broadcast("index", index.shape, base.shape)
    places = raw.new(index.device, shape, int64)
    inputs = (index, 0 if base is None else base)
    launch("check index", kernels.locate, inputs, (places,), size, step, wraps)
    return places


def take(
    name: str,
    x: Tensor,
    places: Tensor,
    start: int,
    stop: int,
    skipped: int = -1,
    along: int | None = None,
) -> Tensor:
    """Differentiable. The place `skipped` gets no gradient."""
    shape = (*x.shape[:start], *places.shape, *x.shape[stop:])
    result = raw.new(x.device, shape, x.dtype)
    _take(name, places, start, stop, x, result)
    return _attach_take(name, result, x, places, start, stop, skipped, along)


def select(x: Tensor, place: Tensor, start: int, stop: int) -> Tensor:
    """As `take` of one place, but the result acts as a view, without a wait for the place."""
    whole = x._layout.nominal or x._layout
    shape = (*x.shape[:start], *x.shape[stop:])
    strides = (*whole.strides[:start], *whole.strides[stop:])
    nominal = layouts.strided(shape, x.dtype, strides, 0)
    result = mirrors.reflect(
        x,
        layouts.with_nominal(layouts.packed(shape, x.dtype), nominal),
        partial(_take, "index", place, start, stop),
        partial(_put_back, place, start, stop),
        lambda base: select(base, place, start, stop),
    )
    return _attach_take("index", result, x, place, start, stop, -1, None)


def _take(name: str, places: Tensor, start: int, stop: int, x: Tensor, result: Tensor) -> None:
    rows = _three(result, start, start + len(places.shape))
    launch(name, kernels.take, (_three(raw.contiguous(x), start, stop), _flat(places)), (rows,))


def _put_back(place: Tensor, start: int, stop: int, values: Tensor, x: Tensor) -> None:
    with no_grad():
        put(x, place, start, stop, values)


def _attach_take(
    name: str,
    result: Tensor,
    x: Tensor,
    places: Tensor,
    start: int,
    stop: int,
    skipped: int,
    along: int | None,
) -> Tensor:
    shape = x.shape

    def backward(grad: Tensor, needs: list[bool], places: Tensor) -> tuple[Tensor]:
        return (
            combine(f"{name} backward", grad, places, shape, start, stop, skipped, along=along),
        )

    return autograd.attach(result, name, (x,), backward, places)


def combine(
    name: str,
    values: Tensor,
    places: Tensor,
    shape: Shape,
    start: int,
    stop: int,
    skipped: int = -1,
    kind: str = "sum",
    along: int | None = None,
) -> Tensor:
    """The reverse of `take`, outside autograd: the sum, "prod", "max" or "min" for each place.

    A place without values gets 0.
    """
    total = raw.new(values.device, shape, values.dtype)
    rows = _three(raw.contiguous(values), start, start + len(places.shape))
    table = _three(total, start, stop)
    settings: tuple[object, ...] = skipped, kind
    if along is not None and table.shape[::2] == (1, 1) and values.dtype in FLOATS:
        outer, depth, inner = columns = layouts.three_sizes(places.shape, along, along + 1)
        if outer * inner >= depth > 0:  # or a sort has more to do side by side
            settings += False, columns
    launch(name, kernels.combine, (rows, _flat(places)), (table,), *settings)
    return total


def add_up(
    name: str,
    values: Tensor,
    places: Tensor,
    shape: Shape,
    start: int,
    stop: int,
    along: int | None = None,
) -> Tensor:
    """The sum for each place. Differentiable."""

    def backward(grad: Tensor, needs: list[bool], places: Tensor) -> tuple[Tensor]:
        return (take(f"{name} backward", grad, places, start, stop),)

    total = combine(name, values, places, shape, start, stop, along=along)
    return autograd.attach(total, name, (values,), backward, places)


def put(x: Tensor, places: Tensor, start: int, stop: int, values: Tensor) -> None:
    """In place and differentiable. `values` has the shape that `take` would give."""
    rows = _three(raw.contiguous(values, x.dtype), start, start + len(places.shape))
    is_apart = not x._blob._overlaps(rows._blob)
    if x._layout.contiguous and is_apart and not autograd.wanted(x, values):
        _put(rows, places, _three(x, start, stop))
        return

    def backward(grad: Tensor, needs: list[bool], places: Tensor) -> list[Tensor | None]:
        rest = None
        if needs[0]:
            rest = _packed_copy(grad)
            _put(raw.new(grad.device, shape, grad.dtype), places, _three(rest, start, stop))
        return [rest, take("index", grad, places, start, stop) if needs[1] else None]

    changed, shape = _packed_copy(x), rows.shape
    _put(rows, places, _three(changed, start, stop))
    assignment.assign(x, autograd.attach(changed, "index put", (x, values), backward, places))


def _put(rows: Tensor, places: Tensor, table: Tensor) -> None:
    launch("index put", kernels.put, (rows, _flat(places)), (), updates=(table,))


def _packed_copy(x: Tensor) -> Tensor:
    return raw.copy_into(raw.new(x.device, x.shape, x.dtype), x)


def _flat(x: Tensor) -> Tensor:
    return raw.reshape(x, (x._layout.size,))


def _three(x: Tensor, start: int, stop: int) -> Tensor:
    return raw.reshape(x, layouts.three_sizes(x.shape, start, stop))

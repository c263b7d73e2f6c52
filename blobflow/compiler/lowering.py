"""From a recorded task to a nest, if it is elementwise or a sum; and from a nest to a task."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..backends import concatenation, elementwise, reduction, softmax
from ..backends.call import Call, new_call
from ..backends.cuda.kernel import C_TYPES
from ..backends.fused.nest import Access, Apply, Builder, Nest, Number, Store, simplified
from ..backends.fused.running import Fused
from ..backends.fused.written import Operand, Written
from ..devices.arguments import DType, Shape
from ..devices.storage import Region, Storage, new_region
from ..ir.program import Op
from ..scheduler.accesses import add_access
from ..scheduler.constants import OVERWRITE
from ..scheduler.engine import Resource
from .calls import call_of, reads_of, regions_of
from .indexing import MOST_UNROLLED

_ADD = elementwise.Formula(lambda a, b: a + b)


class Buffers:
    """Numbers the Blobs of a recording, since a nest holds none."""

    def __init__(self) -> None:
        self.resources: list[Resource] = []
        self._numbers: dict[Resource, int] = {}

    def number(self, resource: Resource) -> int:
        if resource not in self._numbers:
            self._numbers[resource] = len(self.resources)
            self.resources.append(resource)
        return self._numbers[resource]

    def storage(self, number: int) -> Storage:
        storage = self.resources[number]
        assert isinstance(storage, Storage)
        return storage


def nest_of(op: Op, buffers: Buffers) -> Nest | None:
    if (call := call_of(op)) is None:
        return None
    kernel, arguments = call.kernel, [*call.regions, *call.settings]
    if isinstance(kernel, Fused):
        numbers = (buffers.number(region.storage) for region in call.regions)
        own = dict(zip(kernel.nest.accesses, numbers, strict=True))
        nest = kernel.nest
        return nest.with_loops(nest.shape, nest.summed, lambda x: replace(x, buffer=own[x]))
    if kernel is reduction.reduce:
        x, out, kind, _ = arguments
        if reduction.is_generated(kind, x.geometry[0], out.geometry[1]):
            kernel = reduction.total
    elif kernel is softmax.forward and softmax.is_generated(arguments[0].geometry[0], arguments[3]):
        kernel = softmax.of_rows
    elif kernel is softmax.backward and softmax.is_generated(arguments[0].geometry[0]):
        kernel = softmax.gradient_of_rows
    if isinstance(kernel, Written):
        described = [
            Operand(at, *x.geometry[:2]) if isinstance(x, Region) else x
            for at, x in enumerate(arguments)
        ]
        places = [_access(x, (), buffers) if isinstance(x, Region) else None for x in arguments]
        return kernel.nest_over(described, places)
    if kernel is concatenation.concatenate:
        *parts, out, dim, sizes = arguments
        if len(set(sizes)) > 1 or len(parts) > MOST_UNROLLED:
            return None
        whole = _access(out, out.geometry[0], buffers)
        shape = (*out.geometry[0][:dim], sizes[0], *out.geometry[0][dim + 1 :])
        builder, stores = Builder(), []
        for index, part in enumerate(parts):
            place = replace(whole, offset=whole.offset + index * sizes[0] * whole.strides[dim])
            stores.append(Store(place, _add(builder, None, [part], whole.dtype, shape, buffers)))
        return simplified(builder.nest(Nest(shape, (), ()), stores))
    if kernel is elementwise.copy:
        how, (*operands, out) = None, arguments
    elif isinstance(kernel, elementwise.Formula) and not kernel.can_fail:
        how, (*operands, out) = (kernel, arguments[-1]), arguments[:-1]
    else:
        return None
    (shape, dtype), builder = out.geometry[:2], Builder()
    store = Store(_access(out, shape, buffers), _add(builder, how, operands, dtype, shape, buffers))
    return simplified(builder.nest(Nest(shape, (), ()), [store]))


def as_fill(op: Op) -> Op:
    """The task that clears a new Blob, as a call that the passes can see into."""
    (storage,) = op.accesses
    if not isinstance(storage, Storage) or storage.geometry[1].name not in C_TYPES:
        return op
    return replace(op, fn=new_call(elementwise.copy, [0, new_region(storage, storage.geometry)], 1))


def accesses_of(nest: Nest, buffers: Buffers, ops: Iterable[Op]) -> dict[Resource, int]:
    """Of a nest that does the work of `ops`. Its stores never overlap each other."""
    accesses = reads_of([_region(load, nest, buffers) for load in nest.loads], ops)
    for number in dict.fromkeys(access.buffer for access, _ in nest.stores):
        storage = buffers.storage(number)
        stores = [access for access, _ in nest.stores if access.buffer == number]
        if storage not in accesses and nest.bytes_of(stores) == storage.nbytes:
            accesses[storage] = OVERWRITE
            continue
        for store in stores:
            add_access(accesses, storage, _region(store, nest, buffers).box(), OVERWRITE)
    return accesses


def call_for(nest: Nest, buffers: Buffers) -> Call:
    regions = [_region(access, nest, buffers) for access in nest.accesses]
    return new_call(Fused(nest), regions, len(nest.loads))


def _region(access: Access, nest: Nest, buffers: Buffers) -> Region:
    size = access.dtype.itemsize
    strides = tuple(step * size for step in access.strides)
    geometry = (nest.extent(access), access.dtype, access.offset * size, strides)
    return new_region(buffers.storage(access.buffer), geometry)


def as_matrix(operand: Region, out: Region, shape: Shape, spaced: bool) -> Region | None:
    """An operand of an elementwise op whose result fills its Blob, seen as a matrix of `shape`.

    It starts on 16 bytes. So do its rows, which only with `spaced` may have gaps between them.
    """
    buffers, (loops, dtype) = Buffers(), out.geometry[:2]
    load, store = _access(operand, loops, buffers), _access(out, loops, buffers)
    nest = simplified(Nest(loops, (load,), (Store(store, 0),)))
    steps, size, start = nest.loads[0].strides, dtype.itemsize, operand.geometry[2]
    fills = math.prod(loops) * size == out.storage.nbytes and min(store.strides, default=0) >= 0
    if not fills or start % 16 or operand.storage.shared:
        return None
    if steps == (1,):
        return new_region(operand.storage, (shape, dtype, start, None))
    if spaced and nest.shape == shape and steps[1] == 1 and steps[0] > 0 == steps[0] * size % 16:
        return new_region(operand.storage, (shape, dtype, start, (steps[0] * size, size)))
    return None


def is_sum(call: Call) -> bool:
    return is_formula(call, _ADD)


def is_formula(call: Call, formula: elementwise.Formula) -> bool:
    """Whether it is that formula, on arrays of one dtype."""
    if not isinstance(call.kernel, elementwise.Formula) or call.kernel.cuda != formula.cuda:
        return False
    (dtype,), regions = call.settings, regions_of(call.regions)
    return len(regions) == formula.arity + 1 and all(x.geometry[1] == dtype for x in regions)


def is_whole(one: Region, other: Region) -> bool:
    """Whether both are all the elements of one Blob."""
    return (
        one.storage is other.storage
        and one.geometry[1] == other.geometry[1]
        and all(
            math.prod(x.geometry[0]) * x.geometry[1].itemsize == x.storage.nbytes
            for x in (one, other)
        )
    )


def has_same_rows(part: Region, whole: Region, dim: int) -> bool:
    """Whether both have `dim` innermost, and go through the other dimensions in the same order."""
    width, total = part.geometry[0][dim], whole.geometry[0][dim]
    steps = enumerate(zip(strides_of(part), strides_of(whole), strict=True))
    return (
        is_whole(whole, whole)
        and part.geometry[1] == whole.geometry[1]
        and all(
            own == other == 1 if at == dim else own * total == other * width
            for at, (own, other) in steps
        )
    )


def strides_of(region: Region) -> list[int]:
    """In elements, with 0 for a size of 1."""
    shape, dtype, _, strides = region.geometry
    if strides is None:
        steps = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    else:
        steps = [stride // dtype.itemsize for stride in strides]
    return [0 if size == 1 else step for size, step in zip(shape, steps, strict=True)]


def _add(
    builder: Builder,
    how: tuple[elementwise.Formula, DType] | None,
    operands: Sequence[Region | float],
    dtype: DType,
    loops: Shape,
    buffers: Buffers,
) -> int:
    """A formula with the dtype that it computes in, or else a copy."""
    first = operands[0]
    formula, computed = how or (None, first.geometry[1] if isinstance(first, Region) else dtype)
    positions = tuple(
        builder.add(_access(x, loops, buffers) if isinstance(x, Region) else Number(x, computed))
        for x in operands
    )
    return builder.add(Apply(formula, positions, computed, dtype))


def _access(region: Region, loops: Shape, buffers: Buffers) -> Access:
    (_, dtype, offset, _), steps = region.geometry, strides_of(region)
    broadcast = (*[0] * len(loops), *steps)[len(steps) :]
    return Access(buffers.number(region.storage), dtype, offset // dtype.itemsize, broadcast)

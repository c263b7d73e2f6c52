"""Writing by index. Values for one place are combined in a fixed order, or the last one stays."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.dtypes import FLOATS, int64, widened
from ...tensors import autograd, creation, raw, views
from ...tensors.tensor import Tensor
from ..core import assignment, indexing, lookup
from ..core.registry import method, op
from . import choice, joining, selection, shaping
from .selection import Places

_KINDS = {"sum": "sum", "mean": "sum", "prod": "prod", "amax": "max", "amin": "min"}


@method
def scatter_(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | float | None = None,
    *,
    value: Tensor | float | None = None,
    reduce: str | None = None,
) -> Tensor:
    """`input[i, index[i, j, k], k] = src[i, j, k]` for `dim=1`."""
    if reduce not in (None, "add", "multiply"):
        raise ValueError(f'reduce is "add", "multiply" or None, not {reduce!r}')
    found, values = _scattered("scatter", input, dim, index, value if src is None else src)
    assignment.check_writable(input)
    if reduce is not None:
        how = "sum" if reduce == "add" else "prod"
        return input.copy_(_reduced(_name(input, dim), input.clone(), found, values, how, True))
    lookup.put(input, found.places, found.start, found.stop, values)
    return input


@op
def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor | float | None = None,
    *,
    value: Tensor | float | None = None,
    reduce: str | None = None,
) -> Tensor:
    return scatter_(_copy("scatter", input), dim, index, src, value=value, reduce=reduce)


@op(in_place=True)
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    places, values = _scattered("scatter_add", input, dim, index, src)
    return _reduced(_name(input, dim), input, places, values, "sum", True)


@op(in_place=True)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`reduce` is "sum", "prod", "mean", "amax" or "amin"."""
    places, values = _scattered("scatter_reduce", input, dim, index, src)
    return _reduced(_name(input, dim), input, places, values, reduce, include_self)


def _name(x: Tensor, dim: int) -> str:
    """Of the task. A loss that is split into parts has to know whether rows are combined."""
    return "scatter" if views.as_dim(dim, x.ndim) else "scatter rows"


def _scattered(
    name: str, x: Tensor, dim: int, index: Tensor, src: Tensor | float | None
) -> tuple[Places, Tensor]:
    """The places, and a value for each element of the index."""
    places = selection.places_of(name, x, dim, index)
    if not isinstance(src, Tensor):
        single = creation.full((), creation.as_number(name, src), x.device, x.dtype)
        return places, single.expand(index.shape)
    _check_source(name, x, src)
    if not index.numel():
        return places, src.reshape(-1)[:0].reshape(index.shape)
    wanted, src = index.shape or (1,), src if src.shape else src[None]
    if src.ndim != len(wanted) or any(a > b for a, b in zip(wanted, src.shape, strict=True)):
        raise ValueError(f"{name} got an index of shape {index.shape} for a source of {src.shape}")
    if src.shape != wanted:
        src = src[tuple(map(slice, wanted))]
    return places, views.reshape(src, index.shape)


@op(in_place=True)
def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1
) -> Tensor:
    """`input[:, index[j]] += alpha * source[:, j]` for `dim=1`."""
    table, dim, places, rows = _slices("index_add", input, dim, index, source)
    total = lookup.add_up("index_add", rows, places, table.shape, dim, dim + 1)
    return input.add(views.reshape(total, input.shape), alpha=alpha)


@op(in_place=True)
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
) -> Tensor:
    """As `index_add`, with the reductions of `scatter_reduce`."""
    table, dim, places, rows = _slices("index_reduce", input, dim, index, source)
    found = Places(places, dim, dim + 1, None)
    result = _reduced("index_reduce", table, found, rows, reduce, include_self)
    return views.reshape(result, input.shape)


@method
def index_copy_(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """`input[:, index[j]] = source[:, j]` for `dim=1`."""
    table, dim, places, rows = _slices("index_copy", input, dim, index, source)
    assignment.check_writable(input)
    lookup.put(table, places, dim, dim + 1, rows)
    return input


@op
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return index_copy_(_copy("index_copy", input), dim, index, source)


@op(in_place=True)
def index_fill(input: Tensor, dim: int, index: Tensor, value: Tensor | float) -> Tensor:
    """`input[:, index] = value` for `dim=1`."""
    table, dim, places = selection.rows_of("index_fill", input, dim, index, wraps=True)
    named = _counts(places, table, dim, dim + 1) > 0
    return views.reshape(choice.masked_fill(table, named, value), input.shape)


def _slices(
    name: str, x: Tensor, dim: int, index: Tensor, source: Tensor
) -> tuple[Tensor, int, Tensor, Tensor]:
    table, dim, places = selection.rows_of(name, x, dim, index)
    _check_source(name, x, source)
    rows = source if source.shape else source[None]
    if rows.shape != (*table.shape[:dim], len(places), *table.shape[dim + 1 :]):
        raise ValueError(
            f"{name} got a source of shape {source.shape} for {len(places)} indices into "
            f"dimension {dim} of {x.shape}"
        )
    return table, dim, places, rows


@method
def index_put_(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    """`input[indices] = values`. None stands for a whole dimension."""
    key = tuple(slice(None) if index is None else index for index in indices)
    if all(index is None for index in indices):
        raise ValueError("index_put needs at least one index")
    (indexing.add_item if accumulate else indexing.set_item)(input, key, values)
    return input


@op
def index_put(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    return index_put_(_copy("index_put", input), indices, values, accumulate)


@op(in_place=True)
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """The reverse of `take`."""
    lookup.check_index("put", input, index)
    _check_source("put", input, source)
    flat, key = views.reshape(input, -1), [views.reshape(index, -1).long()]
    return index_put(flat, key, source.reshape(index.numel()), accumulate).reshape(input.shape)


@op(in_place=True)
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """The first values of `source`, in turn, where `mask` holds. Too few fail the task."""
    _check_source("masked_scatter", input, source)
    choice.check_mask("masked_scatter", mask)
    input, mask = shaping.broadcast_tensors(input, mask)
    # Place 0 is a spare one, for the elements that stay.
    turns = views.reshape(mask, -1).cumsum(0).reshape(mask.shape) * mask
    supply = views.reshape(source, -1)
    taken = selection.take(joining.cat([supply.new_zeros(1), supply]), turns)
    return choice.where(mask, taken, input)


@op
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in the place of `select(dim, index)`."""
    result = _copy("select_scatter", input)
    return _with_part(result, result.select(dim, index), src)


@op
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """A copy with `src` in the place of that slice."""
    result = _copy("slice_scatter", input)
    leading = [slice(None)] * views.as_dim(dim, input.ndim)
    return _with_part(result, result[(*leading, slice(start, end, step))], src)


@op
def diagonal_scatter(
    input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    """A copy with `src` in the place of that diagonal."""
    result = _copy("diagonal_scatter", input)
    return _with_part(result, result.diagonal(offset, dim1, dim2), src)


def _with_part(whole: Tensor, part: Tensor, src: Tensor) -> Tensor:
    raw.check_tensors("scatter", src, whole)
    if part.shape != src.shape:
        raise ValueError(f"a source of shape {src.shape} cannot replace a part of {part.shape}")
    part.copy_(src)
    return whole


def _copy(name: str, x: Tensor) -> Tensor:
    raw.check_tensors(name, x)
    return x.clone()


def _check_source(name: str, x: Tensor, source: Tensor) -> None:
    raw.check_tensors(name, source, x)
    if source.dtype != x.dtype:
        raise TypeError(f"{name} got a source of {source.dtype} for a tensor of {x.dtype}")


def _counts(places: Tensor, x: Tensor, start: int, stop: int) -> Tensor:
    """How often each place is named, in a shape that broadcasts to that of `x`."""
    ones, sizes = creation.full(places.shape, 1, x.device, int64), x.shape[start:stop]
    counts = lookup.combine("count", ones, places, sizes, 0, len(sizes))
    return raw.reshape(counts, (*sizes, *[1] * (x.ndim - stop)))


def _reduced(
    name: str, x: Tensor, found: Places, values: Tensor, how: str, include_self: bool
) -> Tensor:
    """`x` with `values` combined into it."""
    places, start, stop, along = found
    if how not in _KINDS:
        raise ValueError(f"reduce must be one of {', '.join(_KINDS)}, not {how!r}")
    if how == "sum" and include_self:
        return x + lookup.add_up(name, values, places, x.shape, start, stop, along)
    dtype, counts = x.dtype, _counts(places, x, start, stop)
    x, values, named = x.to(widened(dtype)), values.to(widened(dtype)), counts > 0
    if _KINDS[how] == "sum":
        result = lookup.add_up(name, values, places, x.shape, start, stop, along)
        result = result + x if include_self else choice.where(named, result, x)
        if how == "mean":
            terms = counts + 1 if include_self else counts.clamp(min=1)
            result = result / terms if dtype in FLOATS else result // terms
        return result.to(dtype)

    def combined(terms: Tensor, kind: str) -> Tensor:
        return lookup.combine(name, terms, places, terms_shape, start, stop, kind=kind)

    def at_sources(each: Tensor) -> Tensor:
        return lookup.take(name, each, places, start, stop)

    def extreme_backward(
        grad: Tensor, needs: list[bool], x: Tensor, values: Tensor, y: Tensor, *_: Tensor
    ) -> list[Tensor]:
        # As in PyTorch, an equal `x` has its share even if it was not included.
        own, others = x == y, values == at_sources(y)
        share = grad / (combined(others.to(grad.dtype), "sum") + own)
        return [own * (share if include_self else share * ~named), others * at_sources(share)]

    def product_backward(
        grad: Tensor, needs: list[bool], x: Tensor, values: Tensor, y: Tensor, whole: Tensor
    ) -> list[Tensor]:
        # The product of the others, without dividing by zero.
        is_zero = values == 0
        factors, zeros = values.masked_fill(is_zero, 1), combined(is_zero.long(), "sum")
        others = at_sources(combined(factors, "prod") * (grad * x if include_self else grad))
        own = choice.where(named, grad * whole if include_self else 0, grad)
        return [own, choice.where(at_sources(zeros) == is_zero, others / factors, 0)]

    terms_shape = x.shape
    old, whole = x.detach(), combined(values, _KINDS[how])
    join = {"prod": old.mul, "amax": old.maximum, "amin": old.minimum}[how]
    result = choice.where(named, join(whole) if include_self else whole, old)
    backward = product_backward if how == "prod" else extreme_backward
    return autograd.attach(result, how, (x, values), backward, x, values, result, whole).to(dtype)

"""Padding."""

from __future__ import annotations

from collections.abc import Sequence

from ...backends import concatenation as kernels
from ...devices.arguments import check_holds
from ...tensors import autograd, creation, raw, views
from ...tensors.launch import launch
from ...tensors.tensor import Tensor
from ..core.registry import op
from . import joining, shaping

MODES = ("constant", "reflect", "replicate", "circular")


@op(method=False)
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """`pad` is (before, after) for the last dimension, then the one before. Negative ones cut."""
    raw.check_tensors("pad", input)
    amounts, ndim = views.as_sizes((pad,)), len(input.shape)
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}, not {mode!r}")
    if len(amounts) % 2 or len(amounts) > 2 * ndim:
        raise ValueError(f"pad needs pairs of amounts for shape {input.shape}, not {amounts}")
    if mode != "constant" and value:
        raise ValueError(f"pad takes no value in {mode} mode, but got {value}")
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    pairs = [(0, 0)] * (ndim - len(pairs)) + pairs[::-1]
    for size, pair in zip(input.shape, pairs, strict=True):
        kept = size + min(pair[0], 0) + min(pair[1], 0)
        most = {"reflect": size - 1, "circular": kept, "replicate": size and max(pair)}.get(mode)
        if kept < 0 or (most is not None and max(pair) > max(most, 0)):
            raise ValueError(f"cannot pad shape {input.shape} by {amounts} in {mode} mode")
    if mode == "constant":
        value = 0 if value is None else creation.as_number("pad", value)
        check_holds(input.dtype, value)
        return _surround(_cut(input, pairs), [(max(a, 0), max(b, 0)) for a, b in pairs], value)
    # A circle closes around what is kept. The other modes see the whole input.
    result = source = _cut(input, pairs) if mode == "circular" else input
    for dim, (before, after) in enumerate(pairs):
        if before > 0 or after > 0:
            result = _extend(result, dim, max(before, 0), max(after, 0), mode)
    result = source.clone() if result is source else result
    return result if mode == "circular" else views.nominally_contiguous(_cut(result, pairs))


def _cut(x: Tensor, pairs: list[tuple[int, int]]) -> Tensor:
    for dim, (before, after) in enumerate(pairs):
        if before < 0 or after < 0:
            x = shaping.narrow(
                x, dim, max(-before, 0), x.shape[dim] + min(before, 0) + min(after, 0)
            )
    return x


def _surround(x: Tensor, pairs: list[tuple[int, int]], value: float) -> Tensor:
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True))
    inside = tuple(slice(at, at + size) for size, (at, _) in zip(x.shape, pairs, strict=True))
    result = raw.new(x.device, shape, x.dtype, x._layout.order)
    launch("pad", kernels.surround, (x,), (result,), value, tuple(at for at, _ in pairs))
    return autograd.attach(result, "pad", (x,), lambda grad, _: (grad[inside],))


def _extend(x: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    size, leading = x.shape[dim], (slice(None),) * dim
    if mode == "reflect":
        mirrored = x[(*leading, slice(None, None, -1))]
        head = shaping.narrow(mirrored, dim, size - 1 - before, before)
        tail = shaping.narrow(mirrored, dim, 1, after)
    elif mode == "circular":
        head, tail = shaping.narrow(x, dim, size - before, before), shaping.narrow(x, dim, 0, after)
    else:
        head, tail = (
            shaping.narrow(x, dim, edge, 1).expand(*x.shape[:dim], count, *x.shape[dim + 1 :])
            for edge, count in ((0, before), (size - 1, after))
        )
    return joining.cat([head, x, tail], dim)

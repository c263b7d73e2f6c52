"""Ops that PyTorch has no decomposition for, or none that suits us, in terms of its simpler ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from typing import cast

import torch
from torch.nn import functional as F

from ..tensors.modes import current_precision
from .graph import Function


def _copy(target: torch.Tensor, source: torch.Tensor | float, non_blocking: bool = False) -> object:
    if not isinstance(source, torch.Tensor):
        return torch.full_like(target, source)
    source = source.reshape(source.shape[max(source.ndim - target.ndim, 0) :])
    return source.to(target.dtype).expand(target.shape).clone()


def _convolution(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    groups: int = 1,
) -> object:
    """PyTorch's refuses a float32 bias beside a bfloat16 input, which mixed precision takes."""
    if bias is None or bias.dtype is x.dtype:
        return NotImplemented
    is_batch = x.ndim == weight.ndim
    options = stride, padding, dilation, False, (0,), groups
    y = torch.convolution(x if is_batch else x.unsqueeze(0), weight, bias, *options)
    return y if is_batch else y.squeeze(0)


def _grouped_product(
    rows: torch.Tensor, weights: torch.Tensor, offs: torch.Tensor | None = None, *more: object
) -> object:
    """Of a mixture of experts: the rows before `offs[i]`, from `offs[i - 1]` on, get `weights[i]`.

    The shapes must not depend on `offs`. So each group is padded to whole blocks of the groups'
    mean size, which takes at most two blocks for each expert, and twice the work.
    """
    if offs is None or (rows.ndim, weights.ndim) != (2, 3) or any(x is not None for x in more):
        return NotImplemented
    count, experts, ends = rows.shape[0], weights.shape[0], offs.long()
    size, blocks = count // experts + 1, 2 * experts
    starts = torch.cat([ends.new_zeros(1), ends[:-1]])
    needed = (ends - starts + size - 1) // size
    block_ends = needed.cumsum(0)
    shifts = (block_ends - needed) * size - starts  # from a row to its place in the blocks

    def group_of(numbers: torch.Tensor, bounds: torch.Tensor) -> torch.Tensor:
        return (numbers[:, None] >= bounds[:-1]).sum(1)

    numbers, owners = torch.arange(count), group_of(torch.arange(blocks), block_ends)
    sources = torch.arange(blocks)[:, None] * size + torch.arange(size) - shifts[owners][:, None]
    if current_precision() == "bfloat16" and rows.dtype is weights.dtype is torch.float32:
        rows, weights = rows.bfloat16(), weights.bfloat16()  # before they are doubled, not after
    chosen = weights.mT[owners].mT if weights.stride(1) == 1 else weights[owners]
    # The padding is spread over the rows, as the gradients of any one row are added in turn.
    products = torch.bmm(rows[sources % count], chosen)
    places = numbers + shifts[group_of(numbers, ends)]
    result = products.flatten(0, 1)[places.clamp(max=blocks * size - 1)]
    return torch.where((numbers < ends[-1])[:, None], result, 0)


def _gru_cell(
    x: torch.Tensor,
    state: torch.Tensor,
    w_x: torch.Tensor,
    w_state: torch.Tensor,
    b_x: torch.Tensor | None = None,
    b_state: torch.Tensor | None = None,
) -> object:
    """PyTorch's changes views in place where its autograd has been told not to look."""
    a, b = F.linear(x, w_x, b_x).chunk(3, 1), F.linear(state, w_state, b_state).chunk(3, 1)
    reset, kept = (a[0] + b[0]).sigmoid(), (a[1] + b[1]).sigmoid()
    new = (a[2] + reset * b[2]).tanh()
    return new + kept * (state - new)


def _embedding_renorm(weight: torch.Tensor, x: torch.Tensor, most: float, order: float) -> object:
    rows = x.flatten().long()
    return weight.index_copy(0, rows, weight[rows].renorm(order, 0, most))


def _fill_diagonal(x: torch.Tensor, value: float, wraps: bool = False) -> object:
    if x.ndim != 2 or wraps:
        return NotImplemented
    return x.masked_fill_(torch.arange(x.shape[0])[:, None] == torch.arange(x.shape[1]), value)


def _rrelu(
    x: torch.Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> object:
    if not training:
        return F.leaky_relu(x, (lower + upper) / 2)
    return torch.where(x > 0, x, x * torch.empty_like(x).uniform_(lower, upper))


def _normal(
    mean: torch.Tensor | float, std: torch.Tensor | float = 1.0, *size: object, **options: object
) -> object:
    if size:
        return mean + std * torch.randn(*size, **options)
    given = torch.broadcast_tensors(*(x for x in (mean, std) if isinstance(x, torch.Tensor)))
    return (mean + std * torch.randn_like(given[0], **options)).detach()


def _antialiased(is_cubic: bool, x: torch.Tensor, *how: object) -> object:
    """The filter widens as the image shrinks, and its weights inside the image add up to 1."""
    sizes, aligns, *factors = cast("tuple[Sequence[int], bool, float | None]", how)
    y = x.to(torch.promote_types(x.dtype, torch.float32))
    for size, factor in zip_longest(map(int, sizes), factors):
        length = int(y.shape[2])
        step = 1 / factor if factor else length / size
        step = (length - 1) / max(size - 1, 1) * (size > 1) if aligns else step
        width = max(step, 1)
        reach = width * (1 + is_cubic)
        centres = (torch.arange(size, dtype=y.dtype)[:, None] + 0.5) * step
        taps = (centres - reach + 0.5).floor() + torch.arange(math.ceil(2 * reach) + 1)
        d = ((taps + 0.5 - centres) / width).abs()
        near, far = (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2
        weights = torch.where(d < 1, near, far * (d < 2)) if is_cubic else (1 - d).clamp(min=0)
        weights = weights * ((taps >= 0) & (taps < length))
        pixels = y.mT[..., taps.long().clamp(0, length - 1)]
        y = (pixels * (weights / weights.sum(1, keepdim=True))).sum(-1)  # the axes have swapped
    return y.to(x.dtype) if x.is_floating_point() else NotImplemented


OWN: dict[str, Function] = {
    "aten.gru_cell.default": _gru_cell,
    "aten.embedding_renorm.default": _embedding_renorm,
    "aten.fill_diagonal_.default": _fill_diagonal,
    "aten.rrelu.default": _rrelu,
    **{f"aten.normal.{a}_{b}": _normal for a in ("Tensor", "float") for b in ("Tensor", "float")},
    "aten._upsample_bilinear2d_aa.default": partial(_antialiased, False),
    "aten._upsample_bicubic2d_aa.default": partial(_antialiased, True),
    **{f"aten.conv{count}d.default": _convolution for count in (1, 2, 3)},
    "aten.copy.default": _copy,
    "aten.fill.Tensor": _copy,
    "aten._grouped_mm.default": _grouped_product,
    "transformers.grouped_mm_fallback.default": _grouped_product,
}

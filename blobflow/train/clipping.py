"""Gradient clipping, by norm or by value."""

from __future__ import annotations

import math
from collections.abc import Iterable

from .. import ir
from ..backends import clipping
from ..devices.device import Device
from ..devices.registry import resolve
from ..distributed.pipeline import ranked
from ..ir.dtypes import float32, float64
from ..ops.core.pointwise import Pointwise
from ..tensors import creation, raw
from ..tensors.launch import launch
from ..tensors.tensor import Tensor

_ROOT = Pointwise("gradient norm", lambda a, b: a**b)
_SQUARE_ROOT = Pointwise("gradient norm", ir.sqrt)
_LARGER = Pointwise("gradient maximum", ir.maximum)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float | str = 2.0
) -> Tensor:
    """Scale the gradients in place so that their joint norm is at most `max_norm`.

    Returns the norm before clipping, on the first gradient's device. It does not wait. For the
    parameters of a Pipeline on ranks, all of those call it, and the norm is over all their lists.
    """
    max_norm, power = float(max_norm), float(norm_type)
    if not (max_norm >= 0 and power > 0):
        raise ValueError(
            f"clipping needs max_norm >= 0 and norm_type > 0, not {max_norm} and {norm_type}"
        )
    listed = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    spread = None if isinstance(parameters, Tensor) else ranked.spread_of(listed)
    groups = _gradients_by_device(listed)
    counted = groups
    if spread is not None:
        counted = _gradients_by_device(x for x in listed if id(x) not in spread.copies)
    elif not groups:
        return creation.zeros(())
    home = next(iter(groups), None) or resolve(None)
    sums = [raw.new(device, (), float64) for device in counted or [home]]
    for grads, result in zip(counted.values(), sums, strict=False):
        launch("gradient powers", clipping.power_sum, grads, (result,), power)
    total = sums[0].to(home)
    for other in sums[1:]:
        total = _LARGER(total, other.to(home)) if power == math.inf else total + other.to(home)
    if spread is not None:
        each = creation.zeros((spread.group.size,), home, float64)
        each[spread.group.rank] = total
        each = spread.group.sum(each)
        total = each.amax() if power == math.inf else each.sum()
    is_wide = any(grad.dtype == float64 for grads in groups.values() for grad in grads)
    norm = raw.new(home, (), float64 if is_wide else float32)
    if power == 2:
        _SQUARE_ROOT.into(norm, total)
    else:
        _ROOT.into(norm, total, 1.0 if power == math.inf else 1 / power)
    for device, grads in groups.items():
        launch("clip gradients", clipping.scale, (norm.to(device),), (), max_norm, updates=grads)
    return norm


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Clamp each element of the gradients in place, to at most `clip_value` in size."""
    if not (limit := float(clip_value)) >= 0:
        raise ValueError(f"clipping needs clip_value >= 0, not {clip_value}")
    groups = _gradients_by_device([parameters] if isinstance(parameters, Tensor) else parameters)
    for grads in groups.values():
        for grad in grads:
            grad.clamp_(-limit, limit)


def _gradients_by_device(parameters: Iterable[Tensor]) -> dict[Device, list[Tensor]]:
    listed = list(parameters)
    for param in listed:
        raw.check_tensors("clipping", param)
    groups: dict[Device, list[Tensor]] = {}
    for param in {id(param): param for param in listed}.values():
        if (grad := param.grad) is not None:
            if not grad._layout.dense:
                grad = param.grad = raw.copy_into(raw.new_like(param), grad)
            groups.setdefault(grad.device, []).append(grad)
    return groups

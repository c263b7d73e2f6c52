"""Each micro-batch's part of the loss, such that the parts add up to the loss of the batch."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from ... import layers, ops
from ...ops.core.tensor import Tensor
from ...ops.dtypes import FLOATS, int64, widened
from ...ops.neural.losses import REDUCTIONS

LossFunction = Callable[[Any, Any], Tensor]

# Their mean divides by the weight of the labels that count, and not by the number of samples.
_OVER_LABELS: dict[Any, Callable[..., Tensor]] = {
    ops.cross_entropy: ops.cross_entropy,
    ops.nll_loss: ops.nll_loss,
    layers.CrossEntropyLoss.forward: ops.cross_entropy,
    layers.NLLLoss.forward: ops.nll_loss,
}
_LABEL_SETTINGS = ("weight", "ignore_index", "label_smoothing")


class WeightedLoss:
    def __init__(self, loss_fn: LossFunction, reduction: str | None, y: Any, samples: int) -> None:
        """`y` is that of the whole batch, on the last stage's device."""
        self._fn, self._y, self._samples = loss_fn, y, samples
        self._averages = checked_reduction(loss_fn, reduction) == "mean"
        self._settings: dict[str, Any] | None = None
        self._divisor: Tensor | None = None
        op = _op_over_labels(loss_fn)
        if op and self._averages and isinstance(y, Tensor) and y.dtype not in FLOATS:
            found = _settings_of(loss_fn)
            self._settings = {name: found[name] for name in _LABEL_SETTINGS if name in found}
            # Summed, since the mean of a micro-batch with only ignored labels is NaN.
            self._fn = partial(op, **self._settings, reduction="sum")

    def __call__(self, output: Any, target: Any, samples: int) -> Tensor:
        loss = self._fn(output, target)
        if not isinstance(loss, Tensor):
            raise TypeError(f"loss_fn must return a Tensor, not {type(loss).__name__}")
        if loss.numel() != 1:
            raise ValueError(f"loss_fn must return a single value, not shape {loss.shape}")
        if self._settings is not None:
            if self._divisor is None:  # only now, when the op has checked its settings
                self._divisor = _label_weight(self._y, self._settings).to(loss.dtype)
            return loss / self._divisor
        share = samples / self._samples
        return loss * share if self._averages and share != 1 else loss


def checked_reduction(loss_fn: LossFunction, given: str | None) -> str:
    if not callable(loss_fn):
        raise TypeError(f"loss_fn must be callable, not {loss_fn!r}")
    own = _settings_of(loss_fn).get("reduction")
    if own in REDUCTIONS and given not in (None, own):
        raise ValueError(f"reduction is {given!r}, but that of loss_fn is {own!r}")
    reduction = given or own or "mean"
    if reduction not in ("mean", "sum"):
        raise ValueError(f'a pipeline needs a loss reduced by "mean" or "sum", not {reduction!r}')
    return reduction


def _settings_of(loss_fn: Any) -> dict[str, Any]:
    """A layer's attributes, or a function's defaults with what `partial` has bound."""
    if isinstance(loss_fn, layers.Module):
        return vars(loss_fn)
    parameters = inspect.signature(loss_fn).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}


def _op_over_labels(loss_fn: Any) -> Callable[..., Tensor] | None:
    if isinstance(loss_fn, layers.Module):
        loss_fn = getattr(type(loss_fn), "forward", None)
    elif isinstance(loss_fn, partial) and not loss_fn.args:
        loss_fn = loss_fn.func
    return next((op for known, op in _OVER_LABELS.items() if known is loss_fn), None)


def _label_weight(y: Tensor, settings: dict[str, Any]) -> Tensor:
    labels = y.to(int64)
    counted = labels.ne(settings["ignore_index"])
    if (weight := settings["weight"]) is None:
        return counted.sum()
    chosen: Tensor = weight.to(widened(weight.dtype))[labels * counted]
    return (chosen * counted).sum()

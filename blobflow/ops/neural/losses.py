"""Loss functions."""

from __future__ import annotations

from ..core import autograd, gradients, later, raw
from ..core.launch import launch
from ..core.tensor import Tensor
from ..dtypes import int64, require_float, widened
from ..kernels import cross_entropy as kernels

REDUCTIONS = ("mean", "sum", "none")


def check_reduction(reduction: str) -> None:
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduction must be one of {', '.join(REDUCTIONS)}, not {reduction!r}")


def cross_entropy(
    input: Tensor, target: Tensor, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Of logits (N, classes) against class indices (N,). The loss of 16-bit logits is float32.

    A label out of range fails the task on the CPU; a GPU cannot stop, and gives NaN.
    """
    raw.check_tensors("cross_entropy", input)
    raw.check_tensors("cross_entropy", target, input)
    require_float("cross_entropy", input=input)
    check_reduction(reduction)
    if target.dtype.kind not in "iu":
        raise TypeError(f"cross_entropy needs integer labels, not {target.dtype}")
    if len(input.shape) != 2 or target.shape != input.shape[:1] or input.shape[1] == 0:
        raise ValueError(
            f"cross_entropy got logits of shape {input.shape} for labels of shape {target.shape}"
        )
    return softmax_loss(input, target, ignore_index, reduction)


def softmax_loss(input: Tensor, target: Tensor, ignore_index: int, reduction: str) -> Tensor:
    """One kernel gives the loss and its gradient, which backward has only to scale."""
    logits, labels = raw.contiguous(input), raw.contiguous(target, int64)
    loss = raw.new(input.device, target.shape if reduction == "none" else (), widened(input.dtype))
    slope = raw.new_like(logits) if autograd.wanted(input) else None
    launch("cross_entropy", kernels.run, (logits, labels), (loss, slope), ignore_index, reduction)

    def backward(grad: Tensor, needs: list[bool], slope: Tensor) -> tuple[Tensor]:
        recipe = later.recipe_of_gradient(grad)
        if recipe is not None and recipe.make is gradients.ones:
            return (slope,)
        return (slope * raw.reshape(grad, (*grad.shape, 1)),)

    return autograd.attach(loss, "cross_entropy", (input,), backward, slope)

"""Optimizer updates of several parameters at once. Their settings are read from device memory."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..dtypes import widened
from .cuda.addresses import addresses_of
from .cuda.kernel import ceil_div, load

# As in updates.cu.
SLOTS, THREADS, CHUNK, ROWS = 32, 256, 2048, 8
# For each parameter: its weight, two states, step count and bfloat16 copy. Some may be None.
UPDATED = 5


def run(ctx: Any, settings: Any, *arguments: Any) -> None:
    """After `settings`: every gradient, `UPDATED` arrays for each parameter, and the rule's name.

    A parameter's arrays are dense, and all have the same order in memory.
    """
    *arrays, rule = arguments
    count = len(arrays) // (UPDATED + 1)
    grads, updated = arrays[:count], arrays[count:]
    if ctx.on_cuda:
        _on_cuda(ctx, rule, settings, grads, updated)
        return
    with np.errstate(all="ignore"):
        for index, grad in enumerate(grads):
            weight, first, second, steps, narrow = updated[index * UPDATED : (index + 1) * UPDATED]
            if steps is not None:
                steps += 1
            wide = weight.astype(widened(weight.dtype), copy=False)
            grad = grad.astype(wide.dtype, copy=False)
            _RULES[rule](wide, grad, first, second, steps, *settings.tolist())
            for copy in (weight, narrow):
                if copy is not None and copy is not wide:
                    copy[...] = wide


def _sgd(weight: Any, grad: Any, velocity: Any, _: None, steps: Any, *settings: float) -> None:
    lr, momentum, dampening, decay, nesterov = settings
    if decay:
        grad = grad + decay * weight
    if velocity is not None:
        velocity *= momentum
        velocity += (1 - dampening) * grad if steps is not None and steps > 1 else grad
        grad = grad + momentum * velocity if nesterov else velocity
    weight -= lr * grad


def _adam(weight: Any, grad: Any, mean: Any, square: Any, steps: Any, *settings: float) -> None:
    lr, beta1, beta2, eps, decay, decoupled_decay = settings
    if decay:
        grad = grad + decay * weight
    if decoupled_decay:
        weight *= 1 - lr * decoupled_decay
    mean += (1 - beta1) * (grad - mean)
    square *= beta2
    square += (1 - beta2) * grad * grad
    spread = np.sqrt(square) / math.sqrt(1 - beta2 ** int(steps)) + eps
    weight -= lr / (1 - beta1 ** int(steps)) * mean / spread


_RULES = {"sgd": _sgd, "adam": _adam}


def _on_cuda(ctx: Any, rule: str, settings: Any, grads: Sequence[Any], updated: Any) -> None:
    weights, *others = (updated[row::UPDATED] for row in range(UPDATED))
    table = [0] * (ROWS * SLOTS)
    for row, arrays in enumerate((weights, grads, *others)):
        table[row * SLOTS : row * SLOTS + len(grads)] = addresses_of(arrays)
    blocks = 0
    for slot, weight in enumerate(weights):
        size = weight.size
        blocks += ceil_div(size, CHUNK)
        table[6 * SLOTS + slot], table[7 * SLOTS + slot] = size, blocks
    macros = {"T": weights[0].dtype, "SLOTS": SLOTS, "ENTRIES": ROWS * SLOTS}
    if any(table[4 * SLOTS : 5 * SLOTS]):
        load("updates.cu", "count_steps", **macros)(ctx, (1, 1), (SLOTS, 1), *table)
    load("updates.cu", rule, **macros)(ctx, (blocks, 1), (THREADS, 1), settings, *table)

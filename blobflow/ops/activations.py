"""Elementwise activation functions."""

from __future__ import annotations

import numpy as np

from . import assignment, fusion
from .pointwise import Pointwise, numeric
from .tensor import Tensor

RELU_GRADIENT = Pointwise("relu backward", lambda a, b: np.where(b > 0, a, 0), "b > 0 ? a : 0")
RELU = Pointwise(
    "relu",
    lambda a: np.maximum(a, 0),
    "a < 0 ? 0 : a",
    lambda g, y: RELU_GRADIENT(g, y),
    typing=numeric,
)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    fused = fusion.with_relu(input, inplace, RELU)
    if fused is not None:
        return fused
    return assignment.update(RELU, input) if inplace else RELU(input)

"""Elementwise activation functions."""

from __future__ import annotations

import numpy as np

from ..core import assignment, fusion
from ..core.epilogue import RELU_GRADIENT
from ..core.pointwise import Pointwise, numeric
from ..core.tensor import Tensor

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

"""The dropout layer."""

from __future__ import annotations

from .. import ops
from ..ops import Tensor
from .module import Module


class Dropout(Module):
    """`p` is the chance to drop. `engine="cudnn"` runs cuDNN's kernel on CUDA instead of ours."""

    def __init__(self, p: float = 0.5, inplace: bool = False, *, engine: str = "counter") -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"the chance to drop must be from 0 to 1, not {p!r}")
        self.p, self.inplace, self.engine = p, inplace, engine

    def forward(self, input: Tensor) -> Tensor:
        return ops.dropout(input, self.p, self.training, self.inplace, engine=self.engine)

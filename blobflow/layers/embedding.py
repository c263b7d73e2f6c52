"""The embedding layer."""

from __future__ import annotations

from typing import Any

from .. import ops
from ..devices.arguments import as_count
from ..ops import Tensor
from . import parameter
from .module import Module


class Embedding(Module):
    """A table of vectors. The row `padding_idx` starts as zeros and gets no gradient."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.num_embeddings = rows = as_count("num_embeddings", num_embeddings, 0)
        self.embedding_dim = as_count("embedding_dim", embedding_dim, 0)
        if padding_idx is not None:
            padding_idx = as_count("padding_idx", padding_idx, -rows, rows - 1) % rows
        self.padding_idx = padding_idx
        values = parameter.generator().standard_normal((rows, embedding_dim))
        if padding_idx is not None:
            values[padding_idx] = 0
        self.weight = parameter.from_array(values, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return ops.embedding(input, self.weight, self.padding_idx)

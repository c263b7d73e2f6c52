"""Attention as one GPU task a pass, on 16-bit (batch, heads, length, size) arrays.

Only a task can learn that cuDNN has no plan. It then builds the whole matrix of weights in scratch
memory. Both routes keep the same `stats`, so each pass may take either.
"""

from __future__ import annotations

from typing import Any

from ..dtypes import float32
from . import libraries, softmax
from .products import gemm


def forward(
    ctx: Any, q: Any, k: Any, v: Any, out: Any, stats: Any, scale: float, causal: bool
) -> None:
    if not libraries.attention.forward(ctx, q, k, v, out, stats, scale=scale, causal=causal):
        gemm(ctx, _weights(ctx, q, k, stats, scale, causal), v, out)


def backward(ctx: Any, *arguments: Any) -> None:
    *arrays, scale, causal = arguments
    if libraries.attention.backward(ctx, *arrays, scale=scale, causal=causal):
        return
    q, k, v, _, dout, _, dq, dk, dv = arrays
    weights = _weights(ctx, q, k, None, scale, causal)
    dweights, dscores = ctx.scratch(weights.shape, float32), ctx.scratch(weights.shape, q.dtype)
    gemm(ctx, dout, v.swapaxes(2, 3), dweights)
    softmax.own_backward(ctx, _rows(weights), _rows(dweights), _rows(dscores), "masked", scale)
    gemm(ctx, dscores, k, dq)
    gemm(ctx, dscores.swapaxes(2, 3), q, dk)
    gemm(ctx, weights.swapaxes(2, 3), dout, dv)


def _weights(ctx: Any, q: Any, k: Any, stats: Any, scale: float, causal: bool) -> Any:
    shape = (*q.shape[:3], k.shape[2])
    scores, weights = ctx.scratch(shape, float32), ctx.scratch(shape, q.dtype)
    gemm(ctx, q, k.swapaxes(2, 3), scores)
    causal_rows = q.shape[2] if causal else 0
    softmax.own_forward(ctx, _rows(scores), _rows(weights), stats, "masked", scale, causal_rows)
    return weights


def _rows(matrices: Any) -> Any:
    return matrices.reshape(-1, matrices.shape[-1], 1)

"""Scaled dot-product attention."""

from __future__ import annotations

import math

import numpy as np

from ... import ir
from ...backends import attention as kernels
from ...backends.cpu import attention as cpu
from ...backends.nvidia.attention_support import Options, supported
from ...devices.arguments import DType, Shape
from ...devices.cpu import CPU
from ...ir.dtypes import FLOATS, boolean, float32, widened
from ...tensors import autograd, mixed, movement, raw
from ...tensors.launch import launch
from ...tensors.tensor import Tensor
from ..core.pointwise import Pointwise
from ..core.registry import functional
from ..math.padding import pad
from ..math.products import product, swapped
from .arguments import as_chance, as_real
from .dropout import dropout
from .random import randint
from .softmax import masked_softmax

# The softmax that follows already gives hidden scores no gradient.
_HIDE = Pointwise(
    "attention mask",
    lambda scores, allowed: ir.where(allowed, scores, -math.inf),
    lambda g: g,
)
_ADDITIVE = Pointwise(
    "attention mask",
    lambda allowed: ir.where(allowed != 0, 0, -math.inf),
    typing=lambda _: (float32, float32),
)
# The floor is finite, so that a kernel's running maximum is, and it is -inf in float16 anyway.
_LOWERED = Pointwise(
    "attention mask",
    lambda mask, top: ir.where(top == -math.inf, 0, ir.maximum(mask - top, -1e30)),
    lambda g: g,
    None,
)
ROW_ALIGNMENT = 8  # values of a bias


@functional
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`softmax(scale * query @ key.T + attn_mask) @ value`, on (..., length, size) Tensors.

    A boolean mask is True where a query may see a key. With `is_causal`, query i sees keys 0 to i.
    A query that sees no key gives zeros. With `enable_gqa`, runs of query heads share a key head.
    """
    _check_shapes(query, key, value, attn_mask, enable_gqa)
    dtype, _ = mixed.product_settings("attention", query=query, key=key, value=value)
    dropout_p = as_chance("dropout_p", dropout_p)
    if is_causal and attn_mask is not None:
        raise ValueError("attention takes attn_mask or is_causal=True, not both")
    scale = 1 / math.sqrt(max(query.shape[-1], 1)) if scale is None else as_real("scale", scale)
    options = Options(scale, bool(is_causal), dropout_p)
    if _has_gpu_kernel(query, key, value, attn_mask, dropout_p, dtype):
        return _fused(query, key, value, attn_mask, dtype, options)
    if enable_gqa:
        key, value = _for_each_head(key, query), _for_each_head(value, query)
    is_plain = attn_mask is None and dropout_p == 0 and isinstance(query.device, CPU)
    if is_plain and cpu.supported(query.shape, key.shape, value.shape):
        return _fused(query, key, value, None, dtype, options)
    return dropout(attention_weights(query, key, attn_mask, is_causal, scale), dropout_p) @ value


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    group = query.shape[-3] // max(shared.shape[-3], 1)
    return shared if group == 1 else shared.repeat_interleave(group, -3)


def _with_heads_of(query: Shape, shared: Shape) -> Shape:
    if min(len(shared), len(query)) < 3 or query[-3] % max(shared[-3], 1):
        raise ValueError(f"the heads of a query {query} cannot share those of {shared}")
    return (*shared[:-3], query[-3], *shared[-2:])


def attention_weights(
    query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float
) -> Tensor:
    """(..., queries, keys), for arguments that are already checked."""
    dtype, tf32 = mixed.product_settings("attention", query=query, key=key)
    scores = _scores(query, key, scale, dtype, tf32)
    if mask is not None:
        scores = _HIDE(scores, mask) if mask.dtype == boolean else scores + mask
    return masked_softmax(scores, causal).to(dtype)


def _scores(query: Tensor, key: Tensor, scale: float, dtype: DType, tf32: bool) -> Tensor:
    """In float32 at least: the softmax magnifies their rounding, and float16 would overflow."""

    def backward(grad: Tensor, needs: list[bool], q: Tensor, k: Tensor) -> list[Tensor | None]:
        grad, name = raw.converted(grad, dtype), "attention scores backward"
        return [
            product(name, grad, k, dtype, tf32, scale) if needs[0] else None,
            product(name, swapped(grad), q, dtype, tf32, scale) if needs[1] else None,
        ]

    q, k = mixed.operand(query, dtype), mixed.operand(key, dtype)
    scores = product("attention scores", q, swapped(k), widened(dtype), tf32, scale)
    return autograd.attach(scores, "attention scores", (query, key), backward, q, k)


def _check_shapes(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, grouped: bool
) -> None:
    for tensor in (query, key, value):
        raw.check_tensors("attention", tensor, query, mask)
    q, k, v = query.shape, key.shape, value.shape
    if grouped:
        k, v = _with_heads_of(q, k), _with_heads_of(q, v)
    if (
        min(len(q), len(k), len(v)) < 2
        or (q[-1], k[-2]) != (k[-1], v[-2])
        or _broadcast(q[:-2], k[:-2], v[:-2]) is None
    ):
        raise ValueError(f"attention cannot combine a query {q}, a key {k} and a value {v}")
    if mask is None:
        return
    if mask.dtype != boolean and mask.dtype not in FLOATS:
        raise TypeError(f"attn_mask must be boolean or floating, not {mask.dtype}")
    scores = (*np.broadcast_shapes(q[:-2], k[:-2]), q[-2], k[-2])
    if _broadcast(mask.shape, scores) != scores:
        raise ValueError(f"an attn_mask of shape {mask.shape} does not fit scores of {scores}")


def _broadcast(*shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def _has_gpu_kernel(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    dtype: DType,
) -> bool:
    if query.device._lanes[0].gpu is None or dropout_p == 1:
        return False
    if not supported(query.shape, key.shape, value.shape, dtype):
        return False
    if mask is not None and autograd.wanted(mask):  # its gradient is summed over the batch alone
        may_race = not getattr(query.device, "deterministic", False)
        return may_race and mask.shape[-3:] == (*query.shape[1:3], key.shape[2])
    return True


def _fused(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dtype: DType, options: Options
) -> Tensor:
    def backward(grad: Tensor, needs: list[bool], *saved: Tensor) -> list[Tensor | None]:
        q, k, v, bias, top, seed, out, stats = saved
        if grad._layout.strides != out._layout.strides:
            grad = raw.copy_into(_laid_out_like(q, out.shape), grad)
        grads: list[Tensor | None] = [_laid_out_like(x, x.shape) for x in (q, k, v)]
        grads.append(_new_bias(bias) if needs[3] else None)
        inputs = (q, k, v, bias, top, seed, out, grad, stats)
        launch("attention backward", kernels.backward, inputs, grads, options)
        return grads

    q, k, v = (mixed.operand(x, dtype) for x in (query, key, value))
    bias, top = (None, None) if mask is None else _as_bias(mask, q.shape[2], k.shape[2], dtype)
    seed = randint(2**62, (2,), device=q.device) if options.dropout else None
    out = _laid_out_like(q, (*q.shape[:3], v.shape[3]))
    kept = cpu.STATS if isinstance(q.device, CPU) else 1
    stats = raw.new(q.device, (*q.shape[:3], kept), widened(dtype))
    saved = (q, k, v, bias, top, seed)
    launch("attention", kernels.forward, saved, (out, stats), options)
    return autograd.attach(
        out, "attention", (query, key, value, bias), backward, *saved, out, stats
    )


def _as_bias(mask: Tensor, queries: int, keys: int, dtype: DType) -> tuple[Tensor, Tensor]:
    """What is added to the scores, and the largest value of each of its rows before it was lowered.

    A softmax is the same if a row is lowered as a whole. So a huge negative number in all of a row
    neither overflows nor swallows the scores.
    """
    if not autograd.wanted(mask):
        mask = mask[tuple(slice(None if step else 1) for step in mask._layout.strides)]
    mask = mask[(None,) * (4 - mask.ndim)]
    mask = _ADDITIVE(mask) if mask.dtype == boolean else mask.to(float32)
    top = mask.detach().amax(-1, keepdim=True)
    bias = _LOWERED(mask, top).to(dtype).expand(-1, -1, queries, keys)
    bias = movement.contiguous(bias)  # `pad` keeps the order in memory
    gap = -keys % ROW_ALIGNMENT
    return pad(bias, (0, gap))[..., :keys] if gap else bias, top


def _new_bias(like: Tensor) -> Tensor:
    *rows, keys = like.shape
    padded = raw.new(like.device, (*rows, keys + -keys % ROW_ALIGNMENT), like.dtype)
    return padded[..., :keys]


def _laid_out_like(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Heads that were split off as a view can then be joined again without a copy."""
    return raw.new(x.device, shape, x.dtype, (*(dim for dim in x._layout.order if dim != 3), 3))

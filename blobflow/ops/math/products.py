# cython: annotation_typing=False
"""Matrix products."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ...backends import products as kernels
from ...devices.arguments import DType, Shape
from ...ir import layout as layouts
from ...ir.dtypes import FLOATS, promote
from ...ir.layout import Layout
from ...tensors import autograd, mixed, raw, views
from ...tensors.launch import launch
from ...tensors.modes import current_precision
from ...tensors.reducing import bias_gradient
from ...tensors.tensor import Tensor
from ..core.plans import planned
from ..core.registry import op


@op
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """As `numpy.matmul`: leading dimensions broadcast, and a vector is a row or a column."""
    raw.check_tensors("matmul", input)
    raw.check_tensors("matmul", other, input)
    a, b = input.shape, other.shape
    if not a or not b or a[-1] != b[-min(2, len(b))]:
        raise ValueError(f"matmul cannot multiply shapes {a} and {b}")
    if len(b) == 1:
        return views.reshape(matmul(input, views.reshape(other, (*b, 1))), a[:-1])
    if len(b) == 2 and len(a) != 2:  # one large product beats a batch of small ones
        rows = views.reshape(input, (math.prod(a[:-1]), a[-1]))
        return views.reshape(matmul(rows, other), (*a[:-1], b[1]))
    if len(a) == 1:
        return views.reshape(matmul(views.reshape(input, (1, *a)), other), (*b[:-2], b[-1]))
    try:
        np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise ValueError(f"matmul cannot broadcast the batches of shapes {a} and {b}") from None

    dtype, tf32 = promote(input.dtype, other.dtype), False
    if dtype in FLOATS:
        dtype, tf32 = mixed.settings_for(dtype)
    left, right = mixed.operand(input, dtype), mixed.operand(other, dtype)

    are_transposed = [x._layout.order[-1] == x.ndim - 2 for x in (input, other)]

    def gradient(of: int, a: Tensor, b: Tensor) -> Tensor:
        """Laid out like its operand, so that it needs no copy on its way back through `.T`."""
        if are_transposed[of]:
            return swapped(product("matmul backward", swapped(b), swapped(a), dtype, tf32))
        return product("matmul backward", a, b, dtype, tf32)

    def backward(grad: Tensor, needs: list[bool], x: Tensor, y: Tensor) -> list[Tensor | None]:
        return [
            gradient(0, grad, swapped(y)) if needs[0] else None,
            gradient(1, swapped(x), grad) if needs[1] else None,
        ]

    result = product("matmul", left, right, dtype, tf32)
    saved = (left if autograd.wanted(other) else None, right if autograd.wanted(input) else None)
    return autograd.attach(result, "matmul", (input, other), backward, *saved)


@op
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    _check_dimensions("mm", 2, input, mat2)
    return matmul(input, mat2)


@op
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    _check_dimensions("bmm", 3, input, mat2)
    if len(input) != len(mat2):
        raise ValueError(f"bmm needs equal batches, not shapes {input.shape} and {mat2.shape}")
    return matmul(input, mat2)


@op
def dot(input: Tensor, tensor: Tensor) -> Tensor:
    _check_dimensions("dot", 1, input, tensor)
    return matmul(input, tensor)


@op
def outer(input: Tensor, vec2: Tensor) -> Tensor:
    _check_dimensions("outer", 1, input, vec2)
    return views.reshape(input, (len(input), 1)) * vec2


def _check_dimensions(op: str, ndim: int, a: Tensor, b: Tensor) -> None:
    raw.check_tensors(op, a)
    raw.check_tensors(op, b, a)
    if len(a.shape) != ndim or len(b.shape) != ndim:
        raise ValueError(f"{op} needs two {ndim}-d tensors, not shapes {a.shape} and {b.shape}")


def product(
    name: str, a: Tensor, b: Tensor, dtype: DType, tf32: bool, alpha: float = 1.0
) -> Tensor:
    """A batched product outside autograd. Transposed operands are not copied."""
    batch = a.shape[:-2]
    if b.shape[:-2] != batch:
        batch = np.broadcast_shapes(batch, b.shape[:-2])
        a = raw.over(a._blob, layouts.expanded(a._layout, batch + a.shape[-2:]))
        b = raw.over(b._blob, layouts.expanded(b._layout, batch + b.shape[-2:]))
    result = raw.new(a.device, (*batch, a.shape[-2], b.shape[-1]), dtype)
    launch(name, kernels.gemm, (a, b), (result,), tf32, alpha)
    return result


def swapped(x: Tensor) -> Tensor:
    ndim = len(x.shape)
    return raw.permute(x, (*range(ndim - 2), ndim - 1, ndim - 2))


@op(method=False)
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    return _linear(input, weight, bias, _plan(input, weight, bias, current_precision()))


def transposed_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight + bias`. Through `weight.T`, a weight would lose its bfloat16 copy."""
    plan = _plan(input, swapped(weight), bias, current_precision())
    dw = layouts.packed(weight.shape, weight.dtype)
    return _linear(input, weight, bias, plan._replace(dw=dw, is_transposed=True))


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None, plan: _Plan) -> Tensor:
    x = raw.reshape(mixed.operand(input, plan.dtype), plan.x.shape)
    w = mixed.operand(weight, plan.dtype)
    w = swapped(w) if plan.is_transposed else w
    b = None if bias is None else raw.contiguous(mixed.operand(bias, plan.dtype))
    result = raw.allocate(x.device, plan.result)
    launch("linear", kernels.linear, (x, w, b), (raw.view(result, plan.y),), False, plan.tf32)
    return autograd.attach(result, "linear", (input, weight, bias), _backward, x, w, plan)


class _Plan(NamedTuple):
    """`x` and `y` are the input and the result as matrices."""

    dtype: DType
    tf32: bool
    input_shape: Shape
    result: Layout
    x: Layout
    y: Layout
    dw: Layout
    bias_dtype: DType | None
    is_transposed: bool = False  # the weight


@planned
def _plan(input: Tensor, weight: Tensor, bias: Tensor | None, precision: str) -> _Plan:
    raw.check_tensors("linear", input)
    raw.check_tensors("linear", weight, input, bias)
    if len(weight.shape) != 2 or input.shape[-1:] != weight.shape[1:]:
        raise ValueError(f"linear got an input of shape {input.shape} for a weight {weight.shape}")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"linear got a bias of shape {bias.shape} for a weight {weight.shape}")
    dtype, tf32 = mixed.product_settings("linear", precision, input=input, weight=weight, bias=bias)
    batch, (outputs, features) = input.shape[:-1], weight.shape
    return _Plan(
        dtype,
        tf32,
        input.shape,
        result=layouts.packed((*batch, outputs), dtype),
        x=layouts.packed((math.prod(batch), features), dtype),
        y=layouts.packed((math.prod(batch), outputs), dtype),
        dw=layouts.packed(weight.shape, weight.dtype),
        bias_dtype=None if bias is None else bias.dtype,
    )


def _backward(
    grad: Tensor, needs: list[bool], x: Tensor, w: Tensor, plan: _Plan
) -> tuple[Tensor | None, ...]:
    grad = raw.reshape(raw.contiguous(grad), plan.y.shape)
    dx = dw = None
    # The data gradient goes first: it is the one that the rest of backward waits for.
    if needs[0]:
        dx = raw.allocate(grad.device, plan.x)
        launch("linear data gradient", kernels.gemm, (grad, w), (dx,), plan.tf32)
        dx = raw.reshape(dx, plan.input_shape)
    if needs[1]:
        dw = raw.allocate(grad.device, plan.dw)
        left, right = (x, grad) if plan.is_transposed else (grad, x)
        operands = raw.permute(left, (1, 0)), right
        launch("linear weight gradient", kernels.gemm, operands, (dw,), plan.tf32)
    return dx, dw, bias_gradient(grad, plan.bias_dtype if needs[2] else None)

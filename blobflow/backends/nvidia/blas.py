"""Matrix products on cuBLASLt. The output must not overlap an operand."""

import math
from collections.abc import Hashable

import cupy

from .. import elementwise
from .context import Array, Context
from .matmul_plan import MatmulPlan
from .matrix_layout import Layout, layout_of, product_of
from .staging import VECTOR_BYTES, packed_copy, zeros

_OUTPUT_DTYPES = {
    "float16": ("float16", "float32"),
    "bfloat16": ("bfloat16", "float32"),
    "float32": ("float32",),
    "float64": ("float64",),
}
_MAX_PLANS = 4096
_MAX_SIZE = 2**31 - 1  # of one dimension

# Holds only products whose operands need no copy, so a hit can launch at once.
_plans: dict[Hashable, MatmulPlan] = {}


def gemm(
    ctx: Context,
    a: Array,
    b: Array,
    out: Array,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    tf32: bool = False,
) -> None:
    """`out = alpha * a @ b + beta * out`, with `a` and `b` broadcast to the batch shape of `out`.

    Sums are kept in float32 or better. `out` may be float32 when the operands are 16-bit.
    With `beta` 0, `out` is not read.
    """
    _multiply(ctx, a, b, False, None, out, alpha, beta, False, tf32)


def linear(
    ctx: Context,
    x: Array,
    weight: Array,
    bias: Array | None,
    out: Array,
    *,
    relu: bool = False,
    tf32: bool = False,
) -> None:
    """`out = x @ weight.T + bias`, then ReLU if asked. `x` has two dimensions or more."""
    _multiply(ctx, x, weight, True, bias, out, 1.0, 0.0, relu, tf32)


def _multiply(
    ctx: Context,
    a: Array,
    b: Array,
    transpose_b: bool,  # a flag, because making the view would cost more than the lookup
    bias: Array | None,
    out: Array,
    alpha: float,
    beta: float,
    relu: bool,
    tf32: bool,
) -> None:
    a_address, b_address, out_address = a.data.ptr, b.data.ptr, out.data.ptr
    if bias is None:
        bias_address, bias_key = 0, None
    else:
        bias_address, bias_key = bias.data.ptr, (bias.strides, bias.dtype)
    misalignment = (a_address | b_address | out_address | bias_address) % VECTOR_BYTES
    key = (
        (a.shape, a.strides, a.dtype),
        (b.shape, b.strides, b.dtype, transpose_b),
        (out.shape, out.strides, out.dtype),
        bias_key,
        relu,
        tf32,
        misalignment,
        ctx.ordinal,
    )
    plan = _plans.get(key)
    if plan is None:
        if transpose_b:
            b = b.T
        _check(a, b, bias, out)
        if max(*a.shape[-2:], b.shape[-1]) > _MAX_SIZE:
            _multiply_in_halves(ctx, a, b, bias, out, alpha, beta, relu, tf32)
            return
        plan = _plan(ctx, a, b, bias, out, misalignment, relu, tf32)
        if plan is None:
            _multiply_indirectly(ctx, a, b, bias, out, alpha, beta, relu, tf32)
            return
        if len(_plans) >= _MAX_PLANS:
            _plans.clear()
        _plans[key] = plan
    if plan.has_algorithm or (bias is None and not relu):
        plan.launch(ctx, a_address, b_address, out_address, bias_address, alpha, beta)
        return
    # No kernel has this epilogue (float64 has few), so it takes launches of its own.
    if bias is not None:
        elementwise.copy(ctx, bias, out)
    plan.launch(ctx, a_address, b_address, out_address, 0, alpha, float(bias is not None))
    if relu:
        cupy.maximum(out, zeros(ctx, (1,), out.dtype), out=out)


def _check(a: Array, b: Array, bias: Array | None, out: Array) -> None:
    if a.dtype != b.dtype or out.dtype.name not in _OUTPUT_DTYPES.get(a.dtype.name, ()):
        raise TypeError(f"cuBLAS cannot multiply {a.dtype} by {b.dtype} into {out.dtype}")
    if bias is not None and bias.dtype != out.dtype:
        raise TypeError(f"the bias is {bias.dtype}, but the output is {out.dtype}")
    if (
        min(a.ndim, b.ndim) < 2
        or a.shape[-1] != b.shape[-2]
        or b.shape[:-2] not in ((), a.shape[:-2])
        or out.shape != (*a.shape[:-1], b.shape[-1])
    ):
        raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape} into {out.shape}")
    if bias is not None and bias.shape != out.shape[-1:]:
        raise ValueError(f"a bias of shape {bias.shape} does not fit an output of {out.shape}")


def _plan(
    ctx: Context,
    a: Array,
    b: Array,
    bias: Array | None,
    out: Array,
    misalignment: int,
    relu: bool,
    tf32: bool,
) -> MatmulPlan | None:
    """The plan for these arrays, or None if cuBLAS cannot take them as they lie."""
    if a.size == 0 or out.size == 0 or not _is_packed(bias):
        return None
    a_layout, b_layout, out_layout = _layout(a), _layout(b), _layout(out)
    if a_layout is None or b_layout is None or out_layout is None or out_layout.transposed:
        return None
    product = product_of(out.shape, a.shape[-1], a_layout, b_layout, out_layout)
    alignment = math.gcd(
        VECTOR_BYTES,
        misalignment,
        product.a.batch_stride * a.itemsize,
        product.b.batch_stride * b.itemsize,
        product.out.batch_stride * out.itemsize,
    )
    return MatmulPlan(
        ctx,
        product,
        a.dtype,
        out.dtype,
        tf32=tf32,
        alignment=alignment,
        bias=0 if bias is None else bias.data.ptr,
        relu=relu,
    )


def _multiply_in_halves(
    ctx: Context,
    a: Array,
    b: Array,
    bias: Array | None,
    out: Array,
    alpha: float,
    beta: float,
    relu: bool,
    tf32: bool,
) -> None:
    """Cut the longest dimension in two."""
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    longest = max(rows, depth, columns)
    if longest == depth and relu:
        raise ValueError(f"cuBLAS cannot apply ReLU to a sum of {depth} products")
    middle = longest // 2 // VECTOR_BYTES * VECTOR_BYTES
    for part in (slice(0, middle), slice(middle, None)):
        if longest == depth:
            _multiply(
                ctx, a[..., part], b[..., part, :], False, bias, out, alpha, beta, False, tf32
            )
            bias, beta = None, 1.0
        elif longest == rows:
            _multiply(
                ctx, a[..., part, :], b, False, bias, out[..., part, :], alpha, beta, relu, tf32
            )
        else:
            own = None if bias is None else bias[part]
            _multiply(ctx, a, b[..., part], False, own, out[..., part], alpha, beta, relu, tf32)


def _multiply_indirectly(
    ctx: Context,
    a: Array,
    b: Array,
    bias: Array | None,
    out: Array,
    alpha: float,
    beta: float,
    relu: bool,
    tf32: bool,
) -> None:
    """Restate a product that `_plan` turned down as one that it accepts."""
    if out.size == 0:
        return
    if a.size == 0:  # an empty sum equals a sum of one zero, and beta and the bias still apply
        a = zeros(ctx, (*a.shape[:-1], 1), a.dtype)
        b = zeros(ctx, (1, b.shape[-1]), b.dtype)
    if _layout(a) is None:
        a = packed_copy(ctx, a)
    if _layout(b) is None:
        b = packed_copy(ctx, b)
    if not _is_packed(bias):
        bias = packed_copy(ctx, bias)

    out_layout = _layout(out)
    if out_layout is not None and not out_layout.transposed:
        _multiply(ctx, a, b, False, bias, out, alpha, beta, relu, tf32)
    elif out_layout is not None and bias is None and a.ndim == b.ndim:
        a, b, out = (array.swapaxes(-1, -2) for array in (b, a, out))
        _multiply(ctx, a, b, False, None, out, alpha, beta, relu, tf32)
    else:
        staged = packed_copy(ctx, out) if beta else ctx.scratch(out.shape, out.dtype)
        _multiply(ctx, a, b, False, bias, staged, alpha, beta, relu, tf32)
        elementwise.copy(ctx, staged, out)


def _layout(array: Array) -> Layout | None:
    return layout_of(array.shape, array.strides, array.itemsize)


def _is_packed(bias: Array | None) -> bool:
    return bias is None or bias.size == 1 or bias.strides == (bias.itemsize,)

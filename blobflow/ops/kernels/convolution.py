"""Convolution on channels-last arrays: cuDNN where it has a plan, and otherwise im2col."""

from __future__ import annotations

from functools import partial
from typing import Any

from . import elementwise, libraries, products
from .conv_spec import ConvSpec
from .portable import im2col


def forward(ctx: Any, x: Any, w: Any, bias: Any, y: Any, spec: ConvSpec, relu: bool) -> None:
    if ctx.on_cuda and bias is not None and libraries.conv.forward(ctx, x, w, y, spec, bias, relu):
        return
    if not (ctx.on_cuda and libraries.conv.forward(ctx, x, w, y, spec)):
        im2col.forward(ctx.xp, _gemm(ctx, spec), x, w, y, spec)
    if bias is not None or relu:
        products.finish(ctx, y, bias, relu)


def data_gradient(ctx: Any, dy: Any, w: Any, dx: Any, spec: ConvSpec) -> None:
    if not (ctx.on_cuda and libraries.conv.data_gradient(ctx, dy, w, dx, spec)):
        im2col.data_gradient(ctx.xp, _gemm(ctx, spec), dy, w, dx, spec)


def transposed(ctx: Any, x: Any, w: Any, bias: Any, y: Any, spec: ConvSpec) -> None:
    data_gradient(ctx, x, w, y, spec)
    products.finish(ctx, y, bias, False)


def filter_gradient(ctx: Any, dy: Any, x: Any, dw: Any, spec: ConvSpec) -> None:
    """`dw` may be wider than the others."""
    if ctx.on_cuda:
        narrow = dw if dw.dtype == x.dtype else ctx._spare(dw.shape, x.dtype)
        if libraries.conv.filter_gradient(ctx, dy, x, narrow, spec):
            if narrow is not dw:
                elementwise.copy(ctx, narrow, dw)
            return
    im2col.filter_gradient(ctx.xp, _gemm(ctx, spec), dy, x, dw, spec)


def _gemm(ctx: Any, spec: ConvSpec) -> Any:
    return partial(products.gemm, ctx, tf32=spec.tf32)

"""Convolution. Results are stored channels-last."""

from __future__ import annotations

from typing import Any

from ...devices.arguments import DType, Shape, as_count
from ..core import autograd, later, mixed, raw
from ..core.epilogue import epilogue_backward
from ..core.launch import launch
from ..core.layout import CHANNELS_LAST, packed
from ..core.tensor import Tensor
from ..kernels import convolution as kernels
from ..kernels.conv_spec import ConvSpec
from .windows import PairLike, as_pair, named_padding, output_size

PREFERENCES = ("fastest", "limited_workspace", "no_workspace", "autotune")
WORKSPACE_LIMIT = 256 << 20


def as_preference(prefer: str) -> str:
    if not isinstance(prefer, str) or prefer.lower() not in PREFERENCES:
        raise ValueError(f"prefer must be one of {', '.join(PREFERENCES)}, not {prefer!r}")
    return prefer.lower()


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PairLike = 1,
    padding: PairLike | str = 0,
    dilation: PairLike = 1,
    groups: int = 1,
    *,
    prefer: str = "limited_workspace",
    workspace_limit: int = WORKSPACE_LIMIT,
) -> Tensor:
    """`prefer` and `workspace_limit` choose among cuDNN's plans."""
    raw.check_tensors("conv2d", input)
    raw.check_tensors("conv2d", weight, input, bias)
    dtype, tf32 = mixed.product_settings("conv2d", input=input, weight=weight, bias=bias)
    x, w = input.shape, weight.shape
    if isinstance(padding, str):
        even, extra = named_padding(padding, w[2:] if len(w) == 4 else (1, 1), stride, dilation)
        plans: dict[str, Any] = {"prefer": prefer, "workspace_limit": workspace_limit}
        result = conv2d(input, weight, bias, stride, even, dilation, groups, **plans)
        return result[..., extra[0] :, extra[1] :] if any(extra) else result
    spec = make_spec(stride, padding, dilation, groups, prefer, workspace_limit, tf32)
    if len(x) not in (3, 4) or len(w) != 4 or x[-3] != w[1] * groups or w[0] % groups:
        raise ValueError(
            f"conv2d got an input of shape {x} for a weight of shape {w} and groups={groups}"
        )
    if bias is not None and bias.shape != w[:1]:
        raise ValueError(f"conv2d got a bias of shape {bias.shape} for {w[0]} output channels")
    size = output_size("conv2d", x[-2:], w[2:], spec.stride, spec.padding, spec.dilation)
    if len(x) == 3:
        return _conv2d(input[None], weight, bias, (1, *size, w[0]), dtype, spec, False)[0]
    layout = packed((x[0], w[0], *size), dtype, CHANNELS_LAST)
    arguments = (input, weight, bias, (x[0], *size, w[0]), dtype, spec)
    return later.put_off(_conv2d, input.device, layout, *arguments, relu=False)


def make_spec(
    stride: PairLike,
    padding: PairLike,
    dilation: PairLike,
    groups: int,
    prefer: str,
    workspace_limit: int,
    tf32: bool,
) -> ConvSpec:
    return ConvSpec(
        as_pair("stride", stride, 1),
        as_pair("padding", padding, 0),
        as_pair("dilation", dilation, 1),
        as_count("groups", groups),
        as_preference(prefer),
        as_count("workspace_limit", workspace_limit, 0),
        tf32,
    )


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    shape: Shape,
    dtype: DType,
    spec: ConvSpec,
    relu: bool,
) -> Tensor:
    x = raw.to_nhwc(input, dtype)
    w = raw.to_nhwc(mixed.operand(weight, dtype))
    b = None if bias is None else raw.contiguous(mixed.operand(bias, dtype))
    y = raw.new(x.device, shape, dtype)
    launch("conv2d+relu" if relu else "conv2d", kernels.forward, (x, w, b), (y,), spec, relu)
    weight_dtype, bias_dtype = weight.dtype, None if bias is None else bias.dtype

    def backward(
        grad: Tensor, needs: list[bool], x: Tensor, w: Tensor, y: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        dy, finish_bias = epilogue_backward(raw.to_nhwc(grad), y, bias_dtype if needs[2] else None)
        # Separate tasks: only the data gradient holds up the rest of backward.
        dx = data_gradient("conv2d data gradient", dy, w, x.shape, spec) if needs[0] else None
        dw = filter_gradient(dy, x, w.shape, weight_dtype, spec) if needs[1] else None
        return dx, dw, finish_bias()

    inputs = (input, weight, bias)
    return autograd.attach(raw.from_nhwc(y), "conv2d", inputs, backward, x, w, y if relu else None)


def data_gradient(name: str, dy: Tensor, w: Tensor, shape: Shape, spec: ConvSpec) -> Tensor:
    dx = raw.new(dy.device, shape, dy.dtype)
    launch(name, kernels.data_gradient, (dy, w), (dx,), spec)
    return raw.from_nhwc(dx)


def filter_gradient(dy: Tensor, x: Tensor, shape: Shape, dtype: DType, spec: ConvSpec) -> Tensor:
    dw = raw.new(dy.device, shape, dtype)
    launch("conv2d filter gradient", kernels.filter_gradient, (dy, x), (dw,), spec)
    return raw.from_nhwc(dw)

"""Pooling. Results are stored channels-last."""

from __future__ import annotations

from ...devices.arguments import Shape
from ..core import autograd, raw
from ..core.launch import launch
from ..core.tensor import Tensor
from ..dtypes import int32, require_float, uint8
from ..kernels import pooling as kernels
from ..kernels.portable.pooling import PoolSpec
from .windows import PairLike, as_pair, output_size


def max_pool2d(
    input: Tensor,
    kernel_size: PairLike,
    stride: PairLike | None = None,
    padding: PairLike = 0,
    dilation: PairLike = 1,
    ceil_mode: bool = False,
) -> Tensor:
    spec, shape = plan("max_pool2d", input, kernel_size, stride, padding, dilation, ceil_mode)
    x = raw.to_nhwc(input)
    y = raw.new(x.device, shape, x.dtype)
    taps = raw.new(x.device, shape, uint8 if spec.kernel[0] * spec.kernel[1] <= 255 else int32)
    launch("max_pool2d", kernels.max_forward, (x,), (y, taps), spec)
    input_shape = x.shape

    def backward(grad: Tensor, needs: list[bool], taps: Tensor) -> tuple[Tensor]:
        dx = raw.new(grad.device, input_shape, grad.dtype)
        launch("max_pool2d backward", kernels.max_backward, (raw.to_nhwc(grad), taps), (dx,), spec)
        return (raw.from_nhwc(dx),)

    return autograd.attach(raw.from_nhwc(y), "max_pool2d", (input,), backward, taps)


def plan(
    op: str,
    input: Tensor,
    kernel_size: PairLike,
    stride: PairLike | None,
    padding: PairLike,
    dilation: PairLike,
    ceil_mode: bool,
) -> tuple[PoolSpec, Shape]:
    """The checked settings, and the channels-last shape of the result."""
    raw.check_tensors(op, input)
    require_float(op, input=input)
    if len(input.shape) != 4:
        raise ValueError(f"{op} needs an input of shape (N, C, H, W), not {input.shape}")
    kernel = as_pair("kernel_size", kernel_size, 1)
    spec = PoolSpec(
        kernel,
        kernel if stride is None else as_pair("stride", stride, 1),
        as_pair("padding", padding, 0),
        as_pair("dilation", dilation, 1),
    )
    if any(2 * pad > taps for pad, taps in zip(spec.padding, kernel, strict=True)):
        raise ValueError(f"{op} got padding {spec.padding}, more than half the window {kernel}")
    batch, channels, *size = input.shape
    return spec, (batch, *output_size(op, size, *spec, ceil_mode), channels)

"""Convolution layers."""

from __future__ import annotations

from typing import Any

from .. import ops
from ..devices.arguments import as_count
from ..ops import Tensor
from ..ops.image.convolution import WORKSPACE_LIMIT, make_spec
from ..ops.image.windows import PairLike, as_pair
from . import parameter
from .module import Module


class Conv2d(Module):
    """`prefer` and `workspace_limit` choose among cuDNN's plans."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PairLike,
        stride: PairLike = 1,
        padding: PairLike = 0,
        dilation: PairLike = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        prefer: str = "limited_workspace",
        workspace_limit: int = WORKSPACE_LIMIT,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.in_channels = as_count("in_channels", in_channels)
        self.out_channels = as_count("out_channels", out_channels)
        self.kernel_size = as_pair("kernel_size", kernel_size, 1)
        spec = make_spec(stride, padding, dilation, groups, prefer, workspace_limit, False)
        self.stride, self.padding, self.dilation, self.groups = spec[:4]
        self.prefer, self.workspace_limit = spec.prefer, spec.workspace_limit
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups={groups} does not divide {in_channels} and {out_channels} channels"
            )
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        fan_in = shape[1] * shape[2] * shape[3]
        self.weight = parameter.uniform(shape, fan_in, device, dtype)
        self.bias = parameter.uniform((out_channels,), fan_in, device, dtype) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return ops.conv2d(
            x,
            self.weight,
            self.bias,
            self.stride,
            self.padding,
            self.dilation,
            self.groups,
            prefer=self.prefer,
            workspace_limit=self.workspace_limit,
        )

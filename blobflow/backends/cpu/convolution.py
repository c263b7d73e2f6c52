"""Convolution and its gradients, as contractions over a padded copy of the images.

Depthwise and most 3x3 convolutions have kernels of their own.

Arrays are channels-last and contiguous: x (N,H,W,C), w (K,R,S,C/groups), y (N,P,Q,K).
"""

from __future__ import annotations

from functools import lru_cache
from itertools import product
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from ...devices.arguments import Shape
from ..conv_spec import ConvSpec
from . import contraction, depthwise, native, winograd
from .calling import chunks_for, through_float32
from .contraction import Contraction

# With fewer channels, a filter gradient's vectors run along the filters instead.
FEW_CHANNELS = 16


@through_float32
def forward(x: Any, w: Any, bias: Any, y: Any, spec: ConvSpec, relu: bool) -> None:
    def directly() -> None:
        canvas, plan = _plan_forward(x.shape, w.shape, y.shape, spec)
        plan.run(canvas.holding(x), w, y, bias, relu)
        if spec.padding != (0, 0):
            sizes = _sizes(x.shape, w.shape, y.shape, spec)
            native.run("mend_padding", 1, x, w, bias, y, relu, False, sizes)

    if depthwise.applies(w, spec):
        depthwise.forward(x, w, bias, y, spec, relu)
    elif winograd.applies(w.shape, y.shape, spec):
        native.run_if_any(winograd.forward(x, w, bias, y, spec, relu), directly)
    else:
        directly()


@through_float32
def data_gradient(dy: Any, w: Any, bias: Any, dx: Any, spec: ConvSpec) -> None:
    """The bias is that of a transposed convolution."""

    def directly() -> None:
        canvas, plans = _plan_data_gradient(dx.shape, w.shape, dy.shape, spec)
        padded = canvas.holding(dy)
        native.run_together([plan.call(padded, w, bias, dx, False) for plan in plans])
        sizes = _sizes(dx.shape, w.shape, dy.shape, spec)
        native.run("mend_padding", 1, dy, w, bias, dx, False, True, sizes)

    if depthwise.applies(w, spec):
        depthwise.data_gradient(dy, w, bias, dx, spec)
    elif winograd.applies(w.shape, dx.shape, spec):
        native.run_if_any(winograd.data_gradient(dy, w, bias, dx, spec), directly)
    else:
        directly()


@through_float32
def filter_gradient(dy: Any, x: Any, dw: Any, spec: ConvSpec) -> None:
    def directly() -> None:
        canvas, plan = _plan_filter_gradient(x.shape, dw.shape, dy.shape, spec)
        if dw.shape[3] < FEW_CHANNELS:
            plan.run(canvas.holding(x), dy, dw)
        else:
            plan.run(dy, canvas.holding(x), dw)

    if depthwise.applies(dw, spec):
        depthwise.filter_gradient(dy, x, dw, spec)
    elif winograd.applies(dw.shape, dy.shape, spec):
        native.run_if_any(winograd.filter_gradient(dy, x, dw, spec), directly)
    else:
        directly()


class _Canvas(NamedTuple):
    """Zeros, with the images at (top, left)."""

    shape: Shape
    top: int
    left: int

    @classmethod
    def around(cls, images: Shape, firsts: Shape, lasts: Shape) -> _Canvas:
        """One that has these rows and columns of the images, which may be outside them."""
        top, left = (max(0, -first) for first in firsts)
        height, width = (max(images[1 + axis], lasts[axis] + 1) for axis in (0, 1))
        return cls((images[0], top + height, left + width, images[3]), top, left)

    def holding(self, images: Any) -> Any:
        if images.shape == self.shape:
            return images
        count, height, width, channels = images.shape
        canvas = native.empty(self.shape, images.dtype, images)
        source = (images, count, height, width * channels)
        target = (canvas, self.shape[1], self.shape[2] * channels, self.top, self.left * channels)
        native.run("frame", chunks_for(canvas.size), *source, *target)
        return canvas


@lru_cache(maxsize=1024)
def _sizes(x: Shape, w: Shape, y: Shape, spec: ConvSpec) -> np.ndarray:
    """A `Convolution` of loops/unpadded.hpp."""
    return np.array([*x, *w, *y, *spec.stride, *spec.padding, *spec.dilation], np.int64)


def _steps(shape: Shape) -> Shape:
    return shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3], 1


def _windows(x: Shape, w: Shape, y: Shape, spec: ConvSpec) -> tuple[_Canvas, Any, Any]:
    """The padded input; the dimensions of the pixels in it and y; those of the taps in it and w."""
    lasts = tuple(
        (y[1 + axis] - 1) * stride + (w[1 + axis] - 1) * dilation - padding
        for axis, (stride, padding, dilation) in enumerate(zip(*spec[:3], strict=True))
    )
    canvas = _Canvas.around(x, (-spec.padding[0], -spec.padding[1]), lasts)
    image, row, pixel, _ = _steps(canvas.shape)
    between_pixels = (image, row * spec.stride[0], pixel * spec.stride[1])
    between_taps = (row * spec.dilation[0], pixel * spec.dilation[1], 1)
    pixels = list(zip(y[:3], between_pixels, _steps(y)[:3], strict=True))
    return canvas, pixels, list(zip(w[1:], between_taps, _steps(w)[1:], strict=True))


@lru_cache(maxsize=1024)
def _plan_forward(x: Shape, w: Shape, y: Shape, spec: ConvSpec) -> tuple[_Canvas, Contraction]:
    canvas, pixels, taps = _windows(x, w, y, spec)
    filters, filter_size = w[0] // spec.groups, _steps(w)[0]
    groups = [(spec.groups, w[3], filters * filter_size, filters)]
    return canvas, contraction.plan(pixels, [(filters, filter_size, 1)], taps, groups)


@lru_cache(maxsize=1024)
def _plan_filter_gradient(
    x: Shape, w: Shape, y: Shape, spec: ConvSpec
) -> tuple[_Canvas, Contraction]:
    canvas, pixels, taps = _windows(x, w, y, spec)
    count, filter_size = w[0] // spec.groups, _steps(w)[0]
    filters = [(count, 1, filter_size)]
    if w[3] < FEW_CHANNELS:
        groups = [(spec.groups, w[3], count, count * filter_size)]
        return canvas, contraction.plan(taps, filters, pixels, groups, divisible=True)
    pixels = [(size, in_y, in_x) for size, in_x, in_y in pixels]
    groups = [(spec.groups, count, w[3], count * filter_size)]
    return canvas, contraction.plan(filters, taps, pixels, groups, divisible=True)


class _Phase(NamedTuple):
    """Along one axis, the inputs `start`, `start + stride`, ..., which the same taps reach."""

    start: int
    inputs: int
    taps: range
    outputs: range  # for each of the taps, the one that it joins to the first input


def _phases(size: int, kernel: int, stride: int, padding: int, dilation: int) -> list[_Phase]:
    phases, common = [], gcd(stride, dilation)
    for start in range(min(stride, size)):
        reaching = (
            tap for tap in range(kernel) if (start + padding - tap * dilation) % stride == 0
        )
        taps = range(next(reaching, kernel), kernel, stride // common)
        first, step = (start + padding - taps.start * dilation) // stride, -dilation // common
        outputs = range(first, first + len(taps) * step, step)
        phases.append(_Phase(start, len(range(start, size, stride)), taps, outputs))
    return phases


@lru_cache(maxsize=1024)
def _plan_data_gradient(
    x: Shape, w: Shape, y: Shape, spec: ConvSpec
) -> tuple[_Canvas, list[Contraction]]:
    """One contraction for each phase of the stride, so that no tap is multiplied in vain."""
    axes = [_phases(*sizes) for sizes in zip(x[1:3], w[1:3], *spec[:3], strict=True)]
    reached = [[phase for phase in phases if phase.taps] for phases in axes]
    canvas = _Canvas.around(
        y,
        tuple(min((p.outputs[-1] for p in phases), default=0) for phases in reached),
        tuple(max((p.outputs[0] + p.inputs - 1 for p in phases), default=0) for phases in reached),
    )
    in_y, in_w, in_x, filters = _steps(canvas.shape), _steps(w), _steps(x), w[0] // spec.groups
    groups = [(spec.groups, filters, filters * in_w[0], w[3])]
    plans = []
    for phases in product(*axes):
        pixels, taps, starts = [(x[0], in_y[0], in_x[0])], [], [0, 0, 0]
        for axis, phase, margin in zip((1, 2), phases, canvas[1:], strict=True):
            pixels.append((phase.inputs, in_y[axis], spec.stride[axis - 1] * in_x[axis]))
            steps = (phase.outputs.step * in_y[axis], phase.taps.step * in_w[axis])
            taps.append((len(phase.taps), *steps))
            starts[0] += (margin + phase.outputs.start) * in_y[axis]
            starts[1] += phase.taps.start * in_w[axis]
            starts[2] += phase.start * in_x[axis]
        depth = [*taps, (filters, 1, in_w[0])]
        plans.append(contraction.plan(pixels, [(w[3], 1, 1)], depth, groups, starts))
    return canvas, plans

"""Softmax and cross-entropy on the interpreter. ../softmax.py describes the algorithms."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from ... import ir
from ...devices.arguments import DType
from ...devices.kernel_faults import Fault
from ...ir.dtypes import int32, widened
from . import native
from .assembler import Summing
from .dataflow import Dataflow, Level


def forward(x: np.ndarray, y: np.ndarray, algorithm: str, causal_rows: int) -> None:
    kernel = _forward(x.dtype, y.dtype, algorithm, causal_rows > 0)
    if causal_rows:
        loops = (len(x) // causal_rows, causal_rows, x.shape[1])
        rows, columns = (np.arange(size, dtype=int32) for size in loops[1:])
        kernel((x.reshape(loops), y.reshape(loops), rows[:, None], columns), loops, (2, 3))
    else:
        kernel((x, y), x.shape, (1, 2))


def backward(y: np.ndarray, dy: np.ndarray, dx: np.ndarray, algorithm: str) -> None:
    _backward(y.dtype, dy.dtype, dx.dtype, algorithm == "log")((y, dy, dx), y.shape, (1, 2))


def cross_entropy(
    logits: np.ndarray,
    labels: np.ndarray,
    loss: np.ndarray,
    slope: np.ndarray | None,
    ignored: int,
    reduction: str,
    start: int,
) -> None:
    rows, classes = logits.shape
    chosen, divisor = native.empty((rows,), int32, loss), native.empty((), loss.dtype, loss)
    losses = loss if reduction == "none" else native.empty((rows,), loss.dtype, loss)
    given = (labels, len(labels), start, rows, classes, ignored, reduction == "mean")
    native.run("read_labels", 1, *given, Fault.BAD_LABEL, chosen, losses, divisor)
    kernel = _against_labels(logits.dtype, loss.dtype, None if slope is None else slope.dtype)
    arrays = logits, chosen[:, None], np.arange(classes, dtype=int32), losses[:, None]
    kernel((*arrays, divisor, slope), logits.shape, (1, 2))
    if losses is not loss:
        native.run("add_losses", 1, losses, rows, divisor, loss)


@cache
def _forward(source: DType, target: DType, algorithm: str, is_causal: bool) -> Summing:
    flow = Dataflow()
    x = flow.convert(flow.load(0, source), widened(source))
    if is_causal:
        row, column = flow.load(2, int32, Level.REDUCED), flow.load(3, int32)
        seen = flow.apply(lambda row, column: column <= row, row, column)
        x = flow.apply(lambda x, seen: ir.where(seen, x, -math.inf), x, seen)
    if algorithm != "fast":
        largest = flow.reduce("max", x)
        if algorithm == "masked":
            largest = flow.apply(lambda most: ir.where(most == -math.inf, 0, most), largest)
        x = flow.apply(lambda x, largest: x - largest, x, largest)
    powers = flow.apply(ir.exp, x)
    total = flow.reduce("sum", powers)
    if algorithm == "masked":
        total = flow.apply(lambda total: ir.where(total == 0, 1, total), total)
    if algorithm == "log":
        flow.store(1, target, flow.apply(lambda x, total: x - ir.log(total), x, total))
    else:
        flow.store(1, target, flow.apply(lambda power, total: power / total, powers, total))
    return Summing(flow)


@cache
def _backward(result: DType, given: DType, target: DType, is_log: bool) -> Summing:
    flow = Dataflow()
    y, dy = (flow.convert(flow.load(*each), widened(result)) for each in enumerate((result, given)))
    if is_log:
        dx = flow.apply(lambda y, dy, total: dy - ir.exp(y) * total, y, dy, flow.reduce("sum", dy))
    else:
        mean = flow.reduce("sum", flow.apply(lambda y, dy: dy * y, y, dy))
        dx = flow.apply(lambda y, dy, mean: (dy - mean) * y, y, dy, mean)
    flow.store(2, target, dx)
    return Summing(flow)


@cache
def _against_labels(source: DType, computed: DType, slope: DType | None) -> Summing:
    """Gives each row's loss, and the gradient."""
    flow = Dataflow()
    x, label = flow.convert(flow.load(0, source), computed), flow.load(1, int32, Level.REDUCED)
    counts = flow.apply(lambda label: label >= 0, label)
    is_label = flow.apply(lambda column, label: column == label, flow.load(2, int32), label)
    largest = flow.reduce("max", x)
    chosen = flow.reduce("sum", flow.apply(lambda x, hit: ir.where(hit, x, 0), x, is_label))
    powers = flow.apply(lambda x, largest: ir.exp(x - largest), x, largest)
    total = flow.reduce("sum", powers)
    loss = flow.apply(lambda a, b, c: ir.log(a) - (b - c), total, chosen, largest)
    flow.store(3, computed, flow.apply(_if_counted, loss, counts), Level.REDUCED)
    if slope is not None:
        inverse = flow.apply(lambda total: 1 / total, total)
        share = flow.apply(lambda divisor: 1 / divisor, flow.load(4, computed, Level.UNIFORM))
        gradient = flow.apply(lambda a, b, c, d: (a * b - c) * d, powers, inverse, is_label, share)
        flow.store(5, slope, flow.apply(_if_counted, gradient, counts))
    return Summing(flow)


def _if_counted(value: ir.Scalar, counts: ir.Scalar) -> ir.Scalar:
    return ir.where(counts, value, 0)

"""Scalar expressions: the one definition from which an elementwise op's NumPy and CUDA code come.

    leaky_relu = ir.trace(lambda x, slope: ir.where(x > 0, x, x * slope))
    ir.to_cuda(leaky_relu)  # "(bool(a > A(0)) ? a : A(a * b))"

All arguments, constants and results have one dtype, which the caller chooses. Only comparisons give
something else: truth values.
"""

from .cuda import to_cuda
from .evaluation import to_numpy
from .expression import Argument, Call, Check, Constant, Expression, Select, nodes
from .functions import (
    ceil,
    clip,
    cos,
    exp,
    expm1,
    floor,
    is_float,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    maximum,
    minimum,
    normal_cdf,
    reciprocal,
    rint,
    rsqrt,
    sigmoid,
    sign,
    sin,
    sqrt,
    tan,
    tanh,
    trunc,
)
from .primitives import PRIMITIVES
from .tracing import Definition, Scalar, arity, check, trace, where

__all__ = [
    "PRIMITIVES",
    "Argument",
    "Call",
    "Check",
    "Constant",
    "Definition",
    "Expression",
    "Scalar",
    "Select",
    "arity",
    "ceil",
    "check",
    "clip",
    "cos",
    "exp",
    "expm1",
    "floor",
    "is_float",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "log2",
    "log10",
    "maximum",
    "minimum",
    "nodes",
    "normal_cdf",
    "reciprocal",
    "rint",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sqrt",
    "tan",
    "tanh",
    "to_cuda",
    "to_numpy",
    "trace",
    "trunc",
    "where",
]

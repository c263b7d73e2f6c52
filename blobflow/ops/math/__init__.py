"""Arithmetic, reductions, products and rearrangements: what `torch` itself has."""

from ..core.movement import clone
from ..core.views import flatten, permute, reshape, transpose
from .arithmetic import add, div, mul, neg, sub
from .products import linear, matmul
from .reductions import mean, sum

__all__ = [
    "add",
    "clone",
    "div",
    "flatten",
    "linear",
    "matmul",
    "mean",
    "mul",
    "neg",
    "permute",
    "reshape",
    "sub",
    "sum",
    "transpose",
]

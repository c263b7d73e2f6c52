"""Functions on Tensors, named and parameterised as in `torch` and `torch.nn.functional`."""

from .tensor import Tensor  # isort: skip (first: it loads the op modules in an order that works)
from .activations import relu
from .arithmetic import add, div, mul, neg, sub
from .convolution import conv2d
from .losses import cross_entropy
from .movement import clone
from .pooling import max_pool2d
from .products import linear, matmul
from .reductions import mean, sum
from .views import flatten, permute, reshape, transpose

__all__ = [
    "Tensor",
    "add",
    "clone",
    "conv2d",
    "cross_entropy",
    "div",
    "flatten",
    "linear",
    "matmul",
    "max_pool2d",
    "mean",
    "mul",
    "neg",
    "permute",
    "relu",
    "reshape",
    "sub",
    "sum",
    "transpose",
]

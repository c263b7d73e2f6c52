"""Layers with PyTorch's names, arguments, parameter keys and logical shapes."""

from .containers import Sequential
from .convolution import Conv2d
from .functions import CrossEntropyLoss, Flatten, MaxPool2d, ReLU
from .linear import Linear
from .module import Module
from .parameter import Parameter

__all__ = [
    "Conv2d",
    "CrossEntropyLoss",
    "Flatten",
    "Linear",
    "MaxPool2d",
    "Module",
    "Parameter",
    "ReLU",
    "Sequential",
]

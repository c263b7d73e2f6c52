"""Convolution and pooling."""

from .convolution import conv2d
from .pooling import max_pool2d

__all__ = ["conv2d", "max_pool2d"]

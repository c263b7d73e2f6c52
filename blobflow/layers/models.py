"""Ready-made image classifiers, by name."""

from __future__ import annotations

import math
from collections.abc import Callable

from .containers import Sequential
from .convolution import Conv2d
from .functions import Flatten, MaxPool2d, ReLU
from .linear import Linear
from .module import Module

__all__ = ["NAMES", "build"]

ImageShape = tuple[int, int, int]


def _mlp(shape: ImageShape, classes: int) -> Module:
    hidden = (Linear(math.prod(shape), 512), ReLU(), Linear(512, 512), ReLU())
    return Sequential(Flatten(), *hidden, Linear(512, classes))


def _cnn(shape: ImageShape, classes: int) -> Module:
    channels, height, width = shape
    if min(height, width) < 4:
        raise ValueError(f"cnn needs images of at least 4x4 pixels, not {height}x{width}")
    return Sequential(
        *(Conv2d(channels, 32, 3, padding=1), ReLU(), MaxPool2d(2)),
        *(Conv2d(32, 64, 3, padding=1), ReLU(), MaxPool2d(2)),
        *(Flatten(), Linear(64 * (height // 4) * (width // 4), classes)),
    )


_BUILDERS: dict[str, Callable[[ImageShape, int], Module]] = {"mlp": _mlp, "cnn": _cnn}
NAMES = tuple(_BUILDERS)


def build(name: str, input_shape: ImageShape, classes: int) -> Module:
    """The model `name` for images of (channels, height, width), on the CPU."""
    if name not in _BUILDERS:
        raise ValueError(f"unknown model {name!r}; the models are {', '.join(NAMES)}")
    return _BUILDERS[name](input_shape, classes)

"""The table of ops that tests/ops/test_table.py checks. A new op is one row in a module here.

A row is `case(name, function, *inputs)`. The function gets a namespace and the inputs, and is run
twice: with `blobflow.ops` and Tensors, and with `torch` (plus its `functional`) and its tensors.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Input:
    """A letter in `shape` stands for a generated size, the same throughout one row."""

    shape: tuple
    draw: Callable
    differentiable: bool


@dataclass(frozen=True)
class Case:
    name: str
    function: Callable
    inputs: tuple
    reference: Callable | None  # where PyTorch spells it differently
    narrow: bool  # also try float32 and bfloat16
    smallest: int  # of the generated sizes


def normal(*shape):
    return Input(shape, lambda rng, shape, sizes: rng.normal(size=shape), True)


def between(low, high, *shape):
    return Input(shape, lambda rng, shape, sizes: rng.uniform(low, high, shape), True)


def distinct(*shape):
    """No ties and no zeros, also in bfloat16 up to 256 elements: for ops with kinks."""

    def draw(rng, shape, sizes):
        count = int(np.prod(shape))
        return (rng.permutation(count).reshape(shape) - count // 2 + 0.5) / 16

    return Input(shape, draw, True)


def integers(stop, *shape, start=0):
    """`stop` may be a letter."""
    return Input(
        shape, lambda rng, shape, sizes: rng.integers(start, sizes.get(stop, stop), shape), False
    )


def flags(*shape):
    return Input(shape, lambda rng, shape, sizes: rng.random(shape) < 0.5, False)


def constant(spec):
    """The same values, with no gradient asked for."""
    return Input(spec.shape, spec.draw, False)


def case(name, function, *inputs, reference=None, narrow=True, smallest=1):
    return Case(name, function, inputs, reference, narrow, smallest)


def all_cases():
    modules = (
        importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)
    )
    return [row for module in modules for row in module.CASES]

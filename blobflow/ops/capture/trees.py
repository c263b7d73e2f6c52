"""Arguments and results are trees of tuples, lists, dicts and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

from ...devices.blob import Blob
from ...scheduler.errors import CaptureError
from ..core.tensor import Tensor

Leaves = list[Tensor | Blob]


def mapped(tree: Any, change: Callable[[Any], Any]) -> Any:
    """The same tree, with `change` applied to each Tensor and Blob."""
    if isinstance(tree, (Tensor, Blob)):
        return change(tree)
    if isinstance(tree, (tuple, list)):
        items = [mapped(item, change) for item in tree]
        return tree._make(items) if hasattr(tree, "_make") else type(tree)(items)
    if isinstance(tree, dict):
        result = copy.copy(tree)
        result.update({key: mapped(item, change) for key, item in tree.items()})
        return result
    if _is_record(tree):
        result = copy.copy(tree)
        for field in dataclasses.fields(tree):
            object.__setattr__(result, field.name, mapped(getattr(tree, field.name), change))
        return result
    return tree


def describe(tree: Any, leaves: Leaves) -> Hashable:
    """What must be equal for a recording to apply. Adds the arrays that may differ to `leaves`."""
    if isinstance(tree, Tensor):
        if tree._node is not None:
            raise CaptureError(
                f"an argument of shape {tree.shape} is part of an autograd graph, which a replay "
                "cannot go back through. Pass its detach(), or compute it inside the step."
            )
        if tree._trainable:  # its gradient goes to this very Tensor
            return _Identity(tree)
        leaves.append(tree)
        return tree.shape, tree.dtype, tree._layout.order, tree.device
    if isinstance(tree, Blob):
        leaves.append(tree)
        return tree.shape, tree.dtype, tree.device
    if isinstance(tree, (tuple, list)):
        return type(tree), *[describe(item, leaves) for item in tree]
    if isinstance(tree, dict):
        return type(tree), *[(key, describe(item, leaves)) for key, item in tree.items()]
    if _is_record(tree):
        fields = dataclasses.fields(tree)
        return type(tree), *[describe(getattr(tree, field.name), leaves) for field in fields]
    if type(tree) is float:
        return tree.hex()  # tells 0.0 from -0.0, and finds NaN equal to itself
    if not isinstance(tree, Hashable):
        raise TypeError(
            f"a captured step cannot tell when an argument of type {type(tree).__name__} has "
            "changed. Pass a Tensor (see bf.tensor), or a value that can be hashed."
        )
    return type(tree), tree


def _is_record(tree: Any) -> bool:
    return hasattr(type(tree), "__dataclass_fields__")


class _Identity:
    def __init__(self, target: object) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.target is self.target

"""Results that are put off, so that the next op can join their kernel.

`linear`, `conv2d` and `batch_norm` return a Tensor with a recipe and no memory. `relu` and `+`
extend the recipe. Anything else that needs the values submits it, and so do `sync` and any task
that would change its inputs: the result is always that of running it at once.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable
from typing import Any

from ...devices.device import Device
from ...scheduler.threads import this_thread
from .layout import Layout
from .modes import tracking
from .tensor import Tensor

_NEEDS_VALUES = frozenset(("_blob", "_region", "_node"))
_WATCHERS_BEFORE_SWEEP = 16
_sequence = itertools.count()


class Recipe:
    """`make(*arguments, **options)` gives the Tensor. `options` are what later ops may set."""

    __slots__ = (
        "__weakref__",
        "arguments",
        "device",
        "make",
        "options",
        "rank",
        "result",
        "tracking",
    )

    def __init__(
        self, make: Callable[..., Tensor], arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        self.make = make
        self.arguments = arguments
        self.options = options
        self.tracking = tracking.get()
        self.rank = next(_sequence)
        self.result: Callable[[], Tensor | None]

    def __lt__(self, other: Recipe) -> bool:
        return self.rank < other.rank

    def assign_to(self, result: Tensor) -> Tensor:
        result._recipe = self
        self.result = weakref.ref(result)
        reference = weakref.ref(self)
        for item in (*self.arguments, *self.options.values()):
            if isinstance(item, Tensor):
                storage = item._blob.storage
                watchers = storage.before_write or []
                if len(watchers) % _WATCHERS_BEFORE_SWEEP == _WATCHERS_BEFORE_SWEEP - 1:
                    watchers = [watcher for watcher in watchers if watcher() is not None]
                watchers.append(reference)
                storage.before_write = watchers
        self.device = result.device
        this_thread().put_off.add(self)
        return result

    def submit(self) -> None:
        result = self.result()
        if type(result) is not Later or result._recipe is not self:
            return
        token = tracking.set(self.tracking)
        try:
            made = self.make(*self.arguments, **self.options)
        finally:
            tracking.reset(token)
        if type(result) is Later:  # unless another thread was quicker
            result._point_at(made._blob, made._layout)
            result._node = made._node
            result.__class__ = Tensor  # type: ignore[assignment]
            result._recipe = None


class Later(Tensor):
    """Turns into a plain Tensor when its memory is first asked for."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name not in _NEEDS_VALUES:
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        if (recipe := self._recipe) is not None:
            recipe.submit()
        return object.__getattribute__(self, name)


def put_off(
    make: Callable[..., Tensor], device: Device, layout: Layout, *arguments: Any, **options: Any
) -> Tensor:
    """The result of `make`, which must have `layout` and must not fail on its arguments."""
    device._check_may_submit()
    return Recipe(make, arguments, options).assign_to(_blank(device, layout))


def recipe_of(x: Any) -> Recipe | None:
    """The recipe of `x`, if it is still put off and may be changed from here."""
    if type(x) is Later and (recipe := x._recipe) is not None and recipe.tracking == tracking.get():
        return recipe  # type: ignore[no-any-return]
    return None


def recipe_of_gradient(grad: Tensor) -> Recipe | None:
    """The recipe of a gradient that is still put off. Nothing is tracked in backward."""
    return grad._recipe if type(grad) is Later else None


def extend(x: Tensor, recipe: Recipe, in_place: bool, **options: Any) -> Tensor:
    """`x`, whose recipe is given, with more options set. In place is free: it has no views yet."""
    extended = Recipe(recipe.make, recipe.arguments, recipe.options | options)
    return extended.assign_to(x if in_place else _blank(x.device, x._layout))


def _blank(device: Device, layout: Layout) -> Tensor:
    result = object.__new__(Later)
    result._layout = layout
    result.shape = layout.shape
    result.dtype = layout.dtype
    result.device = device
    result._trainable = False
    result._view = result._grad = result._narrow = None
    return result

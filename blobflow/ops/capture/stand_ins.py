"""Puts copies in the place of the arguments that are views, for one recorded call."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Container

from ...devices.blob import Blob
from ..core import raw
from ..core.tensor import Tensor
from . import trees, views
from .arguments import Arguments, fills_memory
from .trees import Array


class StandIns:
    """The containers among the arguments stay the user's own, so that changes to them last."""

    def __init__(self, real: Arguments, spared: Container[int] | None) -> None:
        """Views of the Blobs with `spared` serial numbers stay as they are; with None, all."""
        self.real = self.passed = real
        self.originals: dict[int, Tensor] = {}  # by the id of the stand-in's Blob
        self.copies: dict[int, Tensor] = {}  # by the id of the original
        for leaf in () if spared is None else real.leaves:
            is_view = isinstance(leaf, Tensor) and not fills_memory(leaf)
            if is_view and leaf.blob.storage.serial not in spared and id(leaf) not in self.copies:  # type: ignore[union-attr, operator]
                self.copies[id(leaf)] = copy = views.stand_in(leaf)  # type: ignore[arg-type]
                self.originals[id(copy.blob)] = leaf  # type: ignore[assignment]
        if self.copies:
            args, kwargs = self._replaced(real, lambda leaf: self.copies.get(id(leaf), leaf))
            self.passed = Arguments(args, kwargs, real.is_method)

    def put_back(self) -> None:
        if self.copies:
            self._replaced(self.passed, self._original)

    def without_copies(self, result: object) -> object:
        return trees.replaced(result, self._original) if self.copies else result

    def write_back(self, written: Container[int]) -> None:
        """For the stand-ins whose Blobs have these serial numbers."""
        for copy in self.copies.values():
            original = self.originals[id(copy.blob)]
            if copy.blob.storage.serial in written:
                raw.copy_into(original, copy)
            original._trainable, original._grad = copy._trainable, copy._grad
            if copy._node is not None:
                original._node = copy._node

    def dissolve(self) -> bool:
        """Turns Tensors over the copies that the step has kept into views of the originals.

        Returns whether there were any. To find them is slow.
        """
        blobs = [weakref.ref(copy.blob) for copy in self.copies.values()]
        self.passed = self.real
        self.copies.clear()
        kept = [blob for reference in blobs if (blob := reference()) is not None]
        for x in gc.get_referrers(*kept) if kept else ():
            if isinstance(x, Tensor) and id(x.blob) in self.originals:
                original = self.originals[id(x.blob)]
                x._point_at(original.blob, views.translated(x._layout, original._layout))
        return bool(kept)

    def _original(self, leaf: Array) -> Array:
        if isinstance(leaf, Blob) or id(leaf.blob) not in self.originals:
            return leaf
        original = self.originals[id(leaf.blob)]
        if leaf is self.copies[id(original)]:
            return original
        if leaf.requires_grad:
            return leaf
        return raw.view(original, views.translated(leaf._layout, original._layout))

    @staticmethod
    def _replaced(
        arguments: Arguments, change: trees.Change
    ) -> tuple[tuple[object, ...], dict[str, object]]:
        own = int(arguments.is_method)
        args, kwargs = trees.replaced((arguments.args[own:], dict(arguments.kwargs)), change)
        return arguments.args[:own] + args, kwargs

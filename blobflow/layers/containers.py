"""Modules that hold other modules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Self

from .module import Module


class Sequential(Module):
    """Runs its layers in order. They are named by position, or by the keys of one mapping."""

    def __init__(self, *layers: Any) -> None:
        named = len(layers) == 1 and isinstance(layers[0], Mapping)
        for name, layer in layers[0].items() if named else enumerate(layers):
            self.add_module(str(name), layer)

    def forward(self, x: Any) -> Any:
        for layer in self.children():
            x = layer(x)
        return x

    def append(self, layer: Module) -> Self:
        self.add_module(str(len(self)), layer)
        return self

    def __len__(self) -> int:
        return len(list(self.children()))

    def __iter__(self) -> Iterator[Module]:
        return self.children()

    def __getitem__(self, index: int | slice) -> Any:
        named = list(self.named_children())
        return Sequential(dict(named[index])) if isinstance(index, slice) else named[index][1]

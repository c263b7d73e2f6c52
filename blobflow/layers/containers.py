"""Modules that hold other modules."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from .conversions import Conversions
from .module import Module


class _Container(Module):
    def _members(self) -> dict[str, Any]:
        return dict(self._children())


class _Ordered(_Container):
    def append(self, module: Module) -> Self:
        position = len(self)
        while str(position) in vars(self):  # a slice of a Sequential keeps its numbers
            position += 1
        self.add_module(str(position), module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        for module in list(modules):
            self.append(module)
        return self

    def __len__(self) -> int:
        return len(self._members())

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members().values())

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._children()[operator.index(index)][0], module)


class Sequential(_Ordered):
    """Runs its layers in order. They are named by position, or by the keys of one mapping."""

    def __init__(self, *layers: Any) -> None:
        named = len(layers) == 1 and isinstance(layers[0], Mapping)
        for name, layer in layers[0].items() if named else enumerate(layers):
            self.add_module(str(name), layer)

    def forward(self, input: Any) -> Any:
        for _, layer in self._children():
            input = layer(input)
        return input

    def __getitem__(self, index: int | slice) -> Any:
        named = list(self._members().items())
        return Sequential(dict(named[index])) if isinstance(index, slice) else named[index][1]


class ModuleList(_Ordered):
    """A list whose modules count as children."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        self.extend(() if modules is None else modules)

    def insert(self, index: int, module: Module) -> None:
        modules = list(self.append(module))
        modules.insert(index, modules.pop())
        for position, moved in enumerate(modules):
            self.add_module(str(position), moved)

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)

    def __getitem__(self, index: int | slice) -> Any:
        modules = list(self)
        return ModuleList(modules[index]) if isinstance(index, slice) else modules[index]


class ModuleDict(_Container):
    """A dict whose modules count as children, in the order of insertion."""

    def __init__(self, modules: Any = None) -> None:
        self.update(() if modules is None else modules)

    def update(self, modules: Any) -> None:
        """From a mapping, another ModuleDict, or pairs."""
        for name, module in dict(modules).items():
            self[name] = module

    def keys(self) -> Iterable[str]:
        return self._members().keys()

    def values(self) -> Iterable[Any]:
        return self._members().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._members().items()

    def pop(self, key: str) -> Any:
        module = self[key]
        delattr(self, key)
        return module

    def __getitem__(self, key: str) -> Any:
        return self._members()[key]

    def __setitem__(self, key: str, module: Module) -> None:
        if key not in self and hasattr(self, key) and key not in vars(Conversions):
            raise ValueError(f"{key!r} cannot be a key, since a ModuleDict has that attribute")
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __contains__(self, key: str) -> bool:
        return key in self._members()

    def __len__(self) -> int:
        return len(self._members())

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

"""Module: a tree of layers, with its parameters and buffers found by attribute."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, Self, TypeVar

from ..capturing.state.reads import ALL, Members, Path, note_read
from ..capturing.step import CapturedStep
from ..devices.assumptions import Assumptions
from ..devices.tracing import open_traces
from ..ir.dtypes import FLOATS
from ..scheduler.threads import this_thread
from ..tensors import movement, rebinding
from ..tensors.base import type_name
from ..tensors.tensor import Tensor
from . import garbage, hidden, hooks, paths
from .conversions import Conversions
from .hooks import Hooked
from .parameter import Buffer, Parameter, clear_gradients
from .state import Stateful

_PLAIN = (bool, int, float, str)

T = TypeVar("T")


class Module(Conversions, Hooked, Stateful):
    """The base class of layers. A subclass assigns layers and Parameters, and defines `forward`."""

    forward: Callable[..., Any]
    training: bool = True

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name, self)
        if value is not None and not isinstance(value, Parameter):
            self._check_replacing(name, old, value)
        if old is None and isinstance(value, Module):
            del vars(self)[name]  # children are in the order in which they came
        if isinstance(value, Buffer):
            vars(self).setdefault("_buffers", {})[name] = value.persistent
        if name == "training" and (recorder := this_thread().recorder) is not None:
            _note_mode_switch(recorder.assumptions, self)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        vars(self).get("_buffers", {}).pop(name, None)

    def _check_replacing(self, name: str, old: Any, value: Any) -> None:
        if isinstance(old, Parameter):
            kind, advice = "a Parameter", "Assign a Parameter, or to its .data"
        elif name in vars(self).get("_buffers", ()) and not isinstance(value, Tensor):
            kind, advice = "a buffer", "Assign a Tensor"
        elif isinstance(old, Module) and old is not self and not isinstance(value, Module):
            kind = "a child"
            advice = hidden.FOR_CAPTURE if isinstance(value, CapturedStep) else "Assign a Module"
        else:
            return
        raise TypeError(
            f"{type(self).__name__}.{name} is {kind}, and a {type_name(value)} in its place would "
            f"not be trained, moved or saved. {advice}; or `del` the attribute first."
        )

    def _paths_read(self) -> Iterator[Path]:
        """What the methods of this class read, which a captured step does not watch them do."""
        yield (Members((Module, Parameter)),)
        for name in ("forward", "training", "_call_hooks", "_buffers"):
            yield (name,)
        for name in vars(self).get("_buffers", ()):
            yield (name,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._call_hooks:
            return paths.call_in_layer(self, (self, args, kwargs), {}, hooks.call)
        thread = this_thread()
        if thread.recorder is not None or thread.layer_paths is not None or open_traces:
            return paths.call_in_layer(self, args, kwargs)
        threshold = garbage.put_off()
        try:
            return self.forward(*args, **kwargs)
        finally:
            if threshold:
                garbage.resume(threshold)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """State that is not trained. It moves with the module, and is saved if `persistent`."""
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(f"buffer {name!r} must be a Tensor, not {type_name(tensor)}")
        vars(self).setdefault("_buffers", {})[name] = persistent
        setattr(self, name, tensor)
        vars(self)["_buffers"][name] = persistent  # whatever a Buffer says itself

    def register_parameter(self, name: str, parameter: Parameter | None) -> None:
        if not isinstance(parameter, Parameter | None):
            raise TypeError(f"{name!r} must be a Parameter, not {type_name(parameter)}")
        setattr(self, name, parameter)

    def add_module(self, name: str, module: Module) -> None:
        if not isinstance(module, Module):
            found = f"the class {module.__name__}" if isinstance(module, type) else None
            raise TypeError(f"{name!r} must be a Module, not {found or type(module).__name__}")
        if hasattr(Module, name) and name not in vars(Conversions):
            warnings.warn(f"a child named {name!r} hides Module.{name}", stacklevel=2)
        setattr(self, name, module)

    register_module = add_module

    def get_submodule(self, target: str) -> Module:
        """By a name such as "layer1.0.conv1". The empty name is the module itself."""
        module = self
        for name in target.split(".") if target else ():
            while [piece for piece, _ in module._branches()] == [""] and name not in vars(module):
                module = module._branches()[0][1]  # a wrapper, which is left out of the names
            if name not in module._modules:
                raise AttributeError(f"{type(module).__name__} has no child {name!r}")
            module = module._modules[name]
        return module

    def set_submodule(self, target: str, module: Module) -> None:
        path, _, name = target.rpartition(".")
        if not name:
            raise ValueError(f"{target!r} is not the name of a child")
        self.get_submodule(path).add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        return self._lookup("parameter", target, self.named_parameters(remove_duplicate=False))

    def get_buffer(self, target: str) -> Tensor:
        return self._lookup("buffer", target, self.named_buffers(remove_duplicate=False))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """A layer that has several names is listed once."""
        return _unique(iter(self._children()))

    def children(self) -> Iterator[Module]:
        return (child for _, child in self.named_children())

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        named = ((name[:-1], module) for name, module in self._tree(_dotted(prefix)))
        return _unique(named) if remove_duplicate else named

    def modules(self) -> Iterator[Module]:
        return (module for _, module in self.named_modules())

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """A parameter that several layers share is listed once."""
        return self._named(True, prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        named = self.named_parameters() if recurse else self.named_parameters(recurse=False)
        return (parameter for _, parameter in named)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named(False, prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        named = self.named_buffers() if recurse else self.named_buffers(recurse=False)
        return (buffer for _, buffer in named)

    def to(
        self,
        *targets: Any,
        device: Any = None,
        dtype: Any = None,
        non_blocking: bool = False,
        memory_format: str = "preserve",
    ) -> Self:
        """Move or convert in place. The Parameters stay the same objects, so optimizers follow.

        The layers choose the order of their weights in memory, whatever the `memory_format`.
        """
        device, dtype = movement.parse_targets(targets, device, dtype)
        if dtype is not None and dtype not in FLOATS:
            raise TypeError(f"a module's dtype must be floating, not {dtype}")
        named = list(_unique(self._tensors()))  # first, since it may refuse
        self._apply(lambda x: x.to(device=device, dtype=dtype if x.dtype in FLOATS else None))
        for name, tensor in named:
            tensor.blob.name = name
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """What `to` does its work by, and a subclass overrides to move Tensors of its own."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        for _, tensor in self._own_tensors():
            moved = fn(tensor.detach())
            if moved._blob is not tensor._blob:
                grad = tensor.grad
                moved._blob.storage.is_weight = True
                rebinding.rebind(tensor, moved)
                tensor.grad = None if grad is None else fn(grad)
        return self

    def train(self, mode: bool = True) -> Self:
        self.training = bool(mode)
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def apply(self, function: Callable[[Module], object]) -> Self:
        for child in self.children():
            child.apply(function)
        function(self)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self.parameters(), set_to_none)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def extra_repr(self) -> str:
        note_read(self, (ALL,))
        plain = (*_PLAIN, tuple)
        return ", ".join(
            f"{name}={value!r}"
            for name, value in vars(self).items()
            if isinstance(value, plain) and name != "training" and not name.startswith("_")
        )

    def __repr__(self) -> str:
        children = "".join(f"\n({name}): {child!r}" for name, child in self._children())
        inside = children.replace("\n", "\n  ") + "\n" if children else self.extra_repr()
        return f"{type(self).__name__}({inside})"

    @property
    def _modules(self) -> Mapping[str, Module]:
        """The children by name, where PyTorch's scripts look for them."""
        return MappingProxyType(dict(self._children()))

    @property
    def _parameters(self) -> Mapping[str, Parameter]:
        return MappingProxyType(dict(self.named_parameters(recurse=False, remove_duplicate=False)))

    def _lookup(self, kind: str, target: str, named: Iterator[tuple[str, T]]) -> T:
        if (found := dict(named).get(target)) is None:
            raise AttributeError(f"{type(self).__name__} has no {kind} {target!r}")
        return found

    def _named(
        self, parameters: bool, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        found, start = self._tensors() if recurse else self._own_tensors(), _dotted(prefix)
        named = ((start + name, x) for name, x in found if isinstance(x, Parameter) == parameters)
        return _unique(named) if remove_duplicate else named

    def _children(self) -> list[tuple[str, Module]]:
        """A layer is listed under each of its names."""
        return [(name, item) for name, item in vars(self).items() if isinstance(item, Module)]

    def _branches(self) -> list[tuple[str, Module]]:
        return [(f"{name}.", child) for name, child in self._children()]

    def _tree(self, prefix: str) -> Iterator[tuple[str, Module]]:
        yield prefix, self
        for piece, child in self._branches():
            yield from child._tree(prefix + piece)

    def _own_tensors(self, saved_only: bool = False) -> list[tuple[str, Tensor]]:
        attributes = vars(self)
        found = [entry for entry in attributes.items() if isinstance(entry[1], Parameter)]
        for name, persistent in attributes.get("_buffers", {}).items():
            if attributes.get(name) is not None and (persistent or not saved_only):
                found.append((name, attributes[name]))
        return found

    def _tensors(self, saved_only: bool = False) -> Iterator[tuple[str, Any]]:
        found, holders = [], []
        for prefix, module in self._tree(""):
            found += [(prefix + name, x) for name, x in module._own_tensors(saved_only)]
            for name, value in vars(module).items():
                if type(value) in hidden.HOLDERS and hidden.may_hold_weights(value):
                    holders.append((f"{type(module).__name__}.{name}", value))
        if holders:
            hidden.refuse_weights(Module, self, holders, [tensor for _, tensor in found])
        return iter(found)


def _dotted(prefix: str) -> str:
    return f"{prefix}." if prefix else ""


def _note_mode_switch(assumptions: Assumptions, module: Module) -> None:
    """A replay can repeat `train()` and `eval()`, so they do not count as changing state."""
    if assumptions.may_set(module, "training"):
        assumptions.at_the_end(
            lambda: assumptions.effects.append(
                partial(_set_mode, weakref.ref(module), module.training)
            )
        )


def _set_mode(reference: Callable[[], Module | None], training: bool) -> None:
    if (module := reference()) is not None:
        vars(module)["training"] = training


def _unique(named: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, item in named:
        if id(item) not in seen:
            seen.add(id(item))
            yield name, item

"""What optimizers share: parameter groups, state on the device, and fused updates."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from ..devices.arguments import DType
from ..devices.assumptions import current_assumptions
from ..devices.device import Device
from ..layers.parameter import clear_gradients
from ..ops.capture.reads import Item, Path
from ..ops.core import creation, mixed, raw
from ..ops.core.base import type_name
from ..ops.core.launch import launch
from ..ops.core.layout import strided
from ..ops.core.tensor import Tensor
from ..ops.dtypes import float64, int64, widened
from ..ops.kernels import updates
from . import state_dicts

# A task updates about this many elements: few enough that the last layers' updates run while
# backward is still at the first, and enough to be worth a launch.
BUCKET_ELEMENTS = 2 << 20


class Group(dict[str, Any]):
    """Parameters and their settings. A changed setting goes to the devices at once, as a task."""

    def __init__(self, kind: type[Optimizer], entries: dict[str, Any]) -> None:
        super().__init__(entries)
        self.kind = kind
        self.numbers = kind._numbers(entries)
        self.state_names = kind._state_names(entries)
        self.on_device: dict[Device, Tensor] = {}

    def __getitem__(self, key: str) -> Any:
        value = super().__getitem__(key)
        assumptions = current_assumptions()
        # A step that computes with a setting is right for that value alone.
        if assumptions is not None and key != "params" and assumptions.is_new((id(self), key)):
            assumptions.require(partial(_has, weakref.ref(self), key, value), f"`{key}`")
        return value

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401 (this is `get`)

    def __setitem__(self, key: str, value: Any) -> None:
        if (assumptions := current_assumptions()) is not None:
            assumptions.is_new((id(self), key))
            assumptions.effects.append(partial(_set, weakref.ref(self), key, value))
        old = self.numbers
        self._note(key, value)
        for device, tensor in self.on_device.items():
            for index in () if device.closed else self.kind._places.get(key, ()):
                if assumptions is not None or self.numbers[index] != old[index]:
                    place = raw.over(tensor._blob, strided((), float64, (), index))
                    raw.copy_into(place, self.numbers[index], "set optimizer setting")

    def _note(self, key: str, value: Any) -> None:
        self.numbers = self.kind._numbers(self | {key: value})
        super().__setitem__(key, value)
        self.state_names = self.kind._state_names(self.copy())

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def __ior__(self, other: Any) -> Self:  # type: ignore[misc, override]
        self.update(other)  # dict's own would go round `__setitem__`
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Group, (self.kind, self.copy())  # a copy gets settings of its own on the devices

    def settings(self, device: Device) -> Tensor:
        if device not in self.on_device:
            self.on_device[device] = creation.tensor(np.array(self.numbers, float64), device)
        return self.on_device[device]


def _has(reference: Callable[[], Group | None], key: str, value: object) -> bool:
    return (group := reference()) is not None and dict.get(group, key) == value


def _set(reference: Callable[[], Group | None], key: str, value: object) -> None:
    if (group := reference()) is not None:
        group._note(key, value)


class Optimizer:
    """`params` are Tensors, or dicts of "params" and the settings that differ for them."""

    _rule: ClassVar[str]
    _places: ClassVar[dict[str, tuple[int, ...]]]  # of each setting among the `_numbers`

    def __init__(self, params: Iterable[Any], defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor) or not isinstance(params, Iterable):
            raise TypeError(
                "an optimizer takes an iterable of Tensors, such as model.parameters(), "
                f"not one {'Tensor' if isinstance(params, Tensor) else type(params).__name__}"
            )
        entries = list(params)
        if not entries:
            raise ValueError("the optimizer got no parameters")
        self.defaults = defaults
        self.param_groups: list[Group] = []
        self.state: dict[Tensor, dict[str, Tensor]] = {}
        for group in entries if isinstance(entries[0], dict) else [{"params": entries}]:
            self.add_param_group(group)

    def add_param_group(self, group: dict[str, Any]) -> None:
        if not isinstance(group, Mapping) or "params" not in group:
            found = f"one of {list(group)}" if isinstance(group, Mapping) else type(group).__name__
            raise TypeError(f'a parameter group is a dict with "params", not {found}')
        if faults := state_dicts.unsupported(group):
            raise ValueError("; ".join(faults))
        params = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
        for param in params:
            if not isinstance(param, Tensor):
                raise TypeError(f"a parameter is a Tensor, not {type_name(param)}")
            if param._node is not None or not param._layout.dense:
                raise ValueError(f"a parameter of shape {param.shape} is not a leaf, or has gaps")
        everything = [*self._parameters(), *params]
        if len(set(everything)) != len(everything):
            raise ValueError("the optimizer got the same parameter twice")
        self.param_groups.append(Group(type(self), self.defaults | group | {"params": params}))

    @property
    def lr(self) -> float:
        """The first group's learning rate. Setting it sets that of every group."""
        return float(self.param_groups[0]["lr"])

    @lr.setter
    def lr(self, lr: float) -> None:
        for group in self.param_groups:
            group["lr"] = lr

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(self._parameters(), set_to_none)

    def step(self) -> None:
        """Update the parameters that have a gradient. It submits, and does not wait."""
        for group in self.param_groups:
            for bucket in _buckets(group["params"]):
                self._update(group, bucket)

    def state_dict(self) -> dict[str, Any]:
        """The "state" and "param_groups", with numbers for parameters. Tensors share memory."""
        return state_dicts.collect(self)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in one of ours or of PyTorch's. If any of it does not fit, nothing is changed."""
        state_dicts.load(self, state_dict)

    @staticmethod
    def _numbers(settings: dict[str, Any]) -> list[float]:
        """The checked settings, as the rule's kernel reads them."""
        raise NotImplementedError

    @staticmethod
    def _state_names(settings: dict[str, Any]) -> tuple[str | None, str | None, str | None]:
        """The names of the two per-element states and of the step count; None if unused."""
        raise NotImplementedError

    def _paths_read(self) -> Iterator[Path]:
        """What decides which tasks `step` submits. The settings do not: they are on the device."""
        yield ("state",)
        for index in range(len(self.param_groups)):
            for key in (Item("params"), "state_names", "on_device"):
                yield "param_groups", Item(index), key

    def _parameters(self) -> Iterator[Tensor]:
        return (param for group in self.param_groups for param in group["params"])

    def _update(self, group: Group, bucket: list[tuple[Tensor, Tensor]]) -> None:
        first, second, steps = group.state_names
        device, wide = bucket[0][0].device, widened(bucket[0][0].dtype)
        inputs = [group.settings(device)]
        updated: list[Any] = []
        narrow_copies = []
        for param, grad in bucket:
            inputs.append(_arranged_like(param, grad))
            narrow = mixed.narrow_copy(param)
            if narrow is not None:
                narrow_copies.append(narrow)
            updated += (
                param,
                first and self._state(param, first, wide),
                second and self._state(param, second, wide),
                steps and self._state(param, steps, None),
                narrow and narrow.tensor,
            )
        launch(f"{self._rule} update", updates.run, inputs, (), self._rule, updates=updated)
        for narrow in narrow_copies:
            narrow.mark_fresh()

    def _state(self, param: Tensor, name: str, dtype: DType | None) -> Tensor:
        """One value of `dtype` for each element, or without a dtype one count."""
        state = self.state.setdefault(param, {})
        tensor = state.get(name)
        # It follows a parameter that was moved or converted.
        if (
            tensor is None
            or tensor.device is not param.device
            or (dtype is not None and tensor.dtype != dtype)
        ):
            fresh = (
                raw.new(param.device, (), int64) if dtype is None else raw.new_like(param, dtype)
            )
            tensor = state[name] = fresh if tensor is None else fresh.copy_(tensor)
        return tensor


def _buckets(params: list[Tensor]) -> Iterator[list[tuple[Tensor, Tensor]]]:
    """Parameters with their gradients, last layers first, as backward finishes them."""
    bucket: list[tuple[Tensor, Tensor]] = []
    elements = 0
    for param in reversed(params):
        if (grad := param.grad) is None:
            continue
        if bucket and (
            len(bucket) == updates.SLOTS
            or elements >= BUCKET_ELEMENTS
            or param.device is not bucket[0][0].device
            or param.dtype != bucket[0][0].dtype
        ):
            yield bucket
            bucket, elements = [], 0
        bucket.append((param, grad))
        elements += param._layout.size
    if bucket:
        yield bucket


def _arranged_like(param: Tensor, grad: Tensor) -> Tensor:
    if grad._layout.dense and grad._layout.order == param._layout.order:
        return grad
    return raw.copy_into(raw.new_like(param), grad)

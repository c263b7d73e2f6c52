"""The shared devices that names such as "cuda:0" stand for."""

from __future__ import annotations

import os
import re
import threading
import warnings

from ..scheduler.errors import DeviceUnavailableError
from .cpu import CPU
from .cuda.device import CUDA, has_driver
from .device import Device
from .streams.simulated import Simulated

_shared: dict[str, Device] = {}
_lock = threading.RLock()


def device(name: str = "auto") -> Device:
    """The shared instance for "cpu", "cuda:N" or "sim". "auto" is cuda:0 if it works, else cpu."""
    if not isinstance(name, str):
        raise TypeError(f"a device is a Device or its name, not {name!r}")
    name = "cuda:0" if name == "cuda" else name
    found = _shared.get(name)
    if found is None or found.closed:
        with _lock:
            found = _shared.get(name)
            if found is None or found.closed:
                found = _shared[name] = _create(name)
    return found


def resolve(target: Device | str | None) -> Device:
    if isinstance(target, Device):
        return target
    return device("cpu" if target is None else target)


def _create(name: str) -> Device:
    if name == "cpu":
        return CPU()
    if name == "sim":
        return Simulated()
    if name == "auto":
        return _best()
    if match := re.fullmatch(r"cuda:(0|[1-9][0-9]*)", name):
        return CUDA(int(match[1]))
    raise ValueError(f'unknown device {name!r}; use "auto", "cpu", "cuda:N" or "sim"')


def _best() -> Device:
    if has_driver():
        try:
            return device("cuda:0")
        except DeviceUnavailableError as error:
            warnings.warn(f"blobflow uses the CPU. {error}", RuntimeWarning, stacklevel=4)
    return device("cpu")


def _reset_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_reset_lock)

"""Tells a trace which layer a task belongs to, as a path such as "layer1.0.conv2"."""

from __future__ import annotations

from typing import Any

from ..scheduler.threads import this_thread


def call_in_layer(module: Any, args: Any, kwargs: Any, method: Any = None) -> Any:
    """Call the module's `forward`, or `method` in its place."""
    thread = this_thread()
    outer, paths = thread.layer, thread.layer_paths
    if paths is None or id(module) not in paths:
        # The outermost module needs no name. One that its caller does not own goes by its class.
        top = paths is None and next(module.children(), None) is not None
        own = outer if top else _joined(outer, type(module).__name__)
        found = {id(layer): _joined(own, name) for name, layer in module.named_modules()}
        thread.layer_paths = found | (paths or {})
    thread.layer = thread.layer_paths[id(module)]
    try:
        return (method or module.forward)(*args, **kwargs)
    finally:
        thread.layer, thread.layer_paths = outer, paths


def _joined(outer: str, name: str) -> str:
    return f"{outer}.{name}" if outer and name else outer or name

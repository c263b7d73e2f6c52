from collections.abc import Callable
from types import CodeType

class Binding:
    sources: list[tuple[CodeType, dict[str, object], list[str], list[str]]]
    def holds(self) -> bool: ...

def call_bound(
    binding: Binding, fn: Callable[[object], object], values: tuple[object, ...], ctx: object
) -> object: ...

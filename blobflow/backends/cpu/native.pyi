from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...devices.arguments import DType, Shape
from ...devices.memory import Geometry
from ...devices.storage import Storage
from ...scheduler.engine import Body

INSTRUCTION_SETS: tuple[str, ...]
OPERATIONS: dict[str, int]

def use(instruction_set: str) -> None: ...
def run(name: str, chunks: int, *arguments: Any) -> None: ...
def run_together(calls: Sequence[tuple[Any, ...]]) -> None: ...

class Program:
    def __init__(
        self, words: bytes, functions: list[Callable[..., None]], can_fail: bool
    ) -> None: ...
    def run(
        self,
        arguments: list[Any],
        loops: tuple[int, ...] | None = None,
        summed: tuple[int, int] | None = None,
        block: int = 1,
        in_blocks: bool = False,
    ) -> None: ...

class HostLaunchList:
    is_brief: bool
    can_fail: bool
    def finish(self) -> None: ...
    def bound_to(self, storages: list[Storage]) -> Body: ...

class Place:
    launch_list: HostLaunchList
    slot: int
    offset: int
    shape: Shape
    strides: Shape
    dtype: DType
    def __init__(self, launch_list: HostLaunchList, slot: int, geometry: Geometry) -> None: ...

def empty(shape: Shape, dtype: DType, like: object) -> Any: ...
def run_if_any(flags: np.ndarray, calls: Callable[[], None]) -> None: ...

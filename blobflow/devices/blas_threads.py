"""Gives BLAS one thread while tasks run on the host, and the user's own setting at other times.

Workers that each start BLAS threads fight over the cores, and the bits of a product could depend
on how many there were. The setting is one for the whole process, in every BLAS that NumPy ships.
"""

from __future__ import annotations

import os
from typing import Any

from threadpoolctl import ThreadpoolController

from ..scheduler.workers import Activity


class BlasThreads:
    def __init__(self) -> None:
        self.libraries: list[Any] = []
        self.saved: list[tuple[Any, int]] = []
        self.activity = Activity(self.limit, self.restore)

    def find_libraries(self) -> None:
        self.libraries = ThreadpoolController().select(user_api="blas").lib_controllers

    def limit(self) -> None:
        counts = [(library, library.get_num_threads()) for library in self.libraries]
        self.saved = [(library, count) for library, count in counts if count != 1]
        for library, _ in self.saved:
            _set_threads(library, 1)

    def restore(self) -> None:
        while self.saved:
            library, count = self.saved.pop()
            _set_threads(library, count)

    def reset_after_fork(self) -> None:
        self.restore()
        self.activity = Activity(self.limit, self.restore)


def _set_threads(library: Any, count: int) -> None:
    # threadpoolctl 3.8 lets only the first thread that asks change OpenBLAS, and silently ignores
    # the rest. Here any worker may ask, and none may take that right away from the user's thread.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


blas_threads = BlasThreads()
os.register_at_fork(after_in_child=blas_threads.reset_after_fork)

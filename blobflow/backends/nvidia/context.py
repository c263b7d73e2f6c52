"""What the library calls need from the task that runs them."""

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

Array: TypeAlias = Any  # a cupy.ndarray


class Context(Protocol):
    """One CUDA stream with the handles and memory that belong to it."""

    @property
    def on_cuda(self) -> bool: ...

    @property
    def stream(self) -> Any:
        """The CuPy stream, which is current."""

    @property
    def cublas(self) -> int:
        """A raw cuBLAS handle bound to the stream."""

    @property
    def cudnn(self) -> Any:
        """A handle from `cudnn.create_handle()`, bound to the stream."""

    @property
    def deterministic(self) -> bool:
        """Whether results must repeat bit for bit."""

    @property
    def ordinal(self) -> int:
        """The index of the card."""

    @property
    def _launch_stream(self) -> Any:
        """The driver's stream, for our own kernels. It knows whether it `is_capturing`."""

    def workspace(self, nbytes: int, /) -> Array:
        """At least `nbytes` bytes for this task, aligned to 256. May raise MemoryError."""

    def workspace_address(self, nbytes: int, /) -> int:
        """Where `workspace(nbytes)` starts."""

    def scratch(self, shape: tuple[int, ...], dtype: Any, /) -> Array:
        """A fresh C-contiguous array for this task. May raise MemoryError."""

    def measure(self, fn: Callable[[], object], /) -> float:
        """The GPU seconds of `fn()` after a warm-up, with the other streams quiet."""


def cudnn_handle(ctx: Context) -> int:
    """The raw handle. Frontend 1.23 hands out an int, but 1.35 wraps it in an object."""
    handle = ctx.cudnn
    raw: int = getattr(handle, "backend_handle", handle)
    return raw

"""The CUDA device, and what to say when there is none."""

from __future__ import annotations

import importlib.util

from ...scheduler.errors import DeviceUnavailableError
from ..arguments import as_count
from ..device import MAX_PENDING
from ..streams.device import StreamDevice
from . import allocator, libcuda

_PACKAGES = {"cupy": "CuPy", "cudnn": "nvidia-cudnn-frontend", "nvmath": "nvmath-python"}
_INSTALL = (
    'In blobflow\'s checkout run pip install ".[cuda13]", or ".[cuda12]" if nvidia-smi shows '
    "CUDA 12"
)


class CUDA(StreamDevice):
    """Runs tasks on `streams` compute streams, and copies on two more, of one NVIDIA GPU.

    `deterministic=True` gives the same bits in every run, and so rules out some cuDNN plans.
    """

    def __init__(
        self,
        index: int = 0,
        streams: int = 4,
        *,
        deterministic: bool = False,
        seed: int = 0,
        max_pending: int = MAX_PENDING,
        max_pending_bytes: int | None = None,
        check: bool = False,
    ) -> None:
        self.index = as_count("index", index, 0)
        self.deterministic = bool(deterministic)
        if problems := missing_for_cuda():
            raise DeviceUnavailableError(f"CUDA is not available: {'. '.join(problems)}.")
        try:
            from .driver import CUDADriver
        except ImportError as error:
            raise DeviceUnavailableError(f"CUDA is not available: {error}. {_INSTALL}.") from error
        driver = CUDADriver(self.index, self.deterministic)
        name = f"cuda:{self.index}"
        super().__init__(name, driver, streams, seed, max_pending, max_pending_bytes, check)
        allocator.install(driver.xp.cuda, self)


def has_driver() -> bool:
    try:
        libcuda.library()
    except OSError:
        return False
    return True


def missing_for_cuda() -> list[str]:
    problems = []
    if not has_driver():
        problems.append(f"no NVIDIA driver was found ({libcuda.NAME}); it needs an NVIDIA GPU")
    absent = [name for module, name in _PACKAGES.items() if not importlib.util.find_spec(module)]
    if absent:
        problems.append(f"Packages are missing ({', '.join(absent)}). {_INSTALL}")
    return problems

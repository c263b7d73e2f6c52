"""blobflow: an asynchronous device scheduler with dependency-tracked execution."""

from . import layers, ops, train
from .devices.blob import Blob
from .devices.context import Context
from .devices.cpu import CPU
from .devices.cuda import CUDA
from .devices.device import Device
from .devices.registry import device
from .devices.simulated import Simulated
from .layers.parameter import manual_seed
from .ops.core.creation import from_blob, full, ones, tensor, zeros
from .ops.core.modes import no_grad, precision, set_precision
from .ops.core.tensor import Tensor
from .scheduler.errors import (
    AccessError,
    BlobflowError,
    CaptureError,
    DeviceUnavailableError,
    RaceError,
    TaskError,
    UsageError,
)
from .scheduler.task import Task

__version__ = "0.1.0"

__all__ = [
    "CPU",
    "CUDA",
    "AccessError",
    "Blob",
    "BlobflowError",
    "CaptureError",
    "Context",
    "Device",
    "DeviceUnavailableError",
    "RaceError",
    "Simulated",
    "Task",
    "TaskError",
    "Tensor",
    "UsageError",
    "device",
    "from_blob",
    "full",
    "layers",
    "manual_seed",
    "no_grad",
    "ones",
    "ops",
    "precision",
    "set_precision",
    "tensor",
    "train",
    "zeros",
]

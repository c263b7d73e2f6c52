"""blobflow: an asynchronous device scheduler with dependency-tracked execution."""

from . import layers, ops, testing, train
from .devices.blob import Blob
from .devices.context import Context
from .devices.cpu import CPU
from .devices.cuda import CUDA
from .devices.device import Device
from .devices.registry import device
from .devices.simulated import Simulated
from .graph import Trace, load_trace, trace
from .layers.parameter import manual_seed
from .ops import log_softmax, rand, rand_like, randint, randn, randn_like, relu, softmax
from .ops.capture import CapturedStep, capture
from .ops.core.creation import from_blob, full, ones, tensor, zeros
from .ops.core.interop import from_dlpack
from .ops.core.modes import no_grad, precision, set_precision
from .ops.core.tensor import Tensor
from .ops.dtypes import bfloat16, float16, float32, float64, int32, int64, uint8
from .ops.dtypes import boolean as bool
from .ops.dtypes import int64 as long
from .ops.math import *  # noqa: F403
from .ops.math import __all__ as _math_names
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
    "CapturedStep",
    "Context",
    "Device",
    "DeviceUnavailableError",
    "RaceError",
    "Simulated",
    "Task",
    "TaskError",
    "Tensor",
    "Trace",
    "UsageError",
    "bfloat16",
    "bool",
    "capture",
    "device",
    "float16",
    "float32",
    "float64",
    "from_blob",
    "from_dlpack",
    "full",
    "int32",
    "int64",
    "layers",
    "load_trace",
    "log_softmax",
    "long",
    "manual_seed",
    "no_grad",
    "ones",
    "ops",
    "precision",
    "rand",
    "rand_like",
    "randint",
    "randn",
    "randn_like",
    "relu",
    "set_precision",
    "softmax",
    "tensor",
    "testing",
    "trace",
    "train",
    "uint8",
    "zeros",
]
__all__ += _math_names

"""Softmax on cuDNN, over the middle axis of contiguous (outer, n, inner) arrays of one dtype.

`algorithm` is "accurate", "fast" (no maximum is subtracted) or "log". Both passes return False,
having written nothing, where cuDNN has no kernel.
"""

from ctypes import byref, c_double, c_float

from . import cudnn_api
from .context import Array, Context, cudnn_handle

_ALGORITHMS = {"fast": 0, "accurate": 1, "log": 2}  # cudnnSoftmaxAlgorithm_t
_OVER_CHANNELS = 1  # cudnnSoftmaxMode_t

# The factors of the new and of the old output. They are float32 unless the data is float64.
_FLOAT_FACTORS = byref(c_float(1)), byref(c_float(0))
_DOUBLE_FACTORS = byref(c_double(1)), byref(c_double(0))


def forward(ctx: Context, x: Array, y: Array, algorithm: str) -> bool:
    """Write the softmax of `x`, or its logarithm, to `y`."""
    if x.size == 0:
        return True
    one, zero = _DOUBLE_FACTORS if x.itemsize == 8 else _FLOAT_FACTORS
    try:
        tensor = cudnn_api.describe(x.shape, x.dtype)
        cudnn_api.softmax_forward(
            cudnn_handle(ctx),
            _ALGORITHMS[algorithm],
            _OVER_CHANNELS,
            one,
            tensor,
            x.data.ptr,
            zero,
            tensor,
            y.data.ptr,
        )
    except cudnn_api.NotSupportedError:
        return False
    return True


def backward(ctx: Context, y: Array, dy: Array, dx: Array, algorithm: str) -> bool:
    """Write the gradient of the input to `dx`, given the `y` that `forward` wrote."""
    if y.size == 0:
        return True
    one, zero = _DOUBLE_FACTORS if y.itemsize == 8 else _FLOAT_FACTORS
    try:
        tensor = cudnn_api.describe(y.shape, y.dtype)
        cudnn_api.softmax_backward(
            cudnn_handle(ctx),
            _ALGORITHMS[algorithm],
            _OVER_CHANNELS,
            one,
            tensor,
            y.data.ptr,
            tensor,
            dy.data.ptr,
            zero,
            tensor,
            dx.data.ptr,
        )
    except cudnn_api.NotSupportedError:
        return False
    return True

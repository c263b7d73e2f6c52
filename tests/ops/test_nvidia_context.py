"""A stand-in for a CUDA task's context, shared by the tests of the NVIDIA library calls."""

import functools
import statistics
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from blobflow.backends.nvidia import staging

DTYPES = {
    "float16": np.dtype("float16"),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float32": np.dtype("float32"),
    "float64": np.dtype("float64"),
}
# Relative to the largest expected value. TF32 would miss the float32 figure by a wide margin.
TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 1e-5, "float64": 1e-12}


@functools.cache
def _lane(index):
    import cudnn
    import cupy
    from nvmath.bindings import cublas

    stream = cupy.cuda.Stream(non_blocking=True)
    blas_handle = cublas.create()
    cublas.set_stream(blas_handle, stream.ptr)
    dnn_handle = cudnn.create_handle()
    cudnn.set_stream(handle=dnn_handle, stream=stream.ptr)
    return stream, blas_handle, dnn_handle


class StandInContext:
    """Use it in a `with`, which makes its stream current."""

    ordinal = 0
    on_cuda = True

    def __init__(self, lane=0, deterministic=False):
        import cupy

        self.cupy = cupy
        self.stream, self.cublas, self.cudnn = _lane(lane)
        self._launch_stream = SimpleNamespace(
            is_capturing=False,
            ordinal=0,
            pointer=self.stream.ptr,
            capability=divmod(int(cupy.cuda.Device().compute_capability), 10),
        )
        self.deterministic = deterministic
        self.memory_for_workspace = float("inf")
        self.largest_workspace = 0
        self.scratch_arrays = []
        self.timings = 0
        self._workspace = cupy.empty(0, "uint8")

    def __enter__(self):
        self.stream.__enter__()
        return self

    def __exit__(self, *error):
        self.stream.__exit__(*error)
        self.stream.synchronize()

    def workspace(self, nbytes):
        if nbytes > self.memory_for_workspace:
            raise MemoryError
        if nbytes > self.largest_workspace:
            self.largest_workspace = nbytes
            self._workspace = self.cupy.empty(nbytes, "uint8")
        return self._workspace

    def workspace_address(self, nbytes):
        return self.workspace(nbytes).data.ptr

    def scratch(self, shape, dtype):
        if dtype == "uint8":  # autotune's own workspace
            return self.workspace(*shape)
        self.scratch_arrays.append(self.blank(shape, dtype))
        return self.scratch_arrays[-1]

    def measure(self, fn):
        self.timings += 1
        fn()
        events = [self.stream.record(self.cupy.cuda.Event())]
        for _ in range(3):
            fn()
            events.append(self.stream.record(self.cupy.cuda.Event()))
        self.stream.synchronize()
        elapsed = map(self.cupy.cuda.get_elapsed_time, events, events[1:])
        return statistics.median(elapsed) / 1000

    def upload(self, array):
        return self.cupy.asarray(array)

    def upload_misaligned(self, array):
        padded = np.concatenate([np.zeros(1, array.dtype), array.ravel()])
        return self.upload(padded)[1:].reshape(array.shape)

    def blank(self, shape, dtype):
        """All NaN, so that a value which was not written, or was read first, shows."""
        array = self.cupy.empty(shape, dtype)
        if array.size:
            array.data.memset_async(0xFF, array.nbytes)
        return array

    def replay(self, fn, *outputs):
        """Warm `fn` up, record it in a CUDA graph, spoil `outputs`, and launch the graph."""
        fn()
        self.stream.begin_capture()
        try:
            fn()
        finally:
            graph = self.stream.end_capture()
        for output in outputs:
            output.data.memset_async(0xFF, output.nbytes)
        graph.launch(self.stream)
        self.stream.synchronize()


def random(shape, dtype, seed):
    return np.random.default_rng(seed).standard_normal(shape).astype(DTYPES[dtype])


def wide(array):
    """A host or device array as float64 on the host."""
    return (array if isinstance(array, np.ndarray) else array.get()).astype("float64")


def assert_close(actual, expected, dtype=None):
    tolerance = TOLERANCES[dtype or actual.dtype.name] * np.abs(expected).max(initial=1e-3)
    np.testing.assert_allclose(wide(actual), expected, rtol=0, atol=tolerance, equal_nan=False)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3,), (7, 100, 101)])
def test_noise_fills_the_whole_array(shape, dtype):
    with StandInContext() as ctx:
        values = wide(staging.noise(ctx, shape, DTYPES[dtype]))
    assert values.shape == shape
    assert np.all(np.abs(values) <= 1)
    assert values.std() > 0.1

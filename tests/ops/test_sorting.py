"""On CUDA, rows are sorted in runs that are then merged. --emulate-kernels runs that as `sim`."""

import numpy as np
import pytest
from support.fusing import replayed

import blobflow as bf


@pytest.mark.parametrize(
    "shape", [(70, 1), (40, 8), (3, 128), (3, 129), (2, 256), (2, 300), (3, 513), (1, 2500)]
)
def test_any_length_keeps_ties_in_order_and_nan_last(dev, shape):
    choices = [-np.inf, -1, -0.0, 0.0, 2, 3, np.inf, np.nan]
    values = np.random.default_rng(0).choice(choices, shape).astype("float32")
    assert bf.tensor(values, dev).argsort().tolist() == values.argsort(kind="stable").tolist()


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "int64", "float16", "float64"])
def test_each_dtype_in_falling_order(dev, dtype):
    values = np.random.default_rng(0).integers(-100, 100, (2, 400)).astype(dtype)
    wanted = np.argsort(-values.astype("float64"), kind="stable")
    assert bf.tensor(values, dev).argsort(descending=True).tolist() == wanted.tolist()


def test_integers_that_a_float_cannot_tell_apart(dev):
    values = 2**62 + np.random.default_rng(0).permutation(300)
    assert bf.tensor(values, dev).argsort().tolist() == values.argsort().tolist()


@pytest.mark.gpu
def test_a_step_that_sorts_is_one_graph():
    x = bf.randn(4, 1000, device="cuda:0")
    step = replayed(lambda x: (x * 2).topk(3), x)
    before = x.device.stats()["submitted"]
    step(x)
    assert x.device.stats()["submitted"] == before + 1

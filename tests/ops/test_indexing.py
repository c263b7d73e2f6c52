import threading

import numpy as np
import pytest

import blobflow as bf
from blobflow import ops

VALUES = np.arange(120, dtype="float32").reshape(2, 3, 4, 5)
MASK = VALUES[0, :, :, 0] % 15 < 7
KEYS = [
    np.s_[::-1, :, 3:0:-2],
    np.s_[[1, 0, 1]],
    np.s_[:, [0, -1], [[1], [2]]],
    np.s_[0, :, [1, 2]],
    np.s_[:, 1, [1, 2], ::-1],
    np.s_[[0], None, [1]],
    np.s_[:, [0], ..., [1], :],
    np.s_[..., np.array([4, 0], "uint8")],
    np.s_[None, :, MASK],
    np.s_[1, MASK, 2],
    np.s_[[1], MASK],
    np.s_[[True, False], :, 1],
    np.s_[VALUES > 50],
    np.s_[VALUES < 0],
    np.s_[:, []],
    np.s_[:, np.array(1)],
    np.s_[:, True],
    np.s_[False],
]
every_key = pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))


def on_device(key, dev):
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(bf.tensor(part, dev) if isinstance(part, np.ndarray) else part for part in parts)


def assert_same(tensor, array):
    np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


@every_key
def test_reading_equals_numpy(key, dev):
    x = bf.tensor(VALUES, dev)
    assert_same(x[key], VALUES[key])
    assert_same(x[on_device(key, dev)], VALUES[key])


@every_key
def test_assignment_equals_numpy(key, dev):
    for value in (-1, -VALUES[key] - np.arange(VALUES[key].size).reshape(VALUES[key].shape)):
        x, expected = bf.tensor(VALUES, dev), VALUES.copy()
        x[on_device(key, dev)] = expected[key] = value
        assert_same(x, expected)


@every_key
def test_the_gradient_counts_each_use(key, dev):
    x, expected = bf.tensor(VALUES, dev, requires_grad=True), np.zeros_like(VALUES)
    x[key].sum().backward()
    np.add.at(expected, key, 1)
    assert_same(x.grad, expected)


def test_assignment_from_the_same_memory_reads_first(dev):
    x = ops.arange(4, device=dev)
    x[[3, 2, 1, 0]] = x
    assert x.tolist() == [3, 2, 1, 0]


def test_a_scalar_is_assigned_by_a_mask_that_is_not_ready(make_device):
    dev, gate = make_device("cpu"), threading.Event()
    x, mask = bf.ones(3, device=dev), bf.tensor([True, False, True], dev)
    held = dev.exec(lambda ctx: gate.wait(20), writes=[mask])
    x[mask] = 7
    gate.set()
    assert held.result() and x.tolist() == [7, 1, 7]


@pytest.mark.parametrize(
    ("key", "error", "text"),
    [
        ([0, 2], IndexError, "index 2 is out of range"),
        (np.s_[:, [-4]], IndexError, "index -4 is out of range"),
        ([True], IndexError, "mask of shape"),
        (([0],) * 5, IndexError, "too many"),
        (([0, 1], [0, 1, 2]), ValueError, "cannot broadcast"),
        ([0.5], TypeError, "float64"),
        ("a", TypeError, "'a'"),
    ],
)
def test_a_bad_key_is_refused_at_the_call(key, error, text, dev):
    x = bf.tensor(VALUES, dev)
    submitted = dev.stats()["submitted"]
    with pytest.raises(error, match=text):
        x[key]
    with pytest.raises(error, match=text):
        x[key] = 1
    assert dev.stats()["submitted"] == submitted


def test_an_index_out_of_range_fails_the_task_or_touches_nothing(dev):
    x = bf.ones(3, 2, device=dev, requires_grad=True)
    index = bf.tensor([1, 3, -(2**40)], dev)
    rows = ops.embedding(index, x)
    if not dev.exec(lambda ctx: ctx.on_cuda).result():
        with pytest.raises(bf.TaskError, match="out of range") as caught:
            rows.numpy()
        assert isinstance(caught.value.__cause__, IndexError)
        return
    np.testing.assert_array_equal(rows.numpy()[:, 0], [1, np.nan, np.nan])
    rows.sum().backward()
    assert x.grad.tolist() == [[0, 0], [1, 1], [0, 0]]
    counts = bf.ones(3, device=dev, dtype="int64")
    assert counts[index].tolist() == [1, 0, 0]
    counts[index] = 5
    assert counts.tolist() == [1, 5, 1]

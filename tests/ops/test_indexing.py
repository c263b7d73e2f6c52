import random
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
    np.s_[:, 1, [1, 2], ::-1],
    np.s_[[0], None, [1]],
    np.s_[..., np.array([4, 0], "int8")],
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


def test_an_integer_beside_an_array_leaves_its_dimensions_in_place(dev):
    x, index = bf.tensor(VALUES, dev), bf.tensor([2, 1], dev)
    for first in (1, bf.tensor(1, dev)):
        assert_same(x[first, :, index], VALUES[1][:, [2, 1]])


def test_uint8_is_a_mask(dev):
    x, mask = ops.arange(4, device=dev), np.uint8([1, 0, 2, 0])
    assert x[mask].tolist() == x[bf.tensor(mask, dev)].tolist() == [0, 2]
    x[bf.tensor(mask, dev)] = 9
    assert x.tolist() == [9, 1, 9, 3]


def random_key(rng):
    """Its arrays select two elements each, or one, so that they broadcast."""
    parts, dim = [], 0
    while dim < VALUES.ndim and (not parts or rng.random() < 0.85):
        size, kind = VALUES.shape[dim], rng.randrange(10)
        two = rng.sample(range(size), 2)
        if kind == 0:
            parts.append(rng.choice([None, None, True]))
            continue
        if kind == 1 and not any(part is ... for part in parts):
            parts.append(...)
            dim = rng.randint(dim, VALUES.ndim)
            rest = VALUES.shape[dim:]
            return (*parts, *(rng.choice([0, slice(1), np.array([1, 0])]) for _ in rest))
        if kind == 2:
            shape = VALUES.shape[dim : dim + rng.randint(1, 2)]
            mask = np.zeros(shape, rng.choice(["bool", "uint8"]))
            mask.flat[two] = 1
            parts.append(mask)
            dim += len(shape)
            continue
        integers = [two[0] - size, np.array(two[0]), np.array(two), two, np.array([two[:1]])]
        slices = [slice(None), slice(1, None), slice(None, None, 2)]
        parts.append(rng.choice(integers + slices))
        dim += 1
    return tuple(parts)


def test_random_keys_read_assign_and_differentiate_as_in_pytorch(dev):
    torch = pytest.importorskip("torch")

    def results(tensor, key):
        key = tuple(tensor(part) if isinstance(part, np.ndarray) else part for part in key)
        x = tensor(VALUES).requires_grad_()
        read = x[key]
        new = np.arange(read.numel(), dtype="float32").reshape(read.shape)
        new, assigned, filled = tensor(new).requires_grad_(), x * 1, tensor(VALUES)
        assigned[key] = new
        filled[key] = -1
        ((read * new).sum() + (assigned * tensor(VALUES)).sum()).backward()
        return [each.detach().numpy() for each in (read, assigned, filled, x.grad, new.grad)]

    def of_pytorch(array):  # which has begun to refuse uint8 masks
        return torch.tensor(array != 0 if array.dtype == "uint8" else array)

    rng = random.Random(0)
    for _ in range(300):
        key = random_key(rng)
        ours, theirs = results(lambda a: bf.tensor(a, dev), key), results(of_pytorch, key)
        for found, expected in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(found, expected, f"key {key}", strict=True)


def test_assignment_from_the_same_memory_reads_first(dev):
    x = ops.arange(4, device=dev)
    x[[3, 2, 1, 0]] = x
    assert x.tolist() == [3, 2, 1, 0]


@pytest.mark.parametrize("key", [slice(None), [0, 1, 2, 3]])
def test_assignment_from_memory_that_overlaps_through_dlpack_reads_first(key):
    array = np.arange(5.0)
    target = bf.from_dlpack(array[1:])
    target[key] = bf.from_dlpack(array[:-1])
    assert target.tolist() == [0, 1, 2, 3]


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
        ([[0, 1], [1, 0]], TypeError, r"x\[tuple\(key\)\] in PyTorch"),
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


def test_an_index_out_of_range_fails_the_task(dev):
    rows = ops.embedding(bf.tensor([1, 3, -(2**40)], dev), bf.ones(3, 2, device=dev))
    with pytest.raises(bf.TaskError, match="out of range") as caught:
        rows.numpy()
    assert isinstance(caught.value.__cause__, IndexError)

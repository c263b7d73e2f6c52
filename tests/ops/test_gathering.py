"""`gather` and the scatters, on the three routes that the form of an index leads to."""

import numpy as np
import pytest

import blobflow as bf

# The table's shape, the dimension, the index's shape, and the shape that it is expanded from.
CASES = {
    "a sort": ((9,), 0, (40,), (40,)),
    "columns": ((6, 5, 4), 1, (6, 7, 4), (6, 7, 4)),
    "many rows": ((300, 5), 1, (300, 8), (300, 8)),
    "fewer rows than the table": ((9, 5), 1, (8, 6), (8, 6)),
    "repeated in front": ((3, 2, 6, 5), 3, (3, 2, 6, 4), (6, 4)),
    "repeated behind": ((2, 5, 4), 1, (2, 7, 4), (2, 7, 1)),
    "repeated at both ends": ((3, 5, 4), 1, (3, 7, 4), (7, 1)),
    "repeated in the middle": ((3, 2, 5), 2, (3, 2, 4), (3, 1, 4)),
    "repeated along the dimension": ((4, 4), 0, (4, 4), (1, 1)),
    "repeated fewer times than the table has rows": ((4, 5), 1, (3, 6), (6,)),
}


@pytest.fixture(params=CASES)
def case(request, dev):
    shape, dim, whole, small = CASES[request.param]
    rng = np.random.default_rng(0)
    index = rng.integers(0, shape[dim], small)
    key = list(np.indices(whole))
    key[dim] = np.broadcast_to(index, whole)
    table, values = (rng.integers(-4, 5, each).astype("float64") for each in (shape, whole))
    return table, dim, bf.tensor(index, dev).expand(whole), tuple(key), values


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_gather_and_its_gradient(dev, case, dtype):
    table, dim, index, key, grad = case
    x = bf.tensor(table, dev, dtype, requires_grad=True)
    result = x.gather(dim, index)
    result.backward(bf.tensor(grad, dev, dtype))
    sums = np.zeros_like(table)
    np.add.at(sums, key, grad)
    assert result.tolist() == table[key].tolist()
    assert x.grad.tolist() == sums.tolist()


@pytest.mark.parametrize(("how", "function"), [("sum", np.add), ("amax", np.maximum)])
def test_scatter_reduce(dev, case, how, function):
    table, dim, index, key, values = case
    x, src = (bf.tensor(each, dev, "float32") for each in (table, values))
    function.at(table, key, values)
    assert x.scatter_reduce(dim, index, src, how).tolist() == table.tolist()


def test_scatter_keeps_the_last_value(dev, case):
    table, dim, index, key, values = case
    x, src = (bf.tensor(each, dev, "float32") for each in (table, values))
    table[key] = values
    assert x.scatter(dim, index, src).tolist() == table.tolist()


def test_a_repeated_index_is_checked_only_once(fresh):
    x, index = bf.zeros(64, 8, 32, device=fresh), bf.tensor([[1], [7]], fresh).expand(64, 2, 32)
    with bf.trace() as trace:
        x.gather(1, index)
    assert [task.effort.nbytes for task in trace.tasks if task.name == "check index"] == [32]


def test_an_index_out_of_range_fails_the_sum_of_columns(fresh):
    x, index = bf.zeros(3, 2, device=fresh), bf.tensor([[0, 1], [2, 0], [1, 1]], fresh)
    with pytest.raises(bf.TaskError, match="index 2"):
        x.scatter_add(1, index, x + 1).numpy()


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize(("length", "count"), [(3, 40), (40, 6)])
@pytest.mark.parametrize(("width", "offset"), [(16, 0), (16, 1), (6, 0), (5, 0)])
def test_rows_move_in_vectors_where_they_can(dev, dtype, length, count, width, offset):
    rng = np.random.default_rng(0)
    table, grad = (rng.integers(-4, 5, (2, rows, width)) for rows in (length, count))
    index = rng.integers(0, length, count)

    def placed(values):
        flat = np.concatenate([np.zeros(offset), values.ravel()])
        return bf.tensor(flat, dev, dtype)[offset:].reshape(values.shape)

    x = placed(table).detach().requires_grad_()
    result = x.index_select(1, bf.tensor(index, dev))
    result.backward(placed(grad))
    sums = np.zeros_like(table)
    np.add.at(sums, (slice(None), index), grad)
    assert result.tolist() == table[:, index].tolist()
    assert x.grad.tolist() == sums.tolist()

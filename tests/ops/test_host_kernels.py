"""The CPU's batched products and lookups, against NumPy."""

import numpy as np
import pytest

from blobflow.backends import rows
from blobflow.backends.cpu import products
from blobflow.backends.cpu import rows as host_rows
from blobflow.ir.dtypes import bfloat16


def scattered(rng, shape):
    """With its dimensions in any order in memory, and some with gaps."""
    order, gaps = rng.permutation(len(shape)), rng.integers(0, 2, len(shape))
    whole = rng.normal(size=(shape + gaps)[order]).transpose(order.argsort())
    return whole[*map(slice, shape)]


def test_batched_products_of_any_layout(instruction_set):
    rng = np.random.default_rng(0)
    for _ in range(150):
        batch = rng.integers(1, 5, rng.integers(0, 5)).tolist()
        height, width, depth = rng.integers(7, 70), rng.integers(7, 70), rng.choice([0, 5, 40, 400])
        shapes = (height, depth), (depth, width), (height, width)
        a, b, out = (scattered(rng, np.array([*batch, *shape])) for shape in shapes)
        if batch and rng.integers(2):
            b = np.broadcast_to(b[:1], b.shape)
        alpha, beta = rng.choice([1, -0.5]), rng.choice([0, 1, 2])
        wanted = alpha * a @ b + beta * out
        products.gemm(a, b, out, alpha, beta)
        np.testing.assert_allclose(out, wanted, 0, 1e-11)


@pytest.mark.parametrize("shape", [(700, 9, 8, 10), (3, 20, 9000, 24)], ids=["many", "deep"])
def test_products_that_share_a_chunk_or_are_cut_along_their_sum(shape):
    (count, height, depth, width), rng = shape, np.random.default_rng(0)
    a, b = rng.normal(size=(count, height, depth)), rng.normal(size=(count, depth, width))
    out = np.full((count, height, width), np.nan)
    products.gemm(a, b, out, 0.25)
    np.testing.assert_allclose(out, a @ b / 4, 0, 1e-11)


# The table's outer size, length and inner size, and the number of places.
SIZES = [(1, 7, 1, 30), (3, 40, 300, 9), (70, 500, 3, 900), (1, 3, 5, 0)]
DTYPES = ["float64", "float32", bfloat16, "int64", "int32", "uint8", "bool"]


def lookup(sizes, dtype):
    (outer, length, inner, count), rng = sizes, np.random.default_rng(0)
    table, picked = (rng.integers(-2, 3, (outer, each, inner)) for each in (length, count))
    return table.astype(dtype), rng.integers(0, length, count), picked.astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("sizes", SIZES, ids=str)
def test_rows_are_taken_and_put(sizes, dtype):
    table, places, picked = lookup(sizes, dtype)
    wanted = table.copy()
    wanted[:, places] = picked
    host_rows.put(picked, places, table)
    host_rows.take(table, places, picked)
    assert np.array_equal(table, wanted) and np.array_equal(picked, wanted[:, places])


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize(("kind", "adds"), [*((kind, False) for kind in rows.KINDS), ("sum", True)])
def test_rows_are_combined(sizes, dtype, kind, adds):
    table, places, picked = lookup(sizes, dtype)
    wanted = np.zeros_like(table)
    for place in set(places) - {1}:
        wanted[:, place] = getattr(picked[:, places == place], kind)(1).astype(dtype)
    wanted = wanted + table if adds else wanted
    host_rows.combine(picked, places, table, 1, rows.KINDS.index(kind), adds)
    assert np.array_equal(table, wanted)


@pytest.mark.parametrize("kind", rows.KINDS)
@pytest.mark.parametrize("at", range(3))
def test_nan_wins_wherever_it_is(kind, at):
    picked, table = np.float32([1, 3, 2]).reshape(1, 3, 1), np.empty((1, 1, 1), np.float32)
    picked[0, at] = np.nan
    host_rows.combine(picked, np.zeros(3, np.int64), table, -1, rows.KINDS.index(kind), False)
    assert np.isnan(table).all()


def test_a_long_sum_for_one_place_loses_nothing():
    picked, table = np.full((1, 10**6, 1), 0.1, np.float32), np.empty((1, 1, 1), np.float32)
    host_rows.combine(picked, np.zeros(10**6, np.int64), table, -1, 0, False)
    assert table.item() == pytest.approx(1e5, 1e-7)

import numpy as np
import pytest
from ops.cudnn_watch import PASSES, watch_cudnn

import blobflow as bf
from blobflow import ops

X = np.array([1.0, 2, 0, -2, -3, -1])
G = np.array([2.0, -3, 1, 3, -1, -2])


@pytest.mark.parametrize("algorithm", ["accurate", "fast", "log"])
@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_reference_case(dev, shape, algorithm):
    x, g = X.reshape(shape), G.reshape(shape)
    y = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    dx = (g - (g * y).sum(-1, keepdims=True)) * y
    if algorithm == "log":
        y, dx = np.log(y), g - y * g.sum(-1, keepdims=True)
    input = bf.tensor(x, dev, "float32", requires_grad=True)
    output = ops.softmax(input, algorithm=algorithm)
    output.backward(bf.tensor(g, dev, "float32"))
    np.testing.assert_allclose(output.numpy(), y, atol=1e-5)
    np.testing.assert_allclose(input.grad.numpy(), dx, atol=1e-5)


def test_large_values_do_not_overflow(dev):
    x = bf.tensor([1000.0, 1000.0, -1000.0], dev)
    np.testing.assert_allclose(ops.softmax(x).numpy(), [0.5, 0.5, 0], atol=1e-6)
    np.testing.assert_allclose(ops.log_softmax(x).numpy() + np.log(2), [0, 0, -2000], atol=1e-3)


@pytest.mark.parametrize("order", "CF")
def test_minus_infinity_is_impossible_and_a_row_of_it_has_no_distribution(dev, order):
    x = bf.tensor([[-np.inf, 3, -np.inf], [-np.inf] * 3], dev)
    x = x if order == "C" else x.T.contiguous().T
    np.testing.assert_allclose(ops.softmax(x).numpy(), [[0, 1, 0], [np.nan] * 3], atol=1e-6)
    logarithms = ops.log_softmax(x).numpy()
    np.testing.assert_allclose(logarithms[0], [-np.inf, 0, -np.inf], atol=1e-6)
    assert not np.isfinite(logarithms[1]).any()


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(
    ("shape", "dim"), [((5, 49), 1), ((3, 2056), 1), ((2, 40_000), 1), ((4, 1), 1), ((7, 3), 0)]
)
def test_rows_of_any_length_and_columns(dev, shape, dim, log):
    x, g = np.random.default_rng(0).standard_normal((2, *shape)) * 3
    y = np.exp(x) / np.exp(x).sum(dim, keepdims=True)
    dx = g - y * g.sum(dim, keepdims=True) if log else (g - (g * y).sum(dim, keepdims=True)) * y
    input = bf.tensor(x, dev, "float32", requires_grad=True)
    output = (ops.log_softmax if log else ops.softmax)(input, dim)
    output.backward(bf.tensor(g, dev, "float32"))
    np.testing.assert_allclose(output.numpy(), np.log(y) if log else y, rtol=1e-4, atol=2e-6)
    np.testing.assert_allclose(input.grad.numpy(), dx, atol=1e-4 * np.abs(dx).max() + 1e-7)


def test_channels_last_stays_so(dev):
    x = bf.zeros(2, 4, 3, 5, device=dev).contiguous("channels_last")
    assert ops.softmax(x, 1).is_contiguous("channels_last")


def test_bad_arguments():
    with pytest.raises(ValueError, match="accurate, fast, log, not 'masked'"):
        ops.softmax(bf.ones(2), algorithm="masked")
    with pytest.raises(ValueError, match="dimension 1"):
        ops.softmax(bf.ones(2), 1)
    with pytest.raises(TypeError, match=r"log_softmax.*int64"):
        ops.log_softmax(bf.tensor([1]))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("declines", [False, True])
def test_on_cuda_both_passes_over_columns_go_to_cudnn_or_do_without(dtype, declines, monkeypatch):
    answers = watch_cudnn(monkeypatch, "softmax", *(PASSES if declines else ()))
    x = bf.tensor(np.stack([X, X], 1), "cuda:0", dtype, requires_grad=True)
    ops.softmax(x, 0).backward(bf.tensor(np.stack([G, G], 1), "cuda:0", dtype))
    y = np.exp(X) / np.exp(X).sum()
    np.testing.assert_allclose(x.grad.numpy().T, [(G - G @ y) * y] * 2, atol=5e-3)
    assert answers == [not declines] * 2


@pytest.mark.parametrize(("ndim", "dim"), [(1, 0), (2, 1), (3, 0), (4, 1), (5, 1)])
def test_without_a_dimension_it_guesses_as_pytorch_does(ndim, dim, dev):
    x = bf.randn((2,) * ndim, device=dev)
    for function in (ops.softmax, ops.log_softmax):
        assert function(x).equal(function(x, dim))

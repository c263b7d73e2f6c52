"""The CPU's 3x3 convolutions with fewer multiplications, against its direct ones."""

import numpy as np
import pytest

import blobflow as bf
from blobflow import ops
from blobflow.backends.conv_spec import ConvSpec
from blobflow.backends.cpu import convolution, winograd

# Images, filters and padding. The channels and filters fill no block, panel or vector.
SHAPES = {
    "several blocks each way": ((5, 16, 13, 141), 167, (1, 1)),
    "many parts": ((9, 30, 28, 33), 39, (1, 1)),
    "no padding": ((4, 17, 18, 32), 64, (0, 0)),
    "more padding than taps": ((3, 12, 15, 70), 35, (3, 2)),
    "one tile in an image": ((130, 2, 2, 40), 32, (1, 1)),
}


def operands(name, dtype):
    shape, filters, (top, left) = SHAPES[name]
    result = (shape[0], shape[1] + 2 * top - 2, shape[2] + 2 * left - 2, filters)
    rng, spec = np.random.default_rng(0), ConvSpec((1, 1), (top, left), (1, 1), 1, "auto", 0, False)
    weights = (filters, 3, 3, shape[3])
    assert winograd.applies(weights, result, spec) and winograd.applies(weights, shape, spec)
    return *(rng.normal(size=each).astype(dtype) for each in (shape, weights, result)), spec


def results(x, w, dy, spec):
    y, dx, dw = (np.full_like(each, np.nan) for each in (dy, x, w))
    convolution.forward(x, w, np.linspace(-9, 9, len(w), dtype=w.dtype), y, spec, True)
    convolution.data_gradient(dy, w, np.linspace(-9, 9, w.shape[3], dtype=w.dtype), dx, spec)
    convolution.filter_gradient(dy, x, dw, spec)
    return y, dx, dw


@pytest.fixture
def direct(monkeypatch):
    def call(function, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(winograd, "applies", lambda *_: False)
            return function(*arguments)

    return call


@pytest.mark.parametrize("name", SHAPES)
def test_values_and_gradients(name, instruction_set, direct, monkeypatch):
    given = operands(name, np.float64)
    wanted = direct(results, *given)
    monkeypatch.delattr(convolution.Contraction, "call")  # so that nothing is made again
    for found, expected in zip(results(*given), wanted, strict=True):
        np.testing.assert_allclose(found, expected, 0, 1e-10)


@pytest.mark.parametrize("name", SHAPES)
def test_it_rounds_about_as_little_as_the_direct_way(name, instruction_set, direct):
    *arrays, spec = operands(name, np.float32)
    exact = direct(results, *(each.astype(np.float64) for each in arrays), spec)
    ways = results(*arrays, spec), direct(results, *arrays, spec)
    for found, usual, wanted in zip(*ways, exact, strict=True):
        assert not np.array_equal(found, usual)
        assert np.linalg.norm(found - wanted) < 2 * np.linalg.norm(usual - wanted)


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("operand", range(3))
def test_a_value_that_is_not_finite_reaches_what_it_does_directly(value, operand, direct):
    given = operands("no padding", np.float32)
    given[operand][-1, -1, -1, -1] = value
    for found, expected in zip(results(*given), direct(results, *given), strict=True):
        np.testing.assert_allclose(found, expected, 0, 1e-3)


def test_a_transform_that_overflows_spoils_nothing(direct):
    x, w, dy, spec = operands("no padding", np.float32)
    x[0, 1, 1:3, 0], w, dy = 3e38, w * 1e-3, dy * 1e-3
    found, wanted = results(x, w, dy, spec), direct(results, x, w, dy, spec)
    for one, other in zip(found, wanted, strict=True):
        assert np.isfinite(one).all()
        np.testing.assert_allclose(one, other, 1e-5, 1e-6)


def test_a_huge_input_leaves_the_results_beyond_its_windows_alone():
    x, w, dy, spec = operands("no padding", np.float32)
    before = results(x, w, dy, spec)[0]
    x[0, 6, 7] = 1e30
    changed = (results(x, w, dy, spec)[0] != before).any(3)
    assert changed[0, 4:7, 5:8].all() and changed.sum() == 9


@pytest.mark.parametrize("workers", [1, 3])
def test_each_replay_chooses_its_way_by_its_own_values(workers, make_device):
    x, w, _, _ = operands("many parts", np.float32)

    def step(x, w):
        x, w = x.detach().requires_grad_(), w.detach().requires_grad_()
        y = ops.conv2d(x, w, padding=1)
        (y * y).sum().backward()
        return y.detach(), x.grad, w.grad

    def bits(function, device):
        found = function(*(bf.tensor(each.transpose(0, 3, 1, 2), device) for each in (x, w)))
        return [each.numpy().tobytes() for each in found]

    plain, checked = make_device("cpu", workers), make_device("cpu", check=True)
    captured = bf.capture(step)
    for x[2, 3, 4, 5] in (1, 2, 3, np.inf, 4, -np.inf, 5):
        assert bits(step, plain) == bits(captured, plain) == bits(step, checked)
    assert captured.stats()["replays"] >= 4

import gc
import weakref

import pytest

import blobflow as bf
from blobflow import ops


def define(forward, backward):
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Mine", (ops.Function,), members).apply


class Several(ops.Function):
    @staticmethod
    def forward(ctx, x, y, factor):
        ctx.save_for_backward(x, y)
        ctx.factor = factor
        return x * y, "label", x * factor, x.argmax()

    @staticmethod
    def backward(ctx, of_product, of_label, of_scaled, of_index):
        x, y = ctx.saved_tensors
        of_y = of_product * x if ctx.needs_input_grad[1] else None
        return of_product * y + of_scaled * ctx.factor, of_y, None


@pytest.fixture
def x(dev):
    return bf.tensor([1.0, 2.0], dev, requires_grad=True)


def test_several_results_of_which_some_are_unused(x):
    y = bf.tensor(5.0, x.device, requires_grad=True)
    product, label, scaled, index = Several.apply(x, y, 3)
    assert label == "label" and not index.requires_grad
    scaled.sum().backward(retain_graph=True)
    assert (x.grad.tolist(), y.grad.item()) == ([3, 3], 0)
    (product + scaled).sum().backward()
    assert (x.grad.tolist(), y.grad.item()) == ([11, 11], 3)
    with pytest.raises(bf.UsageError, match="already been through Several"):
        product.sum().backward()


def test_a_saved_tensor_must_not_change(x):
    y = bf.ones(2, device=x.device)
    product = Several.apply(x, y, 1)[0]
    y += 1
    with pytest.raises(bf.UsageError, match="changed in place after Several"):
        product.sum().backward()


def test_a_gradient_that_the_user_holds_never_becomes_grad(x):
    held, seen = bf.ones(2, device=x.device), []
    bias = bf.zeros(2, device=x.device, requires_grad=True)
    op = define(lambda ctx, x: x * 1, lambda ctx, grad: seen.append(grad.zero_()) or held)
    for _ in range(2):
        ((op(x) + bias) * 3).sum().backward()
    assert (held.tolist(), x.grad.tolist(), bias.grad.tolist()) == ([1, 1], [2, 2], [6, 6])
    assert seen[0].tolist() == [0, 0]


def test_returning_the_argument_leaves_it_a_leaf(x):
    result = define(lambda ctx, x: x, lambda ctx, grad: -grad)(x)
    result *= 2
    result.sum().backward()
    assert (x.is_leaf, x.tolist(), x.grad.tolist()) == (True, [1, 2], [-2, -2])


def test_a_saved_result_makes_no_reference_cycle(x):
    def forward(ctx, x):
        ctx.save_for_backward(result := x.exp())
        return result

    op = define(forward, lambda ctx, grad: grad * ctx.saved_tensors[0])
    gc.disable()
    try:
        reference = weakref.ref(op(x))
        assert reference() is None
    finally:
        gc.enable()


def test_forward_must_not_change_an_argument_that_needs_a_gradient(x):
    with pytest.raises(bf.UsageError, match="in place"):
        define(lambda ctx, x: x.mul_(2), lambda ctx, grad: grad)(x * 1)


@pytest.mark.parametrize(
    ("backward", "error", "text"),
    [
        (lambda ctx, grad: (grad, grad), ValueError, "2 gradients for 1"),
        (lambda ctx, grad: grad[:1], ValueError, r"shape \(1,\)"),
        (lambda ctx, grad: 1.0, TypeError, "returned float"),
    ],
)
def test_wrong_gradients_are_refused(backward, error, text, x):
    with pytest.raises(error, match=text):
        define(lambda ctx, x: x * 1, backward)(x).sum().backward()

"""A result that is put off must be the one that running it at once would have given."""

import weakref

import pytest

import blobflow as bf
from blobflow import layers, ops


@pytest.fixture
def operands(dev):
    return bf.tensor([[1.0, 2.0]], dev), bf.tensor([[1.0, 1.0], [-1.0, -1.0]], dev)


def tasks_of(dev, work):
    before = dev.stats()["submitted"]
    result = work()
    dev.sync()
    return result, dev.stats()["submitted"] - before


def test_a_product_and_its_relu_are_one_task_which_sync_submits(dev, operands):
    result, tasks = tasks_of(dev, lambda: ops.relu(ops.linear(*operands)))
    assert (result.tolist(), tasks) == ([[3, 0]], 1)


def test_a_product_that_is_still_in_use_is_computed_once(dev, operands):
    product = ops.linear(*operands)
    activated, tasks = tasks_of(dev, lambda: ops.relu(product))
    assert (product.tolist(), activated.tolist(), tasks) == ([[3, -3]], [[3, 0]], 2)


def test_a_later_write_to_an_input_changes_nothing(dev, operands):
    x, weight = operands
    first, second = ops.linear(x, weight), ops.relu(ops.linear(x, weight))
    dev.exec(lambda ctx: ctx.write(x.blob).fill(100), writes=[x.blob])
    assert (first.tolist(), second.tolist()) == ([[3, -3]], [[3, 0]])


def test_changing_the_product_does_not_change_its_earlier_relu(dev, operands):
    product = ops.linear(*operands)
    activated = ops.relu(product)
    product *= -1
    assert (product.tolist(), activated.tolist()) == ([[-3, 3]], [[3, 0]])


def test_tracking_and_precision_are_those_of_the_call(dev, operands):
    operands[1].requires_grad_()
    tracked = ops.linear(*operands)
    with bf.no_grad(), bf.precision("bfloat16"):
        untracked, activated = ops.linear(*operands), ops.relu(tracked)
        assert tracked.requires_grad and tracked.numpy().dtype.name == "float32"
    assert not untracked.requires_grad and not activated.requires_grad
    assert untracked.numpy().dtype.name == "bfloat16"


@pytest.mark.parametrize("make", [lambda: layers.Linear(2, 2), lambda: layers.BatchNorm1d(2)])
def test_a_layer_that_was_frozen_in_the_forward_pass_gets_no_gradient(dev, make):
    layer, x = make().to(dev).requires_grad_(False), bf.randn(4, 2, device=dev).requires_grad_()
    y = layer(x)
    layer.requires_grad_(True)
    y.square().sum().backward()
    assert x.grad is not None
    assert [weight.grad for weight in layer.parameters()] == [None, None]


def test_results_that_are_only_collected_do_not_keep_all_their_inputs(dev):
    weight, inputs, results = bf.ones(1, 8, device=dev), [], []
    for _ in range(50):
        x = bf.ones(2, 8, device=dev)
        inputs.append(weakref.ref(x))
        results.append(ops.linear(x, weight))
    assert not any(reference() for reference in inputs[:30])
    assert bf.cat(results).sum().item() == 800

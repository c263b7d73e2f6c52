import gc
import weakref

import numpy as np
import pytest

import blobflow as bf
from blobflow import ops


def leaf(values, dev):
    return bf.tensor(values, dev, requires_grad=True)


def test_gradients_accumulate_and_never_share_memory(dev):
    a, b = leaf([1.0, 2.0], dev), leaf([3.0, 4.0], dev)
    seed = bf.tensor([1.0, 10.0], dev)
    (a + b).backward(seed)
    (a * 3).backward(seed)
    assert (a.grad.tolist(), b.grad.tolist(), seed.tolist()) == ([4, 40], [1, 10], [1, 10])


def test_a_retained_graph_gives_the_same_gradient_again(dev):
    logits = leaf([[0.0, 0.0]], dev)
    loss = ops.cross_entropy(logits, bf.tensor([0], dev))
    for _ in range(2):
        loss.backward(retain_graph=True)
    loss.backward()
    assert logits.grad.tolist() == [[-1.5, 1.5]]
    with pytest.raises(bf.UsageError, match="retain_graph"):
        loss.backward()


@pytest.mark.parametrize("through_a_task", [False, True])
def test_changing_a_saved_tensor_raises_at_backward_and_submits_nothing(dev, through_a_task):
    weight, x = leaf([1.0, 2.0], dev), bf.tensor([3.0, 4.0], dev)
    loss = (weight * x).sum()
    if through_a_task:
        dev.exec(lambda ctx: ctx.write(x).fill(0), writes=[x])
    else:
        x[0] = 5
    submitted = dev.stats()["submitted"]
    with pytest.raises(bf.UsageError, match=r"changed in place after mul .*test_autograd\.py"):
        loss.backward()
    assert weight.grad is None and dev.stats()["submitted"] == submitted


def test_a_leaf_changes_in_place_only_without_tracking(dev):
    weight = leaf([1.0, 2.0], dev)
    for target in (weight, weight[:1]):
        with pytest.raises(bf.UsageError, match="no_grad"):
            target += 1
    with bf.no_grad():
        weight -= 1
        assert not (weight * 2).requires_grad
    assert weight.requires_grad and weight.tolist() == [0, 1]


def test_a_view_follows_its_base_into_the_graph(dev):
    base, value = bf.zeros(3, device=dev), leaf(2.0, dev)
    view = base[1:]
    base[2] = value * value
    view.sum().backward()
    assert value.grad.item() == 4


def test_gradients_cross_devices(dev, make_device):
    x = leaf([1.0, 2.0], dev)
    moved = x.to(make_device("cpu"), "float64")
    (moved * moved).sum().backward()
    assert (x.grad.device, x.grad.dtype, x.grad.tolist()) == (dev, np.float32, [2, 4])


def test_a_long_chain_needs_no_recursion():
    x = y = bf.ones(1, requires_grad=True)
    for _ in range(5000):
        y = y + 1
    y.backward()
    assert x.grad.item() == 1


def test_activations_are_freed_by_backward_without_a_collection(dev):
    gc.disable()
    try:
        hidden = ops.relu(leaf([1.0, -1.0], dev) * 2)
        blob, loss = weakref.ref(hidden.blob), hidden.sum()
        del hidden
        loss.backward()
        dev.sync()
        assert blob() is None
    finally:
        gc.enable()


def test_backward_names_what_is_missing(dev):
    with pytest.raises(bf.UsageError, match="requires_grad"):
        bf.ones(1, device=dev).backward()
    with pytest.raises(ValueError, match=r"\(2,\)"):
        leaf([1.0, 2.0], dev).backward()

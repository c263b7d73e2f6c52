"""Each way to change a parameter group reaches the next step, plain or replayed."""

import operator

import pytest

import blobflow as bf
from blobflow import train

plain_and_captured = pytest.mark.parametrize(
    "wrap", [lambda step: step, bf.capture], ids=["plain", "captured"]
)


def with_gradient(dev):
    parameter = bf.zeros(1, device=dev, requires_grad=True)
    parameter.grad = bf.ones(1, device=dev)
    return parameter


def after_three_steps(parameter, wrap):
    optimizer = train.SGD([parameter], lr=1)
    step = wrap(optimizer.step)
    for _ in range(3):
        step()
    return optimizer.param_groups[0], step


@plain_and_captured
@pytest.mark.parametrize(
    "change",
    [
        lambda group: operator.setitem(group, "lr", 10),
        lambda group: group.update(lr=10),
        lambda group: operator.ior(group, {"lr": 10}),
    ],
    ids=["assignment", "update", "|="],
)
def test_a_changed_rate_is_used(dev, wrap, change):
    parameter = with_gradient(dev)
    group, step = after_three_steps(parameter, wrap)
    change(group)
    step()
    assert parameter.item() == -13


@plain_and_captured
@pytest.mark.parametrize(
    ("change", "old_value"),
    [
        (lambda group, new: group["params"].append(new), -4),
        (lambda group, new: group.update(params=[*group["params"], new]), -4),
        (lambda group, new: operator.setitem(group["params"], 0, new), -3),
    ],
    ids=["appended", "a new list", "exchanged"],
)
def test_changed_parameters_are_the_ones_updated(dev, wrap, change, old_value):
    old, new = with_gradient(dev), with_gradient(dev)
    group, step = after_three_steps(old, wrap)
    change(group, new)
    step()
    assert (old.item(), new.item()) == (old_value, -1)

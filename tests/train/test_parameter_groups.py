"""Each way to change a parameter group reaches the next step, plain or replayed."""

import copy
import operator

import pytest

import blobflow as bf
from blobflow import layers, train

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


def with_rates(*rates, dev="cpu"):
    model = layers.ModuleList(layers.Linear(1, 1, bias=False) for _ in rates).to(dev)
    groups = [{"params": m.parameters(), "lr": lr} for m, lr in zip(model, rates, strict=True)]
    return train.SGD(groups), model


def rates_of(optimizer):
    return [group["lr"] for group in optimizer.param_groups]


@pytest.mark.parametrize(
    ("start", "changes", "expected"),
    [
        ((4, 1), [2], [2, 0.5]),
        ((4, 1), [0, 0, 8], [8, 2]),
        ((4, 1), [2, (1, 4), 0, 1], [1, 2]),
        ((4, 1), [(1, 0), 0, 2], [2, 0]),
        ((4, 1), [0, (1, 2), 8], [8, 4]),
        ((4, 1), [(0, 0), (1, 0), 8], [8, 2]),
        ((0, 0), [3], [3, 3]),
        ((0, 4, 1), [0, 2], [0, 2, 0.5]),
    ],
)
def test_setting_lr_keeps_the_ratios(start, changes, expected):
    optimizer, _ = with_rates(*start)
    for change in changes:
        if isinstance(change, tuple):
            optimizer.param_groups[change[0]]["lr"] = change[1]
        else:
            optimizer.lr = change
            assert optimizer.lr == change
    assert rates_of(optimizer) == expected


@pytest.mark.parametrize("bad", [-1, float("nan"), None, "0.1"])
def test_a_bad_lr_changes_no_group(bad):
    optimizer, _ = with_rates(4, 1)
    with pytest.raises((TypeError, ValueError), match="lr must be"):
        optimizer.lr = bad
    assert rates_of(optimizer) == [4, 1]


def test_the_ratios_are_saved_while_the_rate_is_0(tmp_path):
    optimizer, model = with_rates(4, 1)
    optimizer.lr = 0
    train.save(tmp_path / "run.safetensors", model, optimizer)
    (from_dict, _), (from_file, other) = with_rates(1, 1), with_rates(1, 1)
    from_dict.load_state_dict(optimizer.state_dict())
    train.load(tmp_path / "run.safetensors", other, from_file)
    for each in (from_dict, from_file, copy.deepcopy(optimizer)):
        each.lr = 8
        assert rates_of(each) == [8, 2]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_captured_step_that_sets_lr_follows_the_ratios(dev):
    def run(wrap):
        bf.manual_seed(0)
        optimizer, model = with_rates(4, 1, dev=dev)

        @wrap
        def step(lr):
            optimizer.lr = lr
            optimizer.zero_grad()
            sum(p.sum() for p in model.parameters()).backward()
            optimizer.step()

        seen = []
        for index, lr in enumerate([0] * 4 + [2] * 9 + [0] * 4 + [2] * 2):
            if index in (9, 15):
                optimizer.param_groups[1]["lr"] = index
            step(lr)
            seen += rates_of(optimizer), [p.item() for p in model.parameters()]
        return seen, step

    seen, step = run(bf.capture)
    assert seen == run(lambda fn: fn)[0] and step.stats()["replays"] >= 4

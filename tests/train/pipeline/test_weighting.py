"""Whatever a loss counts, a step gives the whole batch's loss and gradients, or refuses."""

import copy
from functools import partial

import numpy as np
import pytest
from support import split_losses
from support.pipelines import Apply, assert_matches, every_schedule, gradients
from support.split_losses import MIXING, NONLINEAR, SPLITTABLE, WAITING, ce, network, padded_batch

import blobflow as bf
from blobflow import layers, ops
from blobflow.train import Pipeline

RIGHT = SPLITTABLE | WAITING


def whole(model, loss_fn, x, y):
    model = copy.deepcopy(model).to("cpu")
    model.zero_grad()
    loss = loss_fn(model(bf.tensor(x)), bf.tensor(y), model[-1].weight)
    loss.backward()
    return loss.item(), gradients(model)


def stepper(model, devices, loss_fn, parts, *settings, **options):
    pipeline = Pipeline([model[:2], model[2:]], devices, parts, *settings, **options)

    def step(x, y, **reduction):
        pipeline.zero_grad()
        return pipeline.step(x, y, lambda out, y: loss_fn(out, y, model[-1].weight), **reduction)

    return step


def check(loss_fn, samples, parts, devices=("cpu", "cpu"), *settings, **options):
    model, (x, y) = network(), padded_batch(samples)
    expected = whole(model, loss_fn, x, y)
    step = stepper(model, devices, loss_fn, parts, *settings, **options)
    assert_matches(step(bf.tensor(x), bf.tensor(y)), model, expected)


@pytest.mark.parametrize("name", RIGHT)
@pytest.mark.parametrize(("samples", "parts"), [(12, 3), (5, 3), (3, 3)])
def test_any_sum_of_sums_and_means(name, samples, parts):
    check(RIGHT[name], samples, parts)


@pytest.mark.parametrize(
    "name", ["ignored", "class weights", "in place", "sum by len", "mask of the output"]
)
def test_replays_follow_counts_that_change(dev, name):
    model = network()
    step = bf.capture(stepper(model, [dev, dev], SPLITTABLE[name], 3))
    for seed in range(4):
        x, y = padded_batch(8, seed)
        loss = step(bf.tensor(x, dev), bf.tensor(y, dev))
    assert_matches(loss, model, whole(model, SPLITTABLE[name], x, y))
    assert (step.stats()["replays"], step.stats()["live_tasks"]) == (2, 0)


@every_schedule
@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("name", ["in place", "normalised weights", "mask of the output"])
def test_on_every_schedule(make_device, name, schedule, recompute):
    devices = [make_device(kind, 2) for kind in ("cpu", "sim")]
    check(RIGHT[name], 10, 4, devices, schedule, recompute=recompute)


@pytest.mark.parametrize("name", RIGHT | NONLINEAR)
def test_a_step_without_gradients(name):
    model, loss_fn, (x, y) = network(), (RIGHT | NONLINEAR)[name], padded_batch(10)
    with bf.no_grad():
        loss = stepper(model, ["cpu"] * 2, loss_fn, 4)(bf.tensor(x), bf.tensor(y))
    assert loss.item() == pytest.approx(whole(model, loss_fn, x, y)[0], rel=1e-5)


@pytest.mark.parametrize("name", NONLINEAR | MIXING)
def test_a_loss_that_cannot_be_split_is_refused_unless_told_how(name):
    model, loss_fn, (x, y) = network(), (NONLINEAR | MIXING)[name], padded_batch(8)
    step = stepper(model, ["cpu"] * 2, loss_fn, 2)
    with pytest.raises(bf.UsageError, match=r'cannot be split.*reduction="mean"'):
        step(bf.tensor(x), bf.tensor(y))
    assert gradients(model) == [None] * 4
    halves = [whole(model, loss_fn, x[rows], y[rows]) for rows in (slice(4), slice(4, 8))]
    for reduction, weight in ("mean", 0.5), ("sum", 1):
        (first, firsts), (second, seconds) = halves
        summed = [weight * (a + b) for a, b in zip(firsts, seconds, strict=True)]
        loss = step(bf.tensor(x), bf.tensor(y), reduction=reduction)
        assert_matches(loss, model, (weight * (first + second), summed))
    check(loss_fn, 8, 1)


@pytest.mark.parametrize("name", ["root", "dice", "max", "contrastive", "first sample"])
def test_microbatches_of_one_sample_are_refused_too(name):
    with pytest.raises(bf.UsageError, match="cannot be split"):
        check((NONLINEAR | MIXING)[name], 3, 3)


def test_the_refusal_names_the_line_and_the_op():
    line = NONLINEAR["root"].__code__.co_firstlineno
    with pytest.raises(
        bf.UsageError, match=f"split_losses.py:{line}, which then goes through sqrt"
    ):
        check(NONLINEAR["root"], 8, 2)


def test_a_loop_over_the_samples():
    def loss_fn(out, y, w):
        return sum(ops.cross_entropy(out[at], y[at]) for at in range(len(y))) / len(y)

    check(loss_fn, 7, 3)


def test_a_number_from_outside_is_a_constant():
    x, _ = padded_batch(8)
    check(lambda out, y, w: out[:, 0, :2].square().sum() / len(x), 8, 2)
    check(lambda out, y, w: out.square().sum() / split_losses.SCALE, 8, 2)


def test_a_count_that_was_not_seen_made_is_refused_once_it_varies():
    def loss_fn(out, y, w):
        return ce(out, y, reduction="sum") / (np.count_nonzero(y.numpy()) + 1)

    with pytest.raises(bf.UsageError, match="Keep the count in a Tensor"):
        check(loss_fn, 9, 3)


def test_a_batch_in_which_nothing_counts_is_as_it_is_unsplit():
    model, (x, y) = network(), padded_batch(6)
    loss = stepper(model, ["cpu"] * 2, RIGHT["ignored"], 3)(bf.tensor(x), bf.tensor(0 * y))
    assert np.isnan(loss.item())
    assert not any(grad.any() for grad in gradients(model))


@pytest.mark.parametrize("name", ["ignored", "masked", "sum by len"])
def test_counts_beyond_16_bits(dev, name):
    model, (x, y) = network(), padded_batch(1203)
    expected = whole(model, RIGHT[name], x, y)[0]
    step = stepper(model.to("bfloat16"), [dev, dev], RIGHT[name], 4)
    loss = step(bf.tensor(x, dev, "bfloat16"), bf.tensor(y, dev))
    assert loss.item() == pytest.approx(expected, rel=0.02)


@every_schedule
def test_a_term_and_a_mask_that_come_from_an_earlier_stage(dev, schedule):
    def first(self, x):
        hidden = self.linear(x)
        return hidden, x[..., 0] > 0, hidden.square().mean(), hidden.abs().sum()

    def loss_fn(outputs, y):
        out, mask, mean, total = outputs
        return (split_losses.each(out, y) * mask).sum() / mask.sum() + mean + 0.1 * total

    stages = [
        Apply(first, linear=layers.Linear(5, 6)),
        Apply(lambda self, given: (self.linear(given[0]), *given[1:]), linear=layers.Linear(6, 4)),
    ]
    x, y = map(bf.tensor, padded_batch(10))
    model = copy.deepcopy(layers.Sequential(*stages))
    (loss := loss_fn(model(x), y)).backward()
    pipeline = Pipeline(stages, ["cpu", dev], 4, schedule)
    assert_matches(pipeline.step(x, y, loss_fn), pipeline, (loss.item(), gradients(model)))
    step = partial(pipeline.step, loss_fn=loss_fn)
    assert starts_backward_early(step, x, y) == (schedule != "gpipe")


def starts_backward_early(step, *data):
    with bf.trace() as trace:
        step(*map(bf.tensor, data))
    passes = [(task.microbatch, task.phase) for task in trace.tasks if task.stage == 1]
    return passes.index((0, "backward")) < passes.index((1, "forward"))


@pytest.mark.parametrize("name", SPLITTABLE)
def test_counts_that_follow_from_the_target_keep_the_schedule(name):
    step = stepper(network(), ["cpu"] * 2, SPLITTABLE[name], 4)
    assert starts_backward_early(step, *padded_batch(10)) != name.startswith("mask of")

"""Every schedule gives the loss and the gradients of the unsplit model."""

from functools import partial

import numpy as np
import pytest
from support.pipelines import (
    SCHEDULES,
    Apply,
    assert_matches,
    assert_same_bits,
    batch,
    every_schedule,
    gradients,
    mlp_stages,
    unsplit,
)

import blobflow as bf
from blobflow import layers, ops
from blobflow.train import Pipeline

both_ways = pytest.mark.parametrize("recompute", [False, True])


@pytest.fixture
def cpus(make_device):
    return [make_device("cpu", 2, seed=seed) for seed in range(3)]


@every_schedule
@both_ways
def test_ten_samples_in_four_microbatches(kind, make_device, schedule, recompute):
    stages, (x, y) = mlp_stages(), batch(10)
    expected = unsplit(stages, x, y)
    devices = [make_device(kind, 2) for _ in stages]
    pipeline = Pipeline(stages, devices, 4, schedule, recompute=recompute)
    loss = pipeline.step(x, y, ops.cross_entropy)
    assert_matches(loss, pipeline, expected)
    assert (loss.device, loss.requires_grad) == (devices[-1], False)


@every_schedule
def test_convolutions_on_a_mix_of_devices(kind, make_device, schedule):
    bf.manual_seed(0)
    stages = [
        layers.Conv2d(2, 4, 3, padding=1),
        layers.Sequential(layers.ReLU(inplace=True), layers.Conv2d(4, 4, 3), layers.MaxPool2d(2)),
        layers.Flatten(),
        layers.Linear(16, 8),
    ]
    x, y = batch(7, 72)[0].reshape(7, 2, 6, 6), batch(7)[1]
    expected = unsplit(stages, x, y)
    devices = [make_device(each, 2) for each in (kind, "cpu", "sim", kind)]
    pipeline = Pipeline(stages, devices, 3, schedule, recompute=True)
    assert_matches(pipeline.step(x, y, ops.cross_entropy), pipeline, expected)


@every_schedule
@pytest.mark.parametrize(
    ("count", "samples", "parts"), [(1, 5, 2), (3, 2, 8), (3, 1, 4), (2, 6, 1)]
)
def test_few_stages_samples_or_microbatches(cpus, schedule, count, samples, parts):
    stages, (x, y) = mlp_stages(count), batch(samples)
    expected = unsplit(stages, x, y)
    pipeline = Pipeline(stages, cpus[:count], parts, schedule, recompute=True)
    assert_matches(pipeline.step(x, y, ops.cross_entropy), pipeline, expected)


def test_neither_schedule_nor_lanes_change_a_bit(kind, make_device):
    results = []
    for lanes, schedule in enumerate(SCHEDULES, 1):
        options = {"deterministic": True} if kind == "cuda" else {}
        devices = [make_device(kind, lanes, seed=seed, **options) for seed in range(3)]
        stages = mlp_stages(extra=lambda: [layers.Dropout(0.3)])
        pipeline = Pipeline(stages, devices, 5, schedule)
        results.append([pipeline.step(*batch(), ops.cross_entropy).numpy(), *gradients(pipeline)])
    assert_same_bits(results[1], results[0])
    assert_same_bits(results[2], results[0])


def class_weights(device):
    return bf.tensor(np.linspace(0.1, 3, 8, dtype=np.float32), device)


LOSSES = {
    "ignored labels": lambda device: ops.cross_entropy,
    "class weights": lambda device: partial(ops.nll_loss, weight=class_weights(device)),
    "layer": lambda device: layers.CrossEntropyLoss(class_weights(device), label_smoothing=0.1),
    "summing layer": lambda device: layers.NLLLoss(reduction="sum"),
    "summing partial": lambda device: partial(ops.cross_entropy, reduction="sum"),
}


@pytest.mark.parametrize("name", LOSSES)
def test_losses_over_labels_with_a_microbatch_of_ignored_ones(dev, name):
    stages, x = mlp_stages(2), batch()[0]
    y = bf.tensor([1, -100, 7, -100, -100, -100, 0, 7, 3, -100])
    expected = unsplit(stages, x, y, LOSSES[name]("cpu"))
    pipeline = Pipeline(stages, [dev, dev], 4)
    assert_matches(pipeline.step(x, y, LOSSES[name](dev)), pipeline, expected)


@pytest.mark.parametrize(
    ("loss_fn", "reduction"),
    [
        (ops.mse_loss, None),
        (ops.cross_entropy, None),  # against probabilities
        (layers.L1Loss(reduction="sum"), None),
        (lambda out, y: (out * y).mean(), None),
        (lambda out, y: (out * y).sum() * 0.5, "sum"),
    ],
)
def test_losses_over_samples(cpus, loss_fn, reduction):
    stages, x, y = mlp_stages(), batch()[0], ops.softmax(batch(seed=1)[0], 1)
    expected = unsplit(stages, x, y, loss_fn)
    pipeline = Pipeline(stages, cpus, 4)
    assert_matches(pipeline.step(x, y, loss_fn, reduction=reduction), pipeline, expected)


def _embed(self, inputs):
    x, tokens = inputs
    hidden = self.linear(x)
    return hidden, hidden, tokens, (x > 0).to("float32"), {"spare": hidden * 2, "scale": 0.5}


def _mix(self, inputs):
    hidden, skip, tokens, mask, more = inputs
    return self.linear(hidden * mask * more["scale"]) + self.table(tokens), skip


def _join(self, inputs):
    return self.linear(inputs[0] + inputs[1])


@every_schedule
@both_ways
def test_tuples_with_integers_constants_and_unused_results(kind, make_device, schedule, recompute):
    stages = [
        Apply(_embed, linear=layers.Linear(8, 8)),
        Apply(_mix, linear=layers.Linear(8, 8), table=layers.Embedding(8, 8)),
        Apply(_join, linear=layers.Linear(8, 8), unused=layers.Linear(2, 2)),
    ]
    x, y = (batch()[0], batch(seed=1)[1]), batch()[1]
    expected = unsplit(stages, x, y)
    devices = [make_device(kind, 2) for _ in stages]
    pipeline = Pipeline(stages, devices, 4, schedule, recompute=recompute)
    assert_matches(pipeline.step(x, y, ops.cross_entropy), pipeline, expected)


@every_schedule
@both_ways
def test_a_weight_shared_by_two_stages_on_one_device(fresh, cpus, schedule, recompute):
    stages, (x, y) = mlp_stages(4), batch(12)
    stages[3][0].weight = stages[1][0].weight = stages[0][2].weight
    expected = unsplit(stages, x, y)
    pipeline = Pipeline(stages, [fresh, fresh, cpus[0], fresh], 6, schedule, recompute=recompute)
    assert_matches(pipeline.step(x, y, ops.cross_entropy), pipeline, expected)


@every_schedule
def test_a_gradient_that_is_also_the_inputs(cpus, schedule):
    stages, (x, y) = mlp_stages(), batch(6)
    offset = layers.Parameter(np.ones((1, 8), np.float32))
    stages[1] = Apply(lambda self, x: x + self.offset, offset=offset)
    expected = unsplit(stages, x, y)
    pipeline = Pipeline(stages, [cpus[0]] * 3, 6, schedule)
    assert_matches(pipeline.step(x, y, ops.cross_entropy), pipeline, expected)


@every_schedule
@both_ways
@pytest.mark.parametrize("frozen", [[0], [1], [2], [0, 1]])
def test_frozen_stages(cpus, schedule, recompute, frozen):
    stages, (x, y) = mlp_stages(), batch()
    for index in frozen:
        stages[index].requires_grad_(False)
    expected = unsplit(stages, x, y)
    pipeline = Pipeline(stages, cpus, 4, schedule, recompute=recompute)
    assert_matches(pipeline.step(x, y, ops.cross_entropy), pipeline, expected)


@every_schedule
def test_gradients_accumulate(cpus, schedule):
    stages, (x, y) = mlp_stages(), batch()
    loss, grads = unsplit(stages, x, y)
    pipeline = Pipeline(stages, cpus, 4, schedule)
    pipeline.step(x, y, ops.cross_entropy)
    again = pipeline.step(x, y, ops.cross_entropy)
    assert_matches(again, pipeline, (loss, [2 * grad for grad in grads]))


@every_schedule
def test_gradients_go_on_into_the_input_and_the_target(cpus, schedule):
    stages, source = mlp_stages(), batch()[0].requires_grad_()
    x = source * source
    unsplit(stages, x, x, ops.mse_loss)
    expected, source.grad = source.grad.numpy(), None
    x = source * source
    Pipeline(stages, cpus, 4, schedule, recompute=True).step(x, x, ops.mse_loss)
    np.testing.assert_allclose(source.grad.numpy(), expected, atol=1e-5)


def test_a_loss_without_a_target(cpus):
    stages, x, loss_fn = mlp_stages(), batch()[0], lambda out, y: (out * out).mean()
    expected = unsplit(stages, x, None, loss_fn)
    pipeline = Pipeline(stages, cpus, 4)
    assert_matches(pipeline.step(x, None, loss_fn), pipeline, expected)


def test_a_step_without_tracking_gives_the_loss_alone(cpus):
    stages, (x, y) = mlp_stages(), batch()
    loss, grads = unsplit(stages, x, y)
    pipeline = Pipeline(stages, cpus, 4, "zero-bubble", recompute=True)
    with bf.no_grad():
        found = pipeline.step(x, y, ops.cross_entropy)
    assert_matches(found, pipeline, (loss, [None] * len(grads)))


def test_a_forward_call_is_differentiable(kind, make_device):
    stages, (x, y) = mlp_stages(), batch()
    expected = unsplit(stages, x, y)
    pipeline = Pipeline(stages, [make_device(kind, 2) for _ in stages], 4)
    loss = ops.cross_entropy(pipeline(x), y.to(pipeline.devices[-1]))
    loss.backward()
    assert_matches(loss, pipeline, expected)


def test_a_forward_call_joins_tuples(cpus):
    stages = [layers.ReLU(inplace=True), Apply(lambda self, x: (x, {"best": x.argmax(1)}))]
    x = batch()[0]
    with bf.no_grad():
        values, more = Pipeline(stages, cpus[:2], 4)(x)
    assert_same_bits([values.numpy()], [np.maximum(x.numpy(), 0)])
    assert more["best"].tolist() == values.numpy().argmax(1).tolist()
    assert x.numpy().min() < 0


def test_a_backward_that_reads_a_value_sees_it_though_its_tasks_were_held(cpus):
    class OnHost(ops.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 3

        @staticmethod
        def backward(ctx, grad):
            return bf.tensor(grad.numpy() * 3, grad.device)

    stages, (x, y) = mlp_stages(extra=lambda: [Apply(lambda _, x: OnHost.apply(x))]), batch()
    expected = unsplit(stages, x, y)
    pipeline = Pipeline(stages, cpus, 4, "zero-bubble")
    assert_matches(pipeline.step(x, y, ops.cross_entropy), pipeline, expected)

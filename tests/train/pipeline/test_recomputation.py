import copy
import random

import numpy as np
import pytest
from support.pipelines import Apply, assert_same_bits, batch, every_schedule, gradients, mlp_stages

import blobflow as bf
from blobflow import layers, ops
from blobflow.train import Pipeline


@every_schedule
@pytest.mark.parametrize("momentum", [0.1, None])
def test_running_statistics_are_those_of_a_serial_run(dev, schedule, momentum):
    stages = mlp_stages(extra=lambda: [layers.BatchNorm1d(8, momentum=momentum)])
    x, y = batch(16, device=dev)
    serial = copy.deepcopy(layers.Sequential(*stages)).to(dev)
    for start in range(0, 16, 4):
        serial(x[start : start + 4].clone())
    for recompute in (False, True):
        pipeline = Pipeline(copy.deepcopy(stages), [dev] * 3, 4, schedule, recompute=recompute)
        pipeline.step(x, y, ops.cross_entropy)
        assert_same_bits(*([b.numpy() for b in model.buffers()] for model in (pipeline, serial)))
        assert pipeline.state_dict()["0.1.num_batches_tracked"].item() == 4


class Drifting(layers.Module):
    """Its result depends on buffers that each call changes, in place or by replacing them."""

    def __init__(self):
        self.register_buffer("level", bf.ones(8))
        self.register_buffer("calls", bf.ones(()))

    def forward(self, x):
        self.level += x.detach().mean(0)
        self.calls = self.calls + 1
        return x * (self.level / self.calls)


def _noisy(self, x):
    noise = ops.randn_like(x)
    noise *= 0.1
    return x * (1 + noise)


EXTRAS = {
    "dropout": lambda: [layers.Dropout(0.4), layers.Dropout(0.1, inplace=True)],
    "cudnn dropout": lambda: [layers.Dropout(0.4, engine="cudnn")],
    "noise": lambda: [layers.Dropout(0.2), Apply(_noisy), layers.Dropout(0.2)],
    "buffers": lambda: [Drifting()],
}


@every_schedule
@pytest.mark.parametrize("extra", EXTRAS)
def test_recomputing_changes_no_bit(dev, schedule, extra):
    results = []
    for recompute in (False, True):
        dev.seed(5)
        stages = mlp_stages(extra=EXTRAS[extra])
        stages.insert(1, layers.Sequential(Apply(lambda _, x: x.mul_(2)), layers.Linear(8, 8)))
        pipeline = Pipeline(stages, [dev] * 4, 4, schedule, recompute=recompute)
        losses = [pipeline.step(*batch(), ops.cross_entropy).numpy() for _ in range(2)]
        results.append([*losses, *gradients(pipeline), *(b.numpy() for b in pipeline.buffers())])
    assert_same_bits(*results)
    assert not np.array_equal(*losses)


def test_a_stage_that_draws_otherwise_the_second_time_is_refused(make_device):
    calls = []

    def fickle(self, x):
        calls.append(x.shape)
        return ops.dropout(x) if len(calls) <= 2 else x

    stages = mlp_stages(1, extra=lambda: [Apply(fickle)])
    pipeline = Pipeline(stages, [make_device("cpu")], 2, "gpipe", recompute=True)
    with pytest.raises(bf.UsageError, match="when it was recomputed than the first time"):
        pipeline.step(*batch(), ops.cross_entropy)


def _noise(self, x):
    return x * bf.tensor(self.rng.random(x.shape).astype("float32"), x.device)


HOST_NOISE = {
    "random": lambda: Apply(lambda _, x: x * random.random()),
    "skipped": lambda: Apply(lambda _, x: x.tanh() if random.random() < 0.5 else x),
    "np.random": lambda: Apply(lambda _, x: x + np.random.rand(8).astype("float32")),  # noqa: NPY002
    "Generator": lambda: Apply(_noise, rng=np.random.default_rng(1)),
    "RandomState": lambda: Apply(_noise, rng=np.random.RandomState(1)),
    "method": lambda: Apply(lambda self, x: x * self.draw(), draw=random.Random(1).random),
}


@pytest.mark.parametrize("schedule", ["gpipe", "1f1b"])
@pytest.mark.parametrize("name", HOST_NOISE)
def test_random_numbers_of_the_host_are_repeated(name, schedule):
    results = []
    for recompute in (False, True):
        random.seed(3)
        np.random.seed(3)  # noqa: NPY002
        stages = mlp_stages(extra=lambda: [HOST_NOISE[name]()])
        pipeline = Pipeline(stages, ["cpu"] * 3, 4, schedule, recompute=recompute)
        losses = [pipeline.step(*batch(), ops.cross_entropy).numpy() for _ in range(2)]
        results.append([*losses, *gradients(pipeline), random.random()])
    assert_same_bits(*results)


@pytest.mark.parametrize(
    "noise",
    [
        lambda rng, x: x * rng.random(),
        lambda rng, x: x * bf.tensor(rng.random(x.shape).astype("float32")),
        lambda rng, x: x.tanh() if rng.random() < 0.5 else x,
        lambda rng, x: x + x[:, rng.integers(8), None],
    ],
    ids=["number", "array", "branch", "index"],
)
def test_those_of_a_generator_out_of_reach_are_refused(noise):
    rng = np.random.default_rng(0)
    stages = mlp_stages(2, extra=lambda: [Apply(lambda _, x: noise(rng, x))])
    pipeline = Pipeline(stages, ["cpu"] * 2, 4, "gpipe", recompute=True)
    with pytest.raises(bf.UsageError, match="generators that are its attributes"):
        pipeline.step(*batch(), ops.cross_entropy)

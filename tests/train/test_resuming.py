"""A resumed run gives the bits of an uninterrupted one."""

import numpy as np
import pytest
from support.checkpoints import OPTIMIZERS, Run, bits

import blobflow as bf
from blobflow import layers, train


@pytest.fixture
def new_device(kind, make_device):
    return lambda: make_device(kind, **({"deterministic": True} if kind == "cuda" else {}))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def check_resumes(path, new_device, **options):
    whole = Run(new_device(), **options).advance(3)
    whole.save(path)
    expected = whole.advance(4).state()
    resumed = Run(new_device(), seed=1, **options)
    resumed.load(path)
    assert resumed.advance(4).state() == expected


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_new_run_goes_on_with_the_same_bits(path, new_device, optimizer, captured):
    check_resumes(path, new_device, optimizer=optimizer, captured=captured)


@pytest.mark.parametrize("captured", [False, True])
def test_mixed_precision_resumes(path, new_device, captured):
    with bf.precision("bfloat16"):
        check_resumes(path, new_device, captured=captured)


def test_cudnn_dropout_resumes(path, new_device):
    check_resumes(path, new_device, engine="cudnn")


def test_saving_does_not_change_the_run(path, new_device):
    expected = Run(new_device(), captured=True).advance(5).state()
    run = Run(new_device(), captured=True)
    for _ in range(5):
        written = run.advance(1).save(path, wait=False)
    written.wait()
    assert run.state() == expected


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(("optimizer", "before"), [("adamw", 4), ("adamw", 0), ("dampened", 0)])
def test_a_step_captured_earlier_replays_from_the_loaded_state(
    path, new_device, precision, optimizer, before
):
    with bf.precision(precision):
        run = Run(new_device(), optimizer, captured=True).advance(before)
        run.save(path)
        expected = run.advance(5).state()
        run.optimizer.lr = 0.5
        replays = run.advance(1).step.stats()["replays"]
        run.load(path)
        assert run.advance(5).state() == expected
        assert run.step.stats()["replays"] >= replays + 4


def test_a_model_on_several_devices_resumes(path, new_device, make_device):
    def start(seed):
        first, second = new_device(), make_device("sim", seed=seed + 10)
        first.seed(seed)
        bf.manual_seed(seed)
        stages = [layers.Sequential(layers.Linear(4, 4), layers.Dropout()) for _ in range(2)]
        model = layers.ModuleList([stages[0].to(first), stages[1].to(second)])
        optimizer = train.Adam(model.parameters())

        def advance():
            for _ in range(3):
                optimizer.zero_grad()
                model[1](model[0](bf.randn(5, 4, device=first)).to(second)).sum().backward()
                optimizer.step()
            return bits(model.state_dict())

        return model, optimizer, advance

    *whole, advance = start(0)
    advance()
    train.save(path, *whole)
    expected = advance()
    *resumed, advance = start(1)
    train.load(path, *resumed)
    assert advance() == expected


def test_a_checkpoint_moves_to_another_kind_of_device(path, dev, make_device):
    source = Run(make_device("cpu")).advance(2)
    source.save(path)
    target = Run(dev, seed=1)
    target.load(path)
    assert target.state() == source.state()
    assert all(x.device is dev for state in target.optimizer.state.values() for x in state.values())


def test_layers_made_later_start_from_the_same_weights(path):
    model = layers.Linear(2, 2)
    optimizer = train.SGD(model.parameters())
    train.save(path, model, optimizer)
    expected = layers.Linear(3, 3).weight.tolist()
    train.load(path, model, optimizer)
    assert layers.Linear(3, 3).weight.tolist() == expected


def test_loading_weights_alone_leaves_the_random_state(path, fresh):
    def seed():
        bf.manual_seed(1)
        bf.device("cpu").seed(None)
        fresh.seed(2)

    def draws():
        order = next(iter(train.Loader(np.arange(20), 20, shuffle=True)))
        made = layers.Linear(3, 3).weight, bf.rand(3), bf.rand(3, device=fresh), order
        return [tensor.tolist() for tensor in made]

    model = layers.Linear(2, 2).to(fresh)
    train.save(path, model, train.SGD(model.parameters()))
    seed()
    expected = draws()
    seed()
    train.load(path, model)
    assert draws() == expected


@pytest.mark.parametrize("made", ["before the load", "after the load", "for each epoch"])
def test_a_loader_without_a_seed_resumes_its_orders(path, made):
    def run(seed, epochs, resume=False):
        bf.manual_seed(seed)
        model, orders = layers.Linear(2, 2), []
        optimizer = train.SGD(model.parameters())
        loader = train.Loader(np.arange(20), 20, shuffle=True)
        first = train.load(path, model, optimizer)["epoch"] if resume else 0
        if made == "after the load":
            loader = train.Loader(np.arange(20), 20, shuffle=True)
        if resume and made != "for each epoch":
            loader.epoch = first
        for epoch in range(first, epochs):
            if made == "for each epoch":
                loader = train.Loader(np.arange(20), 20, shuffle=True)
            orders += [batch.tolist() for batch in loader]
            train.save(path, model, optimizer, extra={"epoch": epoch + 1})
        return orders

    whole = run(5, 6)
    assert len({*map(tuple, whole)}) == 6
    assert run(5, 2) + run(6, 4, resume=True) + run(7, 6, resume=True) == whole


@pytest.mark.parametrize("order", [1, -1])
def test_settings_that_exclude_each_other_are_replaced_together(path, order):
    saved, other = [Run(bf.device("cpu"), name) for name in ("nesterov", "dampened")[::order]]
    saved.optimizer.param_groups[0].update(lr=np.float32(0.3), name="stem")
    saved.advance(1).save(path)
    expected = saved.advance(2).state()
    other.load(path)
    assert other.advance(2).state() == expected


def test_loading_recovers_from_a_failure(path, new_device):
    run = Run(new_device(), captured=True).advance(3)
    run.save(path)
    expected = run.advance(2).state()
    run.device.exec(lambda ctx: 1 / 0, writes=[run.model[0].weight])
    with pytest.raises(bf.TaskError, match="ZeroDivisionError"):
        run.advance(1).save(path).wait()
    run.load(path)
    assert run.advance(2).state() == expected

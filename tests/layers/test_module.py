import copy
import types

import numpy as np
import pytest
from safetensors.numpy import save_file

import blobflow as bf
from blobflow import layers


class Tied(layers.Module):
    def __init__(self):
        super().__init__()
        self.body = layers.Sequential(layers.Conv2d(2, 3, (1, 2)), layers.ReLU())
        self.first, self.second = layers.Linear(2, 2), layers.Linear(2, 2, bias=False)
        self.second.weight = self.first.weight
        self.register_buffer("count", bf.tensor(3))
        self.register_buffer("mask", bf.ones(2), persistent=False)


def test_keys_and_shapes_are_those_of_pytorch():
    model = Tied()
    assert {name: tensor.shape for name, tensor in model.state_dict().items()} == {
        "count": (),
        "body.0.weight": (3, 2, 1, 2),
        "body.0.bias": (3,),
        "first.weight": (2, 2),
        "first.bias": (2,),
        "second.weight": (2, 2),
    }
    assert len(list(model.parameters())) == 4


def test_state_moves_between_devices_and_arrays(dev):
    source, target = Tied(), Tied().to(dev)
    for state in (source.state_dict(), {k: v.numpy() for k, v in Tied().state_dict().items()}):
        target.load_state_dict(state)
        for name, tensor in target.state_dict().items():
            assert tensor.device is dev
            np.testing.assert_array_equal(tensor.numpy(), np.asarray(state[name]))
    assert target.second.weight is target.first.weight and target.mask.device is dev


def test_a_state_that_does_not_fit_changes_nothing():
    layer = layers.Linear(2, 2)
    before = layer.weight.tolist()
    with pytest.raises(ValueError, match=r"unexpected_keys \['scale'\].*bias has shape \(3,\)"):
        layer.load_state_dict({"weight": np.zeros((2, 2)), "bias": np.zeros(3), "scale": 1})
    assert layer.weight.tolist() == before
    assert layer.load_state_dict({}, strict=False).missing_keys == ["weight", "bias"]


def test_modes_and_dtypes_reach_every_layer():
    model = Tied().eval().to("float64")
    assert not any(module.training for module in model.modules())
    assert {p.dtype.name for p in model.parameters()} == {"float64"}
    assert model.count.dtype == np.int64


def test_a_seed_fixes_the_initial_weights():
    def weights(seed):
        bf.manual_seed(seed)
        return layers.Linear(3, 3).weight.tolist()

    assert weights(1) == weights(1) != weights(2)


def test_buffers_are_listed_once_whether_they_are_saved_or_not():
    model = Tied()
    model.first.register_buffer("same", model.count)
    model.first.register_buffer("absent", None)
    assert [id(buffer) for buffer in model.buffers()] == [id(model.count), id(model.mask)]


def test_a_registered_parameter_is_trained_and_saved():
    model, scale = layers.Module(), layers.Parameter(bf.ones(2))
    model.register_parameter("scale", scale)
    model.register_parameter("bias", None)
    assert model.scale is scale and model.bias is None
    assert [id(parameter) for parameter in model.parameters()] == [id(scale)]
    assert list(model.state_dict()) == ["scale"]


def test_linear_takes_its_input_by_either_name(dev):
    layer, x = layers.Linear(2, 3).to(dev), bf.ones(2, device=dev)
    assert layer(input=x).tolist() == layer(x=x).tolist() == layer(x).tolist()
    for given in ({}, {"input": x, "x": x}):
        with pytest.raises(TypeError, match="takes one Tensor"):
            layer(**given)


def test_a_parameter_or_buffer_is_not_lost_without_a_word():
    model = Tied()
    with pytest.raises(TypeError, match=r"Linear\.weight is a Parameter, and a Tensor"):
        model.first.weight = model.first.weight * 2
    with pytest.raises(TypeError, match="'scale' must be a Parameter, not Tensor"):
        model.register_parameter("scale", bf.ones(2))
    with pytest.raises(TypeError, match=r"Tied\.count is a buffer"):
        model.count = 4
    with pytest.raises(TypeError, match=r"put @bf\.capture on its forward"):
        model.first = bf.capture(model.first)
    with pytest.warns(UserWarning, match="'train' hides Module.train"):
        model.add_module("train", layers.ReLU())
    del model.count
    model.count = 4
    assert "count" not in model.state_dict()


@pytest.mark.parametrize(
    "hold",
    [
        lambda layer: [None, layer],
        lambda layer: {"a": (layers.Sequential(layer),)},
        lambda layer: [layer.weight],
        lambda layer: bf.capture(layer),
        lambda layer: bf.capture(layer.forward),
    ],
)
def test_weights_that_would_not_be_found_are_refused(hold):
    model, layer = Tied(), layers.Linear(1, 1)
    model.body.extra = hold(layer)
    for use in (model.parameters, model.state_dict, model.double):
        with pytest.raises(TypeError, match=r"Sequential\.extra is a \w+ with trainable weights"):
            use()
    model.also = layer
    assert len(list(model.parameters())) == 6


def test_weights_can_be_kept_out_on_purpose():
    model = Tied()
    model.teacher = [layers.Linear(1, 1).requires_grad_(False)]
    model.other = types.SimpleNamespace(layer=layers.Linear(1, 1))
    model.first.parent, model.step = [model], bf.capture(model.zero_grad)
    assert len(list(model.parameters())) == 4 and len(list(model.first.parameters())) == 2


def test_a_weight_that_is_frozen_after_the_forward_pass_gets_no_gradient():
    layer = layers.Linear(1, 1)
    loss = layer(bf.ones(1)).sum()
    layer.weight.requires_grad_(False)
    loss.backward()
    assert layer.weight.grad is None and layer.bias.grad.item() == 1


def test_a_shared_layer_is_one_child_that_runs_and_is_saved_in_each_place():
    layer, seen = layers.Linear(1, 1, bias=False), []
    layers.init.constant_(layer.weight, 2)
    model = layers.Sequential(layer, layer).apply(seen.append)
    assert seen == [layer, model] and list(model.children()) == [layer] and len(model) == 2
    assert model(bf.ones(1)).item() == 4 and list(model.state_dict()) == ["0.weight", "1.weight"]


def test_a_child_in_place_of_none_comes_last():
    model = layers.Module()
    model.head, model.body = None, layers.ReLU()
    model.head = layers.Tanh()
    assert [name for name, _ in model.named_children()] == ["body", "head"]


def test_the_short_forms_and_options_of_pytorch(dev):
    model = Tied().to(dev)
    for short, dtype in (
        ("half", "float16"),
        ("bfloat16",) * 2,
        ("double", "float64"),
        ("float", "float32"),
    ):
        assert getattr(model, short)().first.bias.dtype == dtype
    assert list(model.parameters(recurse=False)) == []
    assert list(dict(model.first.named_parameters(recurse=False))) == ["weight", "bias"]
    model.first.bias.sum().backward()
    model.zero_grad(set_to_none=False)
    assert model.first.bias.grad.tolist() == [0, 0]
    model.first.bias.no_decay = True
    assert copy.deepcopy(model).first.bias.no_decay
    assert model.cpu().mask.device is bf.device("cpu")
    assert list(layers.ModuleDict({"double": model})) == ["double"]


@pytest.mark.gpu
def test_cuda_moves_a_module_to_where_it_moves_a_tensor():
    assert Tied().cuda().mask.device is bf.ones(1).cuda(non_blocking=True).device


def test_a_state_may_hold_any_tensors_of_pytorch(dev):
    theirs = pytest.importorskip("torch").nn.Linear(3, 2).bfloat16()
    ours = layers.Linear(3, 2).to(dev)
    ours.load_state_dict(dict(theirs.named_parameters()))
    assert ours.weight.tolist() == theirs.weight.tolist()


def test_what_is_no_state_is_named():
    layer = layers.Linear(1, 1)
    with pytest.raises(TypeError, match="a dict, not str"):
        layer.load_state_dict("model.pt")
    with pytest.raises(TypeError, match="bias must hold real numbers, not NoneType"):
        layer.load_state_dict({"weight": [[1.0]], "bias": None})


def test_old_weights_may_lack_the_count_of_batches(dev, tmp_path):
    model = layers.Sequential(layers.BatchNorm2d(1)).to(dev)
    state = {key: np.full(1, 3, "float32") for key in model.state_dict() if "batches" not in key}
    save_file(state, tmp_path / "old.safetensors")
    bf.train.load(tmp_path / "old.safetensors", model)
    assert model[0].running_var.item() == 3 and model[0].num_batches_tracked.item() == 0
    del state["0.running_var"]
    assert model.load_state_dict(state, strict=False).missing_keys == ["0.running_var"]


@pytest.mark.parametrize(("a", "b", "mean", "std"), [(-9, 9, 1, 2), (1, 3, 1.9197, 0.5644)])
def test_a_truncated_normal_has_its_bounds_and_moments(dev, a, b, mean, std):
    values = layers.init.trunc_normal_(bf.zeros(20_000, device=dev), 1, 2, a, b).numpy()
    assert a <= values.min() and values.max() <= b
    assert (values.mean(), values.std()) == pytest.approx((mean, std), abs=std / 40)


def test_an_error_tells_a_tensor_of_pytorch_from_ours():
    theirs = pytest.importorskip("torch").ones(1)
    for call in (layers.Linear(1, 1), bf.ones(1).add, lambda x: bf.train.SGD([x])):
        with pytest.raises(TypeError, match=r"not torch\.Tensor"):
            call(theirs)

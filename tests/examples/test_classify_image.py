import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from safetensors.numpy import load_file

import blobflow as bf

SCRIPT = Path(__file__).parents[2] / "examples" / "classify_image.py"


@pytest.fixture(scope="module")
def example():
    for package in ("huggingface_hub", "PIL"):
        pytest.importorskip(package)
    return SimpleNamespace(**runpy.run_path(str(SCRIPT)))


@pytest.fixture(scope="module")
def weights(example):
    try:
        return load_file(example.download(example.MODEL, "model.safetensors"))
    except example.ExampleError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
def photos():
    import sklearn.datasets

    return Path(sklearn.datasets.__file__).parent / "images"


def pytorch_logits(weights, batch):
    torch = pytest.importorskip("torch")
    F, state = torch.nn.functional, {name: torch.tensor(array) for name, array in weights.items()}

    def unit(x, conv, norm, stride=1):
        weight = state[f"{conv}.weight"]
        names = ("running_mean", "running_var", "weight", "bias")
        x = F.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        return F.batch_norm(x, *(state[f"{norm}.{name}"] for name in names))

    x = F.max_pool2d(unit(torch.tensor(batch), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{level}.{index}" for level in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in state else 1
        out = unit(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        if stride == 2:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + unit(out, f"{block}.conv2", f"{block}.bn2")).relu()
    return F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"]).numpy()


def test_logits_equal_pytorch(example, weights, photos, dev):
    images = (example.read_image(photos / name) for name in ("china.jpg", "flower.jpg"))
    batch = np.concatenate([example.prepare(image) for image in images])
    expected = pytorch_logits(weights, batch)
    with bf.no_grad():
        logits = example.load_model(dev)(bf.tensor(batch, dev)).numpy()
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)


def test_the_top_classes_are_printed(example, weights, photos, capsys):
    example.main([str(photos / "china.jpg"), "--device", "cpu", "--top", "3"])
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 3
    assert any(line.endswith(("palace", "class 698")) for line in lines)


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [("L", 90, (90,) * 3), ("I;16", 90 << 8, (90,) * 3), ("RGBA", (9, 9, 9, 0), (255,) * 3)],
)
def test_grey_and_transparent_files(example, tmp_path, mode, colour, expected):
    example.Image.new(mode, (3, 2), colour).save(tmp_path / "image.png")
    assert example.read_image(tmp_path / "image.png").getpixel((0, 0)) == expected


def test_a_rotated_file_is_turned_upright(example, tmp_path):
    exif = example.Image.Exif()
    exif[0x0112] = 6  # the orientation: a quarter turn
    example.Image.new("RGB", (30, 20)).save(tmp_path / "image.jpg", exif=exif)
    assert example.read_image(tmp_path / "image.jpg").size == (20, 30)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.jpg"], "cannot read missing.jpg: No such file"),
        ([__file__], "cannot identify image file"),
        ([__file__, "--top", "0"], "--top must be at least 1"),
        ([__file__, "--device", "tpu"], "--device"),
    ],
)
def test_errors_take_one_line(example, arguments, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}[^\n]*$"):
        example.main(arguments)

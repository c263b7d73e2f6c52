"""Classify an image file with a pretrained ResNet-18 from Hugging Face.

pip install ".[examples]"
python examples/classify_image.py photo.jpg
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

import blobflow as bf
from blobflow import layers, ops, train
from blobflow.layers.models.resnet import BasicBlock, ResNet

try:
    from huggingface_hub import hf_hub_download
    from PIL import Image, ImageOps
except ImportError as error:
    sys.exit(f'error: {error}. In blobflow\'s checkout run pip install ".[examples]"')

MODEL = "timm/resnet18.a1_in1k"
# That repository has no class names. This one's configuration lists the same 1,000, in order.
NAMES_FROM = "microsoft/resnet-50"
CLASSES = 1000


class ExampleError(Exception):
    """Something that the user can mend."""


def download(repository: str, file: str) -> Path:
    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # the hub passes on whatever its HTTP client raises
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ExampleError(f"cannot download {file} of {repository}: {reason}") from error


def load_model(device: bf.Device) -> layers.Module:
    model = ResNet(BasicBlock, (2, 2, 2, 2), channels=3, classes=CLASSES)
    train.load(download(MODEL, "model.safetensors"), model)
    return model.to(device).eval()


def class_names() -> list[str]:
    try:
        names = json.loads(download(NAMES_FROM, "config.json").read_bytes())["id2label"]
    except ExampleError as error:
        print(f"showing class numbers: {error}", file=sys.stderr)
        return [f"class {index}" for index in range(CLASSES)]
    return [names[str(index)] for index in range(CLASSES)]


def read_image(path: Path) -> Image.Image:
    """Upright, in RGB, and with anything transparent laid over white."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I;16"):  # converting would clip 16-bit grey, not scale it
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ExampleError(f"cannot read {path}: {reason}") from error


def prepare(image: Image.Image) -> np.ndarray:
    """The central square as a batch of one, scaled and normalised as the model was trained."""
    settings = json.loads(download(MODEL, "config.json").read_bytes())["pretrained_cfg"]
    side = min(image.size) * settings["crop_pct"]
    left, top = (image.width - side) / 2, (image.height - side) / 2
    box = (left, top, left + side, top + side)
    square = image.resize(tuple(settings["input_size"][1:]), Image.Resampling.BICUBIC, box)
    pixels = (np.asarray(square) / 255 - settings["mean"]) / settings["std"]
    return np.asarray(pixels.transpose(2, 0, 1)[None], np.float32)


def classify(path: Path, device: bf.Device, top: int) -> None:
    batch = prepare(read_image(path))
    model = load_model(device)
    with bf.no_grad():
        chances = ops.softmax(model(bf.tensor(batch, device)), 1).numpy()[0]
    names = class_names()
    for index in np.argsort(-chances)[:top]:
        print(f"{chances[index]:6.1%}  {names[index]}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=f"Classify an image file with {MODEL}.")
    parser.add_argument("image", type=Path, help="any image file that Pillow reads")
    parser.add_argument("--device", default="auto", help="auto, cpu or cuda:N (default: auto)")
    parser.add_argument("--top", type=int, default=5, help="classes to show (default: 5)")
    args = parser.parse_args(arguments)
    if args.top < 1:
        sys.exit(f"error: --top must be at least 1, not {args.top}")
    try:
        device = bf.device(args.device)
    except (ValueError, bf.DeviceUnavailableError) as error:
        sys.exit(f"error: --device: {error}")
    try:
        classify(args.image, device, args.top)
    except ExampleError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()

"""CropFlip against padding and slicing in NumPy."""

import itertools

import numpy as np
import pytest

from blobflow.train import CropFlip, Loader

IMAGE = np.random.default_rng(0).integers(1, 256, (3, 4, 5), np.uint8)
MEAN, STD = np.array([1, 20, 100]), np.array([2, 4, 0.5])


def all_results(padding, flip):
    padded = np.pad(IMAGE, [(0, 0), (padding, padding), (padding, padding)])
    shifts = range(2 * padding + 1)
    for top, left, step in itertools.product(shifts, shifts, (1, -1) if flip else (1,)):
        crop = padded[:, top : top + 4, left : left + 5][..., ::step]
        yield ((crop - MEAN[:, None, None]) / STD[:, None, None]).astype("float32").tobytes()


@pytest.mark.parametrize(("padding", "flip"), [(0, False), (0, True), (2, False), (6, True)])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64", "int16"])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["first", "last"])
def test_every_crop_and_flip_occurs_and_nothing_else(padding, flip, dtype, axes):
    stored = np.stack([IMAGE] * 5000).transpose(axes).astype(dtype, order="C")
    images = stored.transpose(np.argsort(axes))
    images.setflags(write=False)
    result = CropFlip(padding, flip, mean=MEAN, std=STD)(images, np.random.default_rng(0))
    assert {image.tobytes() for image in result} == set(all_results(padding, flip))


def test_half_of_the_images_are_flipped():
    result = CropFlip(0)(np.stack([IMAGE] * 2000), np.random.default_rng(0))
    assert 900 < (result == IMAGE).all(axis=(1, 2, 3)).sum() < 1100


def test_a_loader_gives_what_a_call_does_and_passes_the_rest_on():
    crop = CropFlip(2, mean=MEAN, std=STD)
    data = {"label": np.arange(9), "image": np.stack([IMAGE + step for step in range(9)])}
    direct = Loader(data, 4, seed=0, batch_transform=crop)
    called = Loader(data, 4, seed=0, batch_transform=lambda batch, rng: crop(batch, rng))
    for step, (found, expected) in enumerate(zip(direct, called, strict=True)):
        np.testing.assert_array_equal(found["image"].numpy(), expected["image"].numpy())
        assert found["label"].numpy()[0] == expected["label"].numpy()[0] == 4 * step


@pytest.mark.parametrize(
    ("options", "shapes", "message"),
    [
        ({"padding": -1}, [], "padding must be at least 0"),
        ({"std": [1, 0, 1]}, [], "std must be positive"),
        ({"mean": np.nan}, [], "mean must be a finite number"),
        ({"mean": [1, 2]}, [(2, 3, 8, 8)], "2 values for 3 channels"),
        ({}, [(2, 8, 8, 3)], r"looks like \(N, H, W, C\)"),
        ({}, [(2, 8, 8), (2,)], r"exactly one.*\(2, 8, 8\), \(2,\)"),
        ({}, [(2, 3, 8, 8), (2, 1, 8, 8)], "exactly one"),
    ],
)
def test_bad_input(options, shapes, message):
    with pytest.raises(ValueError, match=message):
        CropFlip(**options)(tuple(map(np.zeros, shapes)), np.random.default_rng(0))

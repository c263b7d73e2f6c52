"""Labelled images to train on: scikit-learn's digits, or a directory of IDX files."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blobflow.cli.errors import CommandError
from blobflow.cli.idx import read_idx

_MAX_CLASSES = 10_000  # the largest label sizes the model, so a damaged one must not pass


class Split(NamedTuple):
    images: NDArray[np.float32]  # (N, C, H, W)
    labels: NDArray[np.int64]  # (N,)


class Dataset(NamedTuple):
    """Both splits, standardised by the mean and deviation of the training images."""

    name: str
    train: Split
    test: Split

    @property
    def classes(self) -> int:
        return int(self.train.labels.max()) + 1


def load_digits() -> Dataset:
    """The 1,797 handwritten digits of 8x8 pixels, with the same fifth always held out."""
    try:
        from sklearn import datasets, model_selection
    except ImportError as error:
        raise CommandError(
            'the digits need scikit-learn: run pip install ".[demo]" in the blobflow checkout, '
            "or name a directory of IDX files with --data"
        ) from error
    digits = datasets.load_digits()
    images, labels = digits.images[:, None].astype(np.float32), digits.target.astype(np.int64)
    train, test = model_selection.train_test_split(
        np.arange(len(labels)), test_size=0.2, stratify=labels, random_state=0
    )
    return _standardised(
        "digits", Split(images[train], labels[train]), Split(images[test], labels[test])
    )


def load_idx_directory(root: Path) -> Dataset:
    """The four MNIST-style files in `root`, or in a torchvision `raw` folder beneath it."""
    try:
        directory = _find_directory(root)
        train_images, train_labels, test_images, test_labels = (
            _find_file(directory, split, content)
            for split in ("train", "t10k")
            for content in ("images", "labels")
        )
    except OSError as error:
        raise CommandError(f"cannot read {error.filename}: {error.strerror}") from error
    train, test = _read_split(train_images, train_labels), _read_split(test_images, test_labels)
    if train.images.shape[1:] != test.images.shape[1:]:
        raise CommandError(
            f"image sizes differ: {train.images.shape[2:]} in {train_images}, "
            f"but {test.images.shape[2:]} in {test_images}"
        )
    if test.labels.max() > train.labels.max():
        raise CommandError(
            f"{test_labels} has the label {test.labels.max()}, "
            f"but those in {train_labels} end at {train.labels.max()}"
        )
    return _standardised(str(directory), train, test)


def _find_directory(root: Path) -> Path:
    if not root.is_dir():
        problem = "is not a directory" if root.exists() else "does not exist"
        raise CommandError(f"{root} {problem}; --data takes a directory of IDX files")
    if any(path.is_file() for path in _spellings(root, "train", "images")):
        return root
    raw = [path for path in (root / "raw", *sorted(root.glob("*/raw"))) if path.is_dir()]
    if len(raw) > 1:
        raise CommandError(f"{root} holds several data sets; name one: {', '.join(map(str, raw))}")
    return raw[0] if raw else root


def _spellings(directory: Path, split: str, content: str) -> list[Path]:
    axes = 3 if content == "images" else 1
    return [
        directory / f"{split}-{content}{separator}idx{axes}-ubyte{suffix}"
        for separator in "-."
        for suffix in ("", ".gz")
    ]


def _find_file(directory: Path, split: str, content: str) -> Path:
    spellings = _spellings(directory, split, content)
    for path in spellings:
        if path.is_file():
            return path
    raise CommandError(f"{spellings[0]} is missing (looked for it with and without .gz)")


def _read_split(images_path: Path, labels_path: Path) -> Split:
    images, labels = read_idx(images_path), read_idx(labels_path)
    if images.ndim == 1 and labels.ndim == 3:
        raise CommandError(f"{images_path} holds labels and {labels_path} holds images; swap them")
    if images.ndim != 3:
        raise CommandError(
            f"{images_path} has the shape {images.shape}, but images are (count, height, width)"
        )
    if labels.ndim != 1:
        raise CommandError(f"{labels_path} has the shape {labels.shape}, but labels are (count,)")
    if len(images) != len(labels):
        raise CommandError(
            f"counts differ: {len(images):,} images in {images_path}, "
            f"but {len(labels):,} labels in {labels_path}"
        )
    return Split(_checked_images(images, images_path), _checked_labels(labels, labels_path))


def _checked_images(images: NDArray[Any], path: Path) -> NDArray[np.float32]:
    # NaN fails both comparisons.
    limit = np.finfo(np.float32).max / 2  # leaves room to subtract the mean
    if not (images.min() >= -limit and images.max() <= limit):
        raise CommandError(f"{path} has pixels that are NaN, infinite or too large for float32")
    return images[:, None].astype(np.float32)


def _checked_labels(labels: NDArray[Any], path: Path) -> NDArray[np.int64]:
    values = labels.astype(np.float64)
    is_valid = (values >= 0) & (values < _MAX_CLASSES) & (values == np.floor(values))
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise CommandError(
            f"{path} has the label {labels[index]} at index {index}, "
            f"but labels are whole numbers from 0 to {_MAX_CLASSES - 1:,}"
        )
    return labels.astype(np.int64)


def _standardised(name: str, train: Split, test: Split) -> Dataset:
    """Works in place: `std` and plain arithmetic would each copy the whole training set."""
    mean = float(train.images.mean(dtype=np.float64))
    for images in (train.images, test.images):
        images -= mean
    pixels = train.images.reshape(-1)
    deviation = float(np.einsum("i,i", pixels, pixels, dtype=np.float64) / pixels.size) ** 0.5
    for images in (train.images, test.images):
        images /= deviation or 1.0
    return Dataset(name, train, test)

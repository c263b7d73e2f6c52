"""Read labelled images from NumPy's .npz, under the names that people give them."""

import re
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from blobflow.cli.errors import CommandError
from blobflow.cli.splits import (
    Dataset,
    Origins,
    Split,
    check_alike,
    check_counts,
    checked_images,
    checked_labels,
    held_out,
    standardised,
)

_CONTENTS = {
    "images": "x|images?|imgs?|data|inputs?|features",
    "labels": "y|labels?|targets?",
}
_SPLITS = {"train": "(train(ing)?)?", "test": "test(ing)?", "validation": "val(id(ation)?)?"}
_UNNAMED = ["arr_0", "arr_1"]
_MAX_CHANNELS = 4
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, TokenError, SyntaxError, RuntimeError)

Pair = tuple[NDArray[Any], NDArray[Any]]


def load_npz(path: Path) -> Dataset:
    """Without a test or validation set in the file, a fifth of each class is held out."""
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise CommandError(f"{path} is not an .npz file as numpy.savez writes, or is cut short")
        try:
            with NpzFile(file, allow_pickle=False) as archive:
                return _load(archive, path)
        except _DAMAGE as error:
            raise CommandError(f"{path} is damaged: {error}") from error


def _load(archive: Any, path: Path) -> Dataset:
    names = _UNNAMED if archive.files == _UNNAMED else _find(archive.files, "train", path)
    if not names:
        raise CommandError(
            f"{path} has the arrays {archive.files}, but needs images and labels named like "
            "x_train and y_train (with x_test and y_test), x and y, or images and labels"
        )
    test_names = _find(archive.files, "test", path) or _find(archive.files, "validation", path)
    origins = _origins(names, path)
    images, labels = _read_pair(archive, names, origins)
    classes = np.unique(labels) if labels.dtype.kind in "SU" else None
    labels = _numbered(labels, classes, origins[1])
    if test_names:
        test_origins = _origins(test_names, path)
        test_images, test_labels = _read_pair(archive, test_names, test_origins)
        test_labels = _numbered(test_labels, classes, test_origins[1])
    else:
        is_test, test_origins = held_out(labels, path), origins
        test_images, test_labels = images[is_test], labels[is_test]
        images, labels = images[~is_test], labels[~is_test]
    train = Split(checked_images(images, origins[0]), labels)
    test = Split(checked_images(test_images, test_origins[0]), test_labels)
    check_alike(train, test, origins, test_origins)
    return standardised(str(path), train, test)


def _find(keys: list[str], split: str, path: Path) -> list[str]:
    """The keys of one split's images and labels, or none."""
    found: dict[str, str] = {}
    for content, words in _CONTENTS.items():
        pattern = f"({words})[-_ ]?({_SPLITS[split]})|({_SPLITS[split]})[-_ ]?({words})"
        matches = [key for key in keys if re.fullmatch(pattern, key, re.IGNORECASE)]
        if len(matches) > 1:
            raise CommandError(
                f"{path} is ambiguous: each of {matches} may be the {split} {content}; keep one"
            )
        if matches:
            found[content] = matches[0]
    if len(found) == 1:
        (missing,), (key,) = _CONTENTS.keys() - found.keys(), found.values()
        raise CommandError(f"{path} has {key!r}, but no {missing} for it among {keys}")
    return list(found.values())


def _origins(names: list[str], path: Path) -> Origins:
    return f"{names[0]!r} of {path}", f"{names[1]!r} of {path}"


def _read_pair(archive: Any, names: list[str], origins: Origins) -> Pair:
    images = _as_nchw(_read(archive, names[0], origins[0]), origins[0])
    labels = _as_vector(_read(archive, names[1], origins[1]), origins[1])
    check_counts(images, labels, origins)
    return images, labels


def _read(archive: Any, name: str, origin: object) -> NDArray[Any]:
    try:
        array = np.asarray(archive[name])
    except (ValueError, MemoryError) as error:
        if "allow_pickle" not in str(error):
            raise CommandError(f"cannot read {origin}: {error}") from error
        raise CommandError(
            f"{origin} holds Python objects, which are not safe to load. Save numbers or text, "
            "or keep images of unequal sizes as files in a folder"
        ) from error
    if not array.size:
        raise CommandError(f"{origin} is empty: its shape is {array.shape}")
    return array


def _as_nchw(images: NDArray[Any], origin: object) -> NDArray[Any]:
    if images.dtype.kind not in "biuf" or images.ndim not in (3, 4):
        raise CommandError(
            f"{origin} is {images.dtype} of shape {images.shape}, but images are numbers of shape "
            "(count, height, width), with or without channels before or after the last two"
        )
    if images.ndim == 3:
        return images[:, None]
    _, first, middle, last = images.shape
    # The channels are the one end that is short, or else the one that leaves a square.
    for are_first, are_last in (
        (first <= _MAX_CHANNELS, last <= _MAX_CHANNELS),
        (middle == last, middle == first),
    ):
        if are_first != are_last:
            return images if are_first else images.transpose(0, 3, 1, 2)
    raise CommandError(
        f"{origin} is ambiguous: in the shape {images.shape} the channels may be first or last"
    )


def _as_vector(labels: NDArray[Any], origin: object) -> NDArray[Any]:
    if labels.dtype.kind in "biufSU" and labels.shape[1:] in ((), (1,)) and labels.ndim:
        return labels.reshape(-1)
    if labels.dtype.kind in "biuf" and labels.ndim == 2:
        ones = labels == 1
        if (ones | (labels == 0)).all() and (ones.sum(axis=1) == 1).all():
            return np.asarray(ones.argmax(axis=1))
    raise CommandError(
        f"{origin} is {labels.dtype} of shape {labels.shape}, but labels are one number, "
        "one name or one one-hot row for each image"
    )


def _numbered(labels: NDArray[Any], classes: NDArray[Any] | None, origin: object) -> NDArray[Any]:
    """`classes` are the sorted names of the training labels, if those are text."""
    if (classes is None) == (labels.dtype.kind in "SU"):
        raise CommandError(f"{origin} holds {labels.dtype}, unlike the training labels")
    if classes is not None:
        if unknown := np.setdiff1d(labels, classes).tolist():
            raise CommandError(f"{origin} has the label {unknown[0]!r}, which training lacks")
        labels = np.searchsorted(classes, labels)
    return checked_labels(labels, origin)

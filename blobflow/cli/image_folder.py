"""Find the images and classes of a folder.

root/cat/1.jpg        or        root/train/cat/1.jpg
root/dog/2.png                  root/test/dog/2.png       (or val/)
"""

import os
import unicodedata
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from blobflow.cli.errors import CommandError
from blobflow.cli.splits import Dataset, Split, held_out

# Pillow cannot read HEIC, but a phone's photos should be refused and not passed over.
_SUFFIXES = tuple(
    f".{suffix}"
    for family in ("jpg jpeg jpe jfif", "png gif bmp tif tiff webp", "pbm pgm ppm pnm", "avif heic")
    for suffix in family.split()
)
_LITTER = ("__MACOSX", "@eaDir")  # folders of previews and metadata, named like the images
_TRAIN_NAMES = ("train", "training")
_TEST_NAMES = ("test", "testing", "val", "valid", "validation")  # by preference

Classes = dict[str, list[str]]  # the paths of each one's images


def load_image_folder(root: Path, side: int | None = None) -> Dataset:
    """Lists the files, and decodes only a few. Classes are numbered in the order of their names."""
    train_folder, test_folder = _find_splits(root)
    classes = _classes(train_folder)
    if len(classes) < 2:
        found = f"only {next(iter(classes))!r} has" if classes else "none has"
        raise CommandError(
            f"{train_folder} needs a subfolder for each of at least two classes, but {found} "
            "images. --data also takes an .npz file or a directory of IDX files"
        )
    paths, labels = _labelled(classes, list(classes))
    if test_folder is None:
        is_test = held_out(labels, root)
        test_paths, test_labels = paths[is_test], labels[is_test]
        paths, labels = paths[~is_test], labels[~is_test]
    else:
        test_classes = _classes(test_folder)
        if unknown := sorted(test_classes.keys() - classes.keys()):
            raise CommandError(
                f"{test_folder} has the class {unknown[0]!r}, which {train_folder} lacks"
            )
        test_paths, test_labels = _labelled(test_classes, list(classes))
    try:
        from blobflow.cli.image_files import ImageFiles, survey
    except ImportError as error:
        raise CommandError(
            'a folder of images needs Pillow: run pip install ".[images]" in the blobflow checkout'
        ) from error
    look = survey(paths, side)
    train = Split(ImageFiles(paths, look), labels)
    return Dataset(str(root), train, Split(ImageFiles(test_paths, look), test_labels))


def _find_splits(root: Path) -> tuple[Path, Path | None]:
    """The folders that hold the classes for training and, if there is one, for testing."""
    folders = _subfolders(root)
    if len(folders) == 1 and _is_nested(folders[0]):  # as an archive unpacks, or `train` alone
        return _find_splits(folders[0])
    by_name = {folder.name.lower(): folder for folder in folders}
    trains, tests = (
        [by_name[name] for name in names if name in by_name]
        for names in (_TRAIN_NAMES, _TEST_NAMES)
    )
    # Beside `car` and `bus`, `train` is a class.
    if not trains or (not tests and any(_images(f) for f in folders if f != trains[0])):
        return root, None
    # Competitions give a test folder without classes, which cannot measure anything.
    return trains[0], next((folder for folder in tests if _classes(folder)), None)


def _is_nested(folder: Path) -> bool:
    return not folder.is_symlink() and bool(_subfolders(folder))


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if _counts(entry.name) and entry.is_dir())


def _classes(folder: Path) -> Classes:
    classes: Classes = {}
    for subfolder in _subfolders(folder):
        if images := _images(subfolder):
            # macOS spells an accent as two characters, and other systems as one.
            classes.setdefault(unicodedata.normalize("NFC", subfolder.name), []).extend(images)
    return dict(sorted(classes.items()))


def _images(folder: Path) -> list[str]:
    found = []
    for directory, subfolders, files in os.walk(folder, onerror=_raise):
        subfolders[:] = filter(_counts, subfolders)
        names = [name for name in files if _counts(name) and name.lower().endswith(_SUFFIXES)]
        found += [os.path.join(directory, name) for name in names]
    return sorted(found)


def _counts(name: str) -> bool:
    return not name.startswith(".") and name not in _LITTER


def _raise(error: OSError) -> None:
    raise error


def _labelled(classes: Classes, names: list[str]) -> tuple[NDArray[np.object_], NDArray[np.int64]]:
    groups = [classes.get(name, []) for name in names]
    paths = np.array([path for group in groups for path in group], object)
    return paths, np.repeat(np.arange(len(names), dtype=np.int64), list(map(len, groups)))

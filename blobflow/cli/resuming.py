"""`--save` and `--resume`: what `blobflow train` keeps in a checkpoint to go on from it."""

import argparse
import contextlib
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec
import numpy as np
from msgspec import Meta

import blobflow as bf
from blobflow import layers, train
from blobflow.cli.datasets import Split
from blobflow.cli.errors import CommandError
from blobflow.train.checkpoints import file

_KEY = "blobflow train"  # in the checkpoint's `extra`. Records under it only gain optional fields
_CHANGE_NO_BIT = ("data", "schedule", "recompute")  # the data has its checksum

MAX_IMAGE_SIZE, MAX_STAGES = 4096, 64


class Flags(msgspec.Struct):
    """Those that a resumed run takes over."""

    data: str | None
    model: str
    epochs: Annotated[int, Meta(ge=1)]
    batch_size: Annotated[int, Meta(ge=1)]
    lr: Annotated[float, Meta(gt=0)]
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    deterministic: bool
    image_size: Annotated[int, Meta(ge=1, le=MAX_IMAGE_SIZE)] | None = None
    augment: bool = False
    stages: Annotated[int, Meta(ge=1, le=MAX_STAGES)] = 1
    microbatches: Annotated[int, Meta(ge=1)] | None = None
    schedule: Literal["gpipe", "1f1b", "zero-bubble"] = "1f1b"
    recompute: bool = False


class Progress(msgspec.Struct):
    flags: Flags
    device: str
    checksum: int  # of the training data, which may have moved or changed
    epochs_done: Annotated[int, Meta(ge=0)]
    ranks: int = 1
    stage_sizes: list[int] = []  # measuring again could give other cuts, and so other bits


def checksum(split: Split) -> int:
    """A folder's images are known by their names and the surveyed ones, and are not all read."""
    images, labels = split.images, zlib.crc32(split.labels.ravel().data)
    if isinstance(images, np.ndarray):
        return zlib.crc32(images.ravel().data, labels)
    names = [repr(tuple(images.look)), *map(os.path.basename, images.paths)]
    return zlib.crc32(os.fsencode("\0".join(names)), labels)


def checkpoint_file(text: str) -> Path:
    """An argument type: refuses before the run what could not be saved during it."""
    try:
        file.replaceable(text)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise argparse.ArgumentTypeError(f"cannot write {text!r}: {reason}") from error
    return Path(text)


def read_progress(path: Path) -> Progress:
    with reading(path), file.opened(path) as saved:
        if saved.header is None or _KEY not in saved.header.extra:
            raise ValueError(f"{path} was not written by blobflow train --save")
        try:
            return msgspec.convert(saved.header.extra[_KEY], Progress)
        except ValueError as error:
            raise ValueError(f"{path} is a damaged checkpoint: {error}") from None


def check_model(path: Path, saved: Progress, flags: Flags) -> None:
    if flags.model != saved.flags.model:
        raise CommandError(
            f"--resume: {path} was saved with --model {saved.flags.model}, not {flags.model}"
        )


def resume(
    path: Path, saved: Progress, now: Progress, model: layers.Module, optimizer: train.Optimizer
) -> str | None:
    """Bring `now`, the model and the optimizer to where the saved run was. Returns any warning."""
    with reading(path):
        train.load(path, model, optimizer)
    now.epochs_done = saved.epochs_done
    if not (changes := list(_changes(saved, now))):
        return None
    return (
        f"blobflow train: warning: {path} was saved with {', '.join(changes)}. The run goes on "
        "as you ask now, so it will differ from an uninterrupted one."
    )


def _changes(saved: Progress, now: Progress) -> Iterator[str]:
    for name in Flags.__struct_fields__:
        old, new = getattr(saved.flags, name), getattr(now.flags, name)
        if old != new and name not in _CHANGE_NO_BIT:
            flag = f"--{name.replace('_', '-')}"
            if old is None or old is False:
                yield f"no {flag}"
            else:
                yield (
                    flag if old is True else f"{flag} {old} (now {'none' if new is None else new})"
                )
    if saved.ranks != now.ranks:
        yield f"mpiexec -n {saved.ranks} (now {now.ranks})"
    if saved.device.partition(":")[0] != now.device.partition(":")[0]:
        yield f"--device {saved.device} (now {now.device})"
    if saved.checksum != now.checksum:
        yield f"other training data ({saved.flags.data or 'the digits'})"


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CommandError(f"--resume: cannot read {path}: {error.strerror or error}") from error
    except ValueError as error:
        raise CommandError(f"--resume: {error}") from error


class Saver:
    """Rank 0 writes to `path`, if there is one. Its block ends, even by Ctrl-C, with it written."""

    def __init__(
        self, path: Path | None, model: layers.Module, optimizer: train.Optimizer, rank: int
    ) -> None:
        self.path, self.model, self.optimizer, self.rank = path, model, optimizer, rank
        self.writing: bf.Task | None = None

    def save(self, progress: Progress) -> None:
        if self.path is None or self.rank > 0:
            return
        self._finish()  # the write of an epoch ago. A run that cannot save should not go on
        extra = {_KEY: msgspec.to_builtins(progress)}
        try:
            self.writing = train.save(
                self.path, self.model, self.optimizer, extra=extra, wait=False
            )
        except OSError as error:
            raise CommandError(f"--save: {error}") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._finish()

    def _finish(self) -> None:
        try:
            if self.writing is not None:
                self.writing.wait()
        except bf.TaskError as error:
            raise CommandError(f"--save: {error.__cause__ or error}") from error

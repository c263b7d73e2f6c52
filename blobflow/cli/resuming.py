"""`--save` and `--resume`: what `blobflow train` keeps in a checkpoint to go on from it."""

import argparse
import contextlib
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Self

import msgspec
from msgspec import Meta

import blobflow as bf
from blobflow import layers, train
from blobflow.cli.datasets import Split
from blobflow.cli.errors import CommandError
from blobflow.train.checkpoints import file

_KEY = "blobflow train"  # in the checkpoint's `extra`. Records under it only gain optional fields


class Flags(msgspec.Struct):
    """Those that decide the result of a run."""

    data: str | None
    model: str
    epochs: Annotated[int, Meta(ge=1)]
    batch_size: Annotated[int, Meta(ge=1)]
    lr: Annotated[float, Meta(gt=0)]
    seed: Annotated[int, Meta(ge=0, le=2**63 - 1)]
    deterministic: bool


class Progress(msgspec.Struct):
    flags: Flags
    device: str
    checksum: int  # of the training data, which may have moved or changed
    epochs_done: Annotated[int, Meta(ge=0)]


def checksum(split: Split) -> int:
    return zlib.crc32(split.images.ravel().data, zlib.crc32(split.labels.ravel().data))


def checkpoint_file(text: str) -> Path:
    """An argument type: refuses before the run what could not be saved during it."""
    try:
        file.replaceable(text)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise argparse.ArgumentTypeError(f"cannot write {text!r}: {reason}") from error
    return Path(text)


def read_progress(path: Path) -> Progress:
    with _reading(path), file.opened(path) as saved:
        if saved.header is None or _KEY not in saved.header.extra:
            raise ValueError(f"{path} was not written by blobflow train --save")
        try:
            return msgspec.convert(saved.header.extra[_KEY], Progress)
        except ValueError as error:
            raise ValueError(f"{path} is a damaged checkpoint: {error}") from None


def resume(
    path: Path, saved: Progress, now: Progress, model: layers.Module, optimizer: train.Optimizer
) -> None:
    """Bring `now`, the model and the optimizer to where the saved run was."""
    if now.flags.model != saved.flags.model:
        raise CommandError(
            f"--resume: {path} was saved with --model {saved.flags.model}, not {now.flags.model}"
        )
    with _reading(path):
        train.load(path, model, optimizer)
    now.epochs_done = saved.epochs_done
    if changes := list(_changes(saved, now)):
        print(
            f"blobflow train: warning: {path} was saved with {', '.join(changes)}. The run goes on "
            "as you ask now, so it will differ from an uninterrupted one.",
            file=sys.stderr,
        )


def _changes(saved: Progress, now: Progress) -> Iterator[str]:
    for name in Flags.__struct_fields__:
        old, new = getattr(saved.flags, name), getattr(now.flags, name)
        if old != new and name != "data":
            flag = f"--{name.replace('_', '-')}"
            yield f"no {flag}" if old is False else f"{flag} {old} (now {new})"
    if saved.device.partition(":")[0] != now.device.partition(":")[0]:
        yield f"--device {saved.device} (now {now.device})"
    if saved.checksum != now.checksum:
        yield f"other training data ({saved.flags.data or 'the digits'})"


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CommandError(f"--resume: cannot read {path}: {error.strerror or error}") from error
    except ValueError as error:
        raise CommandError(f"--resume: {error}") from error


class Saver:
    """Writes to `path`, if there is one. Its block ends, even by Ctrl-C, with the file written."""

    def __init__(self, path: Path | None, model: layers.Module, optimizer: train.Optimizer) -> None:
        self.path, self.model, self.optimizer = path, model, optimizer
        self.writing: bf.Task | None = None

    def save(self, progress: Progress) -> None:
        if self.path is None:
            return
        self._finish()  # the write of an epoch ago. A run that cannot save should not go on
        extra = {_KEY: msgspec.to_builtins(progress)}
        try:
            self.writing = train.save(self.path, self.model, self.optimizer, extra=extra)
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

"""Train an image classifier, and report its test accuracy and speed."""

import argparse
import contextlib
import copy
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

import blobflow as bf
from blobflow import layers, train
from blobflow.cli import datasets, resuming, traces
from blobflow.cli.arguments import positive_number, whole_number
from blobflow.cli.errors import CommandError
from blobflow.cli.fitting import TRACED_STEPS, fit
from blobflow.cli.resuming import Flags, Progress
from blobflow.layers import models

_DEFAULTS = Flags(None, "cnn", epochs=30, batch_size=64, lr=0.03, seed=0, deterministic=False)
_IDX_EPOCHS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="a directory of IDX files under their MNIST names, gzipped or not "
        "(default: scikit-learn's handwritten digits)",
    )
    parser.add_argument(
        "--device", default="auto", help="auto, cpu, cuda:N or sim (default: %(default)s)"
    )
    parser.add_argument(
        "--model", choices=models.NAMES, help=f"the network (default: {_DEFAULTS.model})"
    )
    parser.add_argument(
        "--epochs",
        type=whole_number(minimum=1),
        metavar="N",
        help=f"passes over the data (default: {_DEFAULTS.epochs}, or {_IDX_EPOCHS} with --data)",
    )
    parser.add_argument(
        "--batch-size",
        type=whole_number(minimum=1),
        metavar="N",
        help=f"samples a step (default: {_DEFAULTS.batch_size})",
    )
    parser.add_argument(
        "--lr",
        type=positive_number,
        help="the first learning rate, which falls to zero along a cosine "
        f"(default: {_DEFAULTS.lr})",
    )
    parser.add_argument(
        "--seed",
        type=whole_number(minimum=0),
        metavar="N",
        help=f"fixes the first weights and the order of the samples (default: {_DEFAULTS.seed})",
    )
    parser.add_argument(
        "--deterministic",
        action="store_true",
        default=None,
        help="on a GPU, use only kernels that give the same bits in every run",
    )
    parser.add_argument(
        "--save",
        type=resuming.checkpoint_file,
        metavar="FILE",
        help="replace this safetensors file by a checkpoint after each epoch",
    )
    parser.add_argument(
        "--resume",
        type=Path,
        metavar="FILE",
        help="go on with the run that --save left in this file; its flags become the defaults",
    )
    parser.add_argument(
        "--eager", action="store_true", help="run the Python of every step instead of replaying it"
    )
    parser.add_argument(
        "--trace",
        type=traces.trace_file,
        metavar="FILE",
        help=f"save a trace of {TRACED_STEPS} steady steps as .html, .json, .dot or .graphml",
    )


def run(args: argparse.Namespace) -> None:
    saved = None if args.resume is None else resuming.read_progress(args.resume)
    flags = _settle_flags(args, saved)
    with _open_device(args.device, flags.deterministic) as device:
        _run_on(device, args, flags, saved)


def _settle_flags(args: argparse.Namespace, saved: Progress | None) -> Flags:
    """A flag that is not given is that of the resumed run, or else the default."""
    given = {name: getattr(args, name) for name in Flags.__struct_fields__}
    given["data"] = args.data and str(args.data.resolve())
    if saved is not None:
        rest = saved.flags
    else:
        rest = _DEFAULTS if args.data is None else replace(_DEFAULTS, epochs=_IDX_EPOCHS)
    return replace(rest, **{name: value for name, value in given.items() if value is not None})


def _open_device(name: str, deterministic: bool) -> contextlib.AbstractContextManager[bf.Device]:
    try:
        device = bf.device(name)
    except ValueError as error:
        raise CommandError(f"--device: {error}") from error
    if deterministic and isinstance(device, bf.CUDA):
        return bf.CUDA(device.index, deterministic=True)
    return contextlib.nullcontext(device)


def _run_on(
    device: bf.Device, args: argparse.Namespace, flags: Flags, saved: Progress | None
) -> None:
    if flags.data is None:
        data = datasets.load_digits()
    else:
        data = datasets.load_idx_directory(args.data or Path(flags.data))
    device.seed(flags.seed)
    bf.manual_seed(flags.seed)
    _, channels, height, width = data.train.images.shape
    try:
        model = models.build(
            flags.model, input_shape=(channels, height, width), classes=data.classes
        )
    except ValueError as error:
        raise CommandError(str(error)) from error
    flags = replace(flags, batch_size=min(flags.batch_size, len(data.train.labels)))
    if flags.batch_size == 1:
        _check_trains_on_one_image(model, flags.model, data.train.images[:1])
    model.to(device)
    optimizer = train.SGD(model.parameters(), lr=flags.lr, momentum=0.9)
    progress = Progress(flags, device.name, resuming.checksum(data.train), epochs_done=0)
    if saved is not None:
        resuming.resume(args.resume, saved, progress, model, optimizer)
    finished = progress.epochs_done >= flags.epochs
    if finished and args.trace:
        raise CommandError(f"--trace: {args.resume} has had its epochs, so no step is left")
    print(
        f"data: {data.name} ({len(data.train.labels):,} training and {len(data.test.labels):,} "
        f"test images of {height}x{width}, {data.classes} classes)"
    )
    print(f"model: {flags.model} on {device.name}", flush=True)
    if saved is not None:
        print(f"resumed: {args.resume} after epoch {saved.epochs_done} of {flags.epochs}")

    speed = None
    trace = bf.trace() if args.trace else None
    with resuming.Saver(args.save, model, optimizer) as saver:
        if finished:
            saver.save(progress)
        else:
            speed = fit(model, optimizer, device, data.train, progress, saver, args.eager, trace)
    if args.save is not None:
        print(f"checkpoint: {args.save}")
    if trace is not None:
        traces.save(trace, args.trace)
        print(f"trace: {args.trace}")
    correct = _count_correct(model, device, data.test, flags.batch_size)
    total = len(data.test.labels)
    print(f"test accuracy: {correct / total:.2%} ({correct:,} of {total:,})")
    if speed is not None:
        print(f"speed: {speed:,.0f} samples/s")
    lanes = device.stats().get("lanes", {})
    if streams := sum(name.startswith("compute") and tasks > 0 for name, tasks in lanes.items()):
        print(f"compute streams used: {streams}")


def _check_trains_on_one_image(model: layers.Module, name: str, image: NDArray[np.float32]) -> None:
    """Batch norm cannot, once the image has shrunk to one pixel."""
    try:
        with bf.no_grad():
            copy.deepcopy(model)(bf.tensor(image))  # a copy, to spare the running statistics
    except ValueError as error:
        raise CommandError(f"{name} needs a --batch-size of at least 2 here: {error}") from error


def _count_correct(
    model: layers.Module, device: bf.Device, split: datasets.Split, batch_size: int
) -> int:
    model.eval()
    with bf.no_grad():
        batches = [
            model(bf.tensor(split.images[start : start + batch_size], device=device))
            for start in range(0, len(split.labels), batch_size)
        ]
    logits = np.concatenate([batch.numpy() for batch in batches])
    if not np.isfinite(logits).all():  # no loss has seen the last update
        raise CommandError("training diverged: the outputs are not finite; try a smaller --lr")
    return int((logits.argmax(axis=1) == split.labels).sum())

"""Train an image classifier, and report its test accuracy and speed."""

import argparse
import contextlib
import copy
import math
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import blobflow as bf
from blobflow import layers, ops, train
from blobflow.cli import datasets, traces
from blobflow.cli.arguments import positive_number, whole_number
from blobflow.cli.errors import CommandError
from blobflow.layers import models

_DIGITS_EPOCHS = 30
_IDX_EPOCHS = 3
_STEPS_BETWEEN_LOSS_READS = 10
_STEPS_BEFORE_TRACE = 5  # these tune kernels, record the step and fill the memory pools
_TRACED_STEPS = 3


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
        "--model", choices=models.NAMES, default="cnn", help="the network (default: %(default)s)"
    )
    parser.add_argument(
        "--epochs",
        type=whole_number(minimum=1),
        metavar="N",
        help=f"passes over the data (default: {_DIGITS_EPOCHS}, or {_IDX_EPOCHS} with --data)",
    )
    parser.add_argument(
        "--batch-size",
        type=whole_number(minimum=1),
        default=64,
        metavar="N",
        help="samples a step (default: %(default)s)",
    )
    parser.add_argument(
        "--lr",
        type=positive_number,
        default=0.03,
        help="the first learning rate, which falls to zero along a cosine (default: %(default)s)",
    )
    parser.add_argument(
        "--seed",
        type=whole_number(minimum=0),
        default=0,
        metavar="N",
        help="fixes the first weights and the order of the samples (default: %(default)s)",
    )
    parser.add_argument(
        "--eager", action="store_true", help="run the Python of every step instead of replaying it"
    )
    parser.add_argument(
        "--trace",
        type=traces.trace_file,
        metavar="FILE",
        help=f"save a trace of {_TRACED_STEPS} steady steps as .html, .json, .dot or .graphml",
    )


def run(args: argparse.Namespace) -> None:
    try:
        device = bf.device(args.device)
    except ValueError as error:
        raise CommandError(f"--device: {error}") from error
    if args.data is None:
        data, epochs = datasets.load_digits(), args.epochs or _DIGITS_EPOCHS
    else:
        data, epochs = datasets.load_idx_directory(args.data), args.epochs or _IDX_EPOCHS

    device.seed(args.seed)
    bf.manual_seed(args.seed)
    _, channels, height, width = data.train.images.shape
    try:
        model = models.build(
            args.model, input_shape=(channels, height, width), classes=data.classes
        )
    except ValueError as error:
        raise CommandError(str(error)) from error
    batch_size = min(args.batch_size, len(data.train.labels))
    if batch_size == 1:
        _check_trains_on_one_image(model, args.model, data.train.images[:1])
    model.to(device)
    print(
        f"data: {data.name} ({len(data.train.labels):,} training and {len(data.test.labels):,} "
        f"test images of {height}x{width}, {data.classes} classes)"
    )
    print(f"model: {args.model} on {device.name}", flush=True)

    trace = bf.trace() if args.trace else None
    speed = _fit(
        model, device, data.train, epochs, batch_size, args.lr, args.seed, args.eager, trace
    )
    if trace is not None:
        traces.save(trace, args.trace)
        print(f"trace: {args.trace}")
    correct = _count_correct(model, device, data.test, batch_size)
    total = len(data.test.labels)
    print(f"test accuracy: {correct / total:.2%} ({correct:,} of {total:,})")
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


def _fit(
    model: layers.Module,
    device: bf.Device,
    split: datasets.Split,
    epochs: int,
    batch_size: int,
    lr: float,
    seed: int,
    eager: bool,
    trace: bf.Trace | None,
) -> float:
    """Train `model`, and return the samples a second."""
    optimizer = train.SGD(model.parameters(), lr=lr, momentum=0.9)

    def step(x: bf.Tensor, y: bf.Tensor) -> bf.Tensor:
        optimizer.zero_grad()
        loss = ops.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    run_step = step if eager else bf.capture(step)

    steps_per_epoch = len(split.labels) // batch_size
    steps = epochs * steps_per_epoch
    # Reading the newest loss would drain the device's queue, so read an older one.
    losses: deque[bf.Tensor] = deque(maxlen=_STEPS_BETWEEN_LOSS_READS)
    first_traced = max(0, min(_STEPS_BEFORE_TRACE, steps - _TRACED_STEPS))
    start = time.perf_counter()
    with (
        tqdm(total=steps, unit="step", desc=f"epoch 1/{epochs}") as bar,
        contextlib.ExitStack() as tracing,
    ):
        for index, (images, labels) in enumerate(_batches(split, epochs, batch_size, seed)):
            if trace is not None and index == first_traced:
                device.sync()  # or the trace would begin with a wait for steps that it lacks
                tracing.enter_context(trace)
            elif index == first_traced + _TRACED_STEPS:
                tracing.close()
            optimizer.lr = lr * (1 + math.cos(math.pi * index / steps)) / 2
            losses.append(
                run_step(bf.tensor(images, device=device), bf.tensor(labels, device=device))
            )
            if (index + 1) % _STEPS_BETWEEN_LOSS_READS == 0:
                bar.set_postfix(loss=_finite_loss(losses[0]), refresh=False)
            bar.set_description(f"epoch {index // steps_per_epoch + 1}/{epochs}", refresh=False)
            bar.update()
        device.sync()
        seconds = time.perf_counter() - start
        bar.set_postfix(loss=_finite_loss(losses[-1]))
    return steps * batch_size / seconds


def _batches(
    split: datasets.Split, epochs: int, batch_size: int, seed: int
) -> Iterator[datasets.Split]:
    """Full batches only, so every step has one shape. Each epoch leaves out other samples."""
    rng = np.random.default_rng(seed)
    for _ in range(epochs):
        order = rng.permutation(len(split.labels))
        for chosen in order[: len(order) - len(order) % batch_size].reshape(-1, batch_size):
            yield datasets.Split(split.images[chosen], split.labels[chosen])


def _finite_loss(loss: bf.Tensor) -> float:
    value = float(loss.item())
    if not math.isfinite(value):
        raise CommandError(f"training diverged: the loss is {value}; try a smaller --lr")
    return value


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

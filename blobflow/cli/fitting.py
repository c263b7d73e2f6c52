"""The training loop of `blobflow train`."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Iterator

import numpy as np
from tqdm import tqdm

import blobflow as bf
from blobflow import layers, ops, train
from blobflow.cli.datasets import Split
from blobflow.cli.errors import CommandError
from blobflow.cli.resuming import Flags, Progress, Saver

TRACED_STEPS = 3
_STEPS_BEFORE_TRACE = 5  # these tune kernels, record the step and fill the memory pools
_STEPS_BETWEEN_LOSS_READS = 10


def fit(
    model: layers.Module,
    optimizer: train.Optimizer,
    device: bf.Device,
    split: Split,
    progress: Progress,
    saver: Saver,
    eager: bool,
    trace: bf.Trace | None,
) -> float:
    """Train `model` for the epochs that are left, and return the samples a second."""

    def step(x: bf.Tensor, y: bf.Tensor) -> bf.Tensor:
        optimizer.zero_grad()
        loss = ops.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss.detach()

    run_step = step if eager else bf.capture(step)

    flags = progress.flags
    steps_per_epoch = len(split.labels) // flags.batch_size
    first, steps = progress.epochs_done * steps_per_epoch, flags.epochs * steps_per_epoch
    # Reading the newest loss would drain the device's queue, so read an older one.
    losses: deque[bf.Tensor] = deque(maxlen=_STEPS_BETWEEN_LOSS_READS)
    first_traced = max(first, min(first + _STEPS_BEFORE_TRACE, steps - TRACED_STEPS))
    start = time.perf_counter()
    with (
        tqdm(total=steps, initial=first, unit="step", desc=_title(progress)) as bar,
        contextlib.ExitStack() as tracing,
    ):
        for index, (images, labels) in enumerate(
            _batches(split, flags, progress.epochs_done), first
        ):
            if trace is not None and index == first_traced:
                device.sync()  # or the trace would begin with a wait for steps that it lacks
                tracing.enter_context(trace)
            elif index == first_traced + TRACED_STEPS:
                tracing.close()
            optimizer.lr = flags.lr * (1 + math.cos(math.pi * index / steps)) / 2
            losses.append(
                run_step(bf.tensor(images, device=device), bf.tensor(labels, device=device))
            )
            if (index + 1) % _STEPS_BETWEEN_LOSS_READS == 0:
                bar.set_postfix(loss=_finite_loss(losses[0]), refresh=False)
            bar.set_description(_title(progress), refresh=False)
            bar.update()
            if (index + 1) % steps_per_epoch == 0:
                progress.epochs_done += 1
                if saver.path is not None:  # a diverged run must not replace a good file
                    _finite_loss(losses[-1])
                    _check_finite_weights(model)
                    saver.save(progress)
        device.sync()
        seconds = time.perf_counter() - start
        bar.set_postfix(loss=_finite_loss(losses[-1]))
    return (steps - first) * flags.batch_size / seconds


def _title(progress: Progress) -> str:
    return f"epoch {progress.epochs_done + 1}/{progress.flags.epochs}"


def _batches(split: Split, flags: Flags, first_epoch: int) -> Iterator[Split]:
    """Full batches only, so every step has one shape. Each epoch leaves out other samples."""
    rng, batch_size = np.random.default_rng(flags.seed), flags.batch_size
    for epoch in range(flags.epochs):
        order = rng.permutation(len(split.labels))
        if epoch < first_epoch:
            continue  # drawn all the same, so that the later orders are those of a whole run
        for chosen in order[: len(order) - len(order) % batch_size].reshape(-1, batch_size):
            yield Split(split.images[chosen], split.labels[chosen])


def _finite_loss(loss: bf.Tensor) -> float:
    value = float(loss.item())
    if not math.isfinite(value):
        raise CommandError(f"training diverged: the loss is {value}; try a smaller --lr")
    return value


def _check_finite_weights(model: layers.Module) -> None:
    finite = [tensor.isfinite().all() for tensor in model.state_dict().values()]
    if not ops.stack(finite).all().item():
        raise CommandError("training diverged: the weights are not finite; try a smaller --lr")

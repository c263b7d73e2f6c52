"""Batches for a training loop, read and uploaded while earlier steps run."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from ..devices.arguments import as_count, as_seed
from ..devices.assumptions import outside_step
from ..devices.cpu import CPU, MAX_WORKERS, usable_cores
from ..devices.device import Device
from ..devices.registry import resolve
from ..scheduler import waiting
from .loading.batch import outcome, submit
from .loading.crop_flip import CropFlip
from .loading.feed import Feed
from .loading.order import Order, Shard
from .loading.reader import Reader, Transform
from .loading.sources import Source

__all__ = ["CropFlip", "Loader"]

# More threads than this mostly queue for the GIL.
DEFAULT_WORKERS = 8
MAX_PREFETCH = 1024


class _Workers(CPU):
    # Their Blobs overlap on purpose, and a read that fails leaves its batch unwritten.
    _may_be_checked = False


class Loader:
    """Each loop over it is one epoch of `dataset`, in batches of Tensors on `device`.

    `dataset` is an array, anything with `__len__` and `__getitem__`, or a tuple or dict of those
    with one entry for each sample. Samples are arrays, numbers, or tuples or dicts of them.
    `transform(sample, rng)` and then `batch_transform(batch, rng)` run on `workers` threads, up to
    `prefetch` batches ahead. With `world_size` ranks, each gets its part of every `batch_size`.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        device: Device | str | None = None,
        drop_last: bool = False,
        seed: int = 0,
        transform: Transform | None = None,
        batch_transform: Transform | None = None,
        workers: int | None = None,
        prefetch: int = 4,
        rank: int = 0,
        world_size: int = 1,
    ) -> None:
        for name, function in (("transform", transform), ("batch_transform", batch_transform)):
            if function is not None and not callable(function):
                raise TypeError(f"{name} must be callable, not {function!r}")
        if isinstance(transform, CropFlip):
            raise TypeError("CropFlip works on whole batches: pass it as batch_transform")
        if not isinstance(shuffle, (bool, np.bool_, int)):  # a device, say
            raise TypeError(f"shuffle must be True or False, not {shuffle!r}")
        world_size = as_count("world_size", world_size)
        self._dataset, self._source = dataset, Source(dataset)
        self._settings = Order(
            samples=0,
            batch_size=as_count("batch_size", batch_size),
            shuffle=bool(shuffle),
            drop_last=bool(drop_last),
            seed=as_seed(seed),
            rank=as_count("rank", rank, 0, world_size - 1),
            world_size=world_size,
        )
        self._transforms = transform, batch_transform
        workers = min(len(usable_cores()), DEFAULT_WORKERS) if workers is None else workers
        self._worker_count = as_count("workers", workers, 1, MAX_WORKERS)
        self._prefetch = as_count("prefetch", prefetch, 1, MAX_PREFETCH)
        self._device = resolve(device)
        self._epoch = 0
        self._workers: CPU | None = None
        self._reader: Reader | None = None
        self._head_start: dict[tuple[int, Order], Feed] = {}  # at most one, by epoch and order

    @property
    def dataset(self) -> Any:
        return self._dataset

    @property
    def batch_size(self) -> int:
        """That of all ranks together."""
        return self._settings.batch_size

    @property
    def device(self) -> Device:
        return self._device

    @property
    def epoch(self) -> int:
        """The epoch that the next loop gives. Starting a loop adds one; set it to resume."""
        return self._epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self._epoch = as_count("epoch", epoch, 0, 2**32 - 1)

    def __len__(self) -> int:
        """The steps of an epoch, which are the same on every rank."""
        return self._order().steps

    def __iter__(self) -> Iterator[Any]:
        self._epoch += 1
        return self._batches(self._epoch - 1, self._order())

    def close(self) -> None:
        """Forget what was read ahead, and end the threads. A later loop starts afresh."""
        workers, self._workers, self._reader, self._head_start = self._workers, None, None, {}
        if workers is not None:
            workers._queue.drop_queued()
            workers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _order(self) -> Order:
        return self._settings._replace(samples=len(self._source))

    def _batches(self, epoch: int, order: Order) -> Iterator[Any]:
        if not order.steps:
            return
        feed = self._head_start.pop((epoch, order), None)
        self._head_start = {}
        feed = feed or self._start(epoch, order)
        try:
            for _ in range(order.steps - 1):
                yield feed.take()
            last = [feed.take()]  # in a list, so that this frame does not keep the batch
        except BaseException:
            feed.stop()
            raise
        # Before the last batch is out, since a loop over `zip` may not ask again.
        self._head_start = {(epoch + 1, order): feed}
        del feed
        yield last.pop()

    @outside_step()
    def _start(self, epoch: int, order: Order) -> Feed:
        waiting.check_may_wait(self._device._queue)
        if self._workers is None or self._workers.closed:
            # `prefetch` is their limit. Their own would make `exec` wait for reads far ahead.
            self._workers = _Workers(self._worker_count, max_pending=2**60, max_pending_bytes=2**60)
        if self._reader is None:
            size = order.largest_shard
            trial = Shard(np.arange(min(size, 2)), slice(0, size), size, order.seed, 0, 0)
            arguments = (self._source, *self._transforms, trial)
            task = submit(self._workers, "read first sample", lambda ctx: Reader(*arguments))
            self._reader = outcome(task)
        reader = copy.copy(self._reader)  # each feed stops on its own
        return Feed(reader, order, epoch, self._workers, self._device, self._prefetch)

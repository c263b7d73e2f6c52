"""A recording with inputs and outputs: fixed Blobs that each replay copies into and out of."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ...scheduler.origins import user_origin
from ...scheduler.terms import OVERWRITE, READ
from ..blob import Blob
from ..device import submit_put_off_readers_of
from ..storage import Storage
from .recorder import Step
from .recording import Recording

Source = tuple[Blob, int]  # and the offset in it, in bytes

_BYTE = np.dtype(np.uint8)


class Replayer:
    def __init__(self, recording: Recording, inputs: list[Blob], outputs: list[Blob]) -> None:
        self.recording = recording
        self.inputs = inputs
        self.outputs = outputs
        self.owners = [*recording.owners, *inputs, *outputs]
        self.graph = graph = recording.graph
        if graph is None or any(blob.device is not graph.device for blob in (*inputs, *outputs)):
            self.graph = None
            return
        # Then the copies are in the graph's task, which saves most of the host's time.
        filled = [blob.storage for blob in (*inputs, *recording.arenas)]
        self.accesses = graph.accesses | dict.fromkeys(filled, OVERWRITE)
        for blob in outputs:
            self.accesses.setdefault(blob.storage, READ)

    def run(self, sources: Sequence[Source]) -> list[Blob]:
        """Replay with the inputs filled from `sources`. Returns copies of the outputs."""
        submit_put_off_readers_of(self.recording.written)
        graph = self.graph
        if graph is None:
            for (source, offset), port in zip(sources, self.inputs, strict=True):
                fill(port, source, offset)
            self.recording.submit()
            return [port.to(port.device) for port in self.outputs]

        accesses = self.accesses.copy()
        before, after, results = [], [], []
        owners: list[Any] = [self.owners]
        for (source, offset), port in zip(sources, self.inputs, strict=True):
            accesses.setdefault(source.storage, READ)
            owners.append(source.lease)
            before.append((port.storage, source.storage, offset))
        for port in self.outputs:
            result = graph.device._new_blob(port.shape, port.dtype)
            accesses[result.storage] = OVERWRITE
            after.append((result.storage, port.storage, 0))
            owners.append(result.lease)
            results.append(result)
        launch: Any = graph.fn
        fn = partial(launch.launch, before, after)
        graph.device._submit_recorded(graph, fn, accesses, owners)
        return results


def fill(port: Blob, source: Blob, offset: int) -> None:
    device = port.device
    move = np.copyto if device._launcher is None else device._launcher.driver.copy
    fn = partial(_fill, move, port.storage, source.storage, offset)
    accesses: Any = {port.storage: OVERWRITE, source.storage: READ}
    Step(device, fn, "copy input", user_origin(), accesses).submit([port.lease, source.lease])


def _fill(move: Any, port: Storage, source: Storage, offset: int, ctx: Any) -> None:
    target, whole = (storage.array().reshape(-1).view(_BYTE) for storage in (port, source))
    move(target, whole[offset : offset + port.nbytes])

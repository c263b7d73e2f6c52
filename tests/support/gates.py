"""Ways to hold tasks back, so that tests decide the order without sleeping."""

import contextlib
import threading
import time

import blobflow as bf

# Only a test that is about to fail waits this long.
TIMEOUT = 30
# For a wait that is meant to run out.
MOMENT = 0.02


class Gate:
    """A task function that blocks until the `with` block ends. Not for CUDA: see `held`."""

    def __init__(self):
        self.entered = threading.Event()
        self.opened = threading.Event()

    def __call__(self, ctx):
        self.entered.set()
        assert self.opened.wait(TIMEOUT), "the gate was never opened"

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.open()

    def open(self):
        self.opened.set()

    def wait_until_entered(self):
        assert self.entered.wait(TIMEOUT), "the gate's task never started"


@contextlib.contextmanager
def held(*blobs):
    """Keep every later task on `blobs` waiting, on any kind of device, by a CPU task upstream."""
    with bf.CPU(1) as keeper, Gate() as gate:
        keeper.exec(gate, writes=blobs)
        yield gate


def keep_stream_busy(ctx, seconds=0.05):
    """Open a race window on a GPU. Simulated streams stand still until somebody waits anyway."""
    if ctx.on_cuda:
        from blobflow.devices.cuda.stream import delay

        delay(seconds)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.001)

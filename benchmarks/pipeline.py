"""A pipeline of one-worker CPU stages: its speed-up, its activation memory and its idle share.

python benchmarks/pipeline.py [--width N] [--rows N] [--runs N]
"""

import argparse
import contextlib
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import blobflow as bf
from blobflow import layers, ops
from blobflow.train import Pipeline

SCHEDULES = ("gpipe", "1f1b", "zero-bubble")
WHOLE, PARTS = "one device, whole batch", "one device, micro-batches"
LAYERS = 8
Step = Callable[[], bf.Tensor]


def make_stages(count: int, width: int) -> list[layers.Module]:
    """The same weights for any count."""
    bf.manual_seed(0)
    blocks = [layers.Sequential(layers.Linear(width, width), layers.ReLU()) for _ in range(LAYERS)]
    for block in blocks:  # keeps the gradients of the first layers large enough to compare
        layers.init.kaiming_normal_(block[0].weight)
    each = LAYERS // count
    return [layers.Sequential(*blocks[at : at + each]) for at in range(0, LAYERS, each)]


def make_batch(rows: int, width: int, device: bf.Device) -> tuple[bf.Tensor, bf.Tensor]:
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((rows, width), np.float32), rng.integers(0, width, rows)
    return bf.tensor(x, device), bf.tensor(y, device)


def plain_step(model: layers.Module, x: bf.Tensor, y: bf.Tensor, parts: int) -> bf.Tensor:
    size, total = len(x) // parts, 0.0
    for at in range(0, len(x), size):
        loss = ops.cross_entropy(model(x[at : at + size]), y[at : at + size]) / parts
        loss.backward()
        total = loss.detach() + total
    return total


def finished(model: layers.Module, step: Step) -> bf.Tensor:
    model.zero_grad()
    loss = step()
    for parameter in model.parameters():
        parameter.grad.blob.wait()
    return loss


def outcome(model: layers.Module, step: Step) -> list[np.ndarray]:
    return [finished(model, step).numpy(), *(p.grad.numpy() for p in model.parameters())]


def check(name: str, model: layers.Module, step: Step, expected: list[np.ndarray]) -> None:
    # Products of another size round differently, and a few values then cross a ReLU.
    tolerance = 1e-2 if name == WHOLE else 1e-5
    for one, other in zip(outcome(model, step), expected, strict=True):
        if not np.linalg.norm(one - other) <= tolerance * np.linalg.norm(other):
            raise SystemExit(f"{name} does not give the loss and gradients of a plain loop")


@contextlib.contextmanager
def one_worker_devices(count: int) -> Iterator[list[bf.Device]]:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(bf.CPU(1)) for _ in range(count)]


def print_speed(width: int, rows: int, runs: int) -> None:
    microbatches = 8
    with one_worker_devices(2) as devices:
        x, y = make_batch(microbatches * rows, width, devices[0])
        whole = make_stages(1, width)[0].to(devices[0])
        cases = {
            WHOLE: (whole, partial(plain_step, whole, x, y, 1)),
            PARTS: (whole, partial(plain_step, whole, x, y, microbatches)),
        }
        for schedule in SCHEDULES:
            pipeline = Pipeline(make_stages(2, width), devices, microbatches, schedule)
            cases[schedule] = pipeline, partial(pipeline.step, x, y, ops.cross_entropy)
        expected = outcome(*cases[PARTS])
        for name, case in cases.items():
            check(name, *case, expected)

        seconds = {name: [] for name in cases}
        summaries = {name: [] for name in SCHEDULES}
        for _ in range(runs):  # in turns, so that a noisy moment meets all
            for name, case in cases.items():
                start = time.perf_counter()
                finished(*case)
                seconds[name].append(time.perf_counter() - start)
            for name in SCHEDULES:
                with bf.trace() as trace:
                    finished(*cases[name])
                summaries[name].append(trace.summary())

    medians = {name: statistics.median(times) for name, times in seconds.items()}
    best_alone = min(median for name, median in medians.items() if name not in SCHEDULES)
    print(f"Two stages, {microbatches} micro-batches of {rows} x {width}, median of {runs} runs.")
    print("The target is 1.5 times. Whole passes in turn allow 1.78, with 11% idle.\n")
    print("| Step | ms | Speed-up | Idle share | Work over critical path |\n|---|---|---|---|---|")
    for name, median in medians.items():
        figures = "| |"
        if traced := summaries.get(name):
            idle = statistics.median(summary.idle_share for summary in traced)
            bound = statistics.median(summary.best_speedup for summary in traced)
            figures = f"{idle:.1%} | {bound:.2f} |"
        print(f"| {name} | {median * 1e3:.0f} | {best_alone / median:.2f} | {figures}")


def peak_bytes(model: layers.Module, step: Step) -> int:
    """What a step allocates at most, beside the weights, the batch and earlier gradients."""
    tracemalloc.start()
    try:
        step()
        for parameter in model.parameters():
            parameter.grad.blob.wait()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def print_memory(width: int, rows: int) -> None:
    stages, microbatches, peaks = 4, 16, {}
    with one_worker_devices(stages) as devices:
        x, y = make_batch(microbatches * rows, width, devices[0])
        whole = make_stages(1, width)[0].to(devices[0])
        expected = outcome(whole, partial(plain_step, whole, x, y, microbatches))
        for recompute in (False, True):
            for schedule in SCHEDULES:
                name = f"{schedule}, recomputed" if recompute else schedule
                parts = make_stages(stages, width)
                pipeline = Pipeline(parts, devices, microbatches, schedule, recompute=recompute)
                step = partial(pipeline.step, x, y, ops.cross_entropy)
                check(name, pipeline, step, expected)
                peaks[name] = peak_bytes(pipeline, step)
    print(f"\n{stages} stages, {microbatches} micro-batches of {rows} x {width}, by tracemalloc.")
    print("The target for 1f1b is at most 0.4 of gpipe.\n")
    print("| Schedule | Peak MiB | Of gpipe |\n|---|---|---|")
    for name, peak in peaks.items():
        print(f"| {name} | {peak / 2**20:.1f} | {peak / peaks['gpipe']:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--width", type=int, default=512, help="of each linear layer")
    parser.add_argument("--rows", type=int, default=512, help="in a micro-batch")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    print_speed(options.width, options.rows, options.runs)
    print_memory(options.width, options.rows)


if __name__ == "__main__":
    main()

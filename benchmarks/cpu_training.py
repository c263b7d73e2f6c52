"""A float32 training step on the CPU: blobflow beside PyTorch at its best, in one run.

    [taskset -c 0,1] python benchmarks/cpu_training.py [CASE ...]

It uses the cores that it may run on. PyTorch gets the fastest of its layouts, optimizer
implementations and thread counts, and runs with and without torch.compile. Each side has a process
of its own, and sleeps in the other's turn: in one process they would share the allocator, and
PyTorch's threads spin after their work.
"""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from contenders import CASES as GPU_CASES
from contenders import LEARNING_RATE, MOMENTUM, Case, torch_model
from cpu_parts.timing import CORES, fastest

CASES = {
    "mlp": GPU_CASES["mlp"],
    "cnn": GPU_CASES["cnn"],
    "resnet18": Case("resnet18", (32, 3, 32, 32), 10),
    "depthwise": Case("depthwise", (32, 32, 28, 28), 10),
}
RUNS, RUN_SECONDS, TRIAL_SECONDS = 7, 0.4, 0.15
REST_SECONDS = 0.25  # longer than OpenMP's threads spin
CHECKED_STEPS = 5
TOLERANCE = 0.02  # of the change in PyTorch's loss, so a step that learns nothing cannot pass
OURS, THEIRS = ("plain", "captured"), ("eager", "compiled")

Weights = dict[str, np.ndarray]


def depthwise_block(nn: Any, channels: int, classes: int) -> Any:
    """MobileNet's inverted bottleneck and a classifier, from either library's layers."""
    wide = 4 * channels
    return nn.Sequential(
        *(nn.Conv2d(channels, wide, 1, bias=False), nn.BatchNorm2d(wide), nn.ReLU()),
        nn.Conv2d(wide, wide, 3, padding=1, groups=wide, bias=False),
        *(nn.BatchNorm2d(wide), nn.ReLU()),
        *(nn.Conv2d(wide, channels, 1, bias=False), nn.BatchNorm2d(channels)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)),
    )


def torch_resnet18(classes: int) -> Any:
    """With our parameter names. It is written out so that torchvision is not needed."""
    from torch import nn

    class Block(nn.Module):
        def __init__(self, inputs: int, width: int) -> None:
            super().__init__()
            stride = width // inputs
            self.conv1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
            self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
            self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
            self.downsample = nn.Sequential()
            if stride > 1:
                self.downsample.append(nn.Conv2d(inputs, width, 1, stride, bias=False))
                self.downsample.append(nn.BatchNorm2d(width))

        def forward(self, x: Any) -> Any:
            out = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
            return out.add_(self.downsample(x)).relu_()

    model, widths = nn.Sequential(), (64, 64, 128, 256, 512)
    model.conv1, model.bn1 = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64)
    model.relu = nn.ReLU()
    for level, (inputs, width) in enumerate(itertools.pairwise(widths), 1):
        model.add_module(f"layer{level}", nn.Sequential(Block(inputs, width), Block(width, width)))
    model.pool, model.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    model.fc = nn.Linear(widths[-1], classes)
    return model


class Contender:
    step: Callable[[], Any]
    wait: Callable[[], object]

    def losses(self) -> list[float]:
        return [self.step().item() for _ in range(CHECKED_STEPS)]

    def milliseconds(self, seconds: float) -> float:
        """For each step of a run that lasts about `seconds`, after one that warms the caches."""
        return self._time(max(1, round(seconds / self._time(1)))) * 1e3

    def _time(self, steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            self.step()
        self.wait()
        return (time.perf_counter() - start) / steps


class Blobflow(Contender):
    def __init__(self, case: Case, captured: bool) -> None:
        import blobflow as bf
        from blobflow import layers, ops, train
        from blobflow.layers import models

        bf.manual_seed(0)
        if case.model == "depthwise":
            model = depthwise_block(layers, case.shape[1], case.classes)
        else:
            model = models.build(case.model, case.shape[1:], case.classes)
        self.weights = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
        device = bf.device("cpu")
        optimizer = train.SGD(model.parameters(), LEARNING_RATE, MOMENTUM)
        images, labels = (bf.tensor(array, device) for array in case.data())
        images = images.contiguous("channels_last")

        def step(x: bf.Tensor, y: bf.Tensor) -> bf.Tensor:
            optimizer.zero_grad()
            loss = ops.cross_entropy(model(x), y)
            loss.backward()
            optimizer.step()
            return loss

        function = bf.capture(step) if captured else step
        self.step, self.wait = lambda: function(images, labels), device.sync


class PyTorch(Contender):
    def __init__(
        self, case: Case, weights: Weights, layout: str, update: str, threads: int, compiled: bool
    ) -> None:
        import torch

        torch.set_num_threads(threads)
        if case.model == "depthwise":
            model = depthwise_block(torch.nn, case.shape[1], case.classes)
        else:
            model = torch_resnet18(case.classes) if case.model == "resnet18" else torch_model(case)
        for layer in model.modules():
            if isinstance(layer, torch.nn.ReLU):
                layer.inplace = True
        model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        model.to(memory_format=getattr(torch, layout))
        how = {"foreach": False} if update == "plain" else {update: True}
        optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, MOMENTUM, **how)
        images, labels = (torch.tensor(array) for array in case.data())
        images = images.to(memory_format=getattr(torch, layout))

        def forward() -> Any:
            return torch.nn.functional.cross_entropy(model(images), labels)

        loss_of = torch.compile(forward, dynamic=False) if compiled else forward

        def step() -> Any:
            optimizer.zero_grad()
            loss = loss_of()
            loss.backward()
            optimizer.step()
            return loss

        self.step, self.wait = step, lambda: None


# What follows runs in the two processes, each of which keeps its contenders here.
_contenders: dict[str, Contender] = {}


def _start_ours(case: Case) -> tuple[Weights, dict[str, list[float]]]:
    for name in OURS:
        _contenders[name] = ours = Blobflow(case, name == "captured")
    return ours.weights, {name: _contenders[name].losses() for name in OURS}


def _start_pytorch(case: Case, weights: Weights, cores: int) -> tuple[str, dict[str, list[float]]]:
    """Choose each setting in turn, by the better of two trials of every candidate."""
    import torch

    choices = {
        "layout": ("channels_last", "contiguous_format"),
        "update": ("fused", "foreach", "plain"),
        "threads": [cores >> halvings for halvings in range(cores.bit_length())],
    }

    def trial(settings: dict[str, Any]) -> float:
        contender = PyTorch(case, weights, **settings, compiled=False)
        contender.step()
        return min(contender.milliseconds(TRIAL_SECONDS) for _ in range(2))

    best = {name: options[0] for name, options in choices.items()}
    least = trial(best)
    for name, options in choices.items():
        for option in options[1:]:
            if (milliseconds := trial(best | {name: option})) < least:
                best, least = best | {name: option}, milliseconds
    for name in THEIRS:
        _contenders[name] = PyTorch(case, weights, **best, compiled=name == "compiled")
    setting = "{layout}, {update} SGD, {threads} threads".format(**best)
    return f"{torch.__version__}, {setting}", {name: _contenders[name].losses() for name in THEIRS}


def _measure(name: str) -> float:
    milliseconds = _contenders[name].milliseconds(RUN_SECONDS)
    time.sleep(REST_SECONDS)
    return milliseconds


def compare(case: Case, cores: int) -> tuple[str, dict[str, list[float]]]:
    """PyTorch's setting, and everybody's milliseconds in each run."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as ours, ProcessPoolExecutor(1, spawn) as theirs:
        weights, losses = ours.submit(_start_ours, case).result()
        setting, their_losses = theirs.submit(_start_pytorch, case, weights, cores).result()
        expected = their_losses["eager"]
        for name, found in (losses | their_losses).items():
            if not np.allclose(found, expected, 0, TOLERANCE * np.ptp(expected)):
                raise SystemExit(f"{case.model}, {name}: losses {found}, but PyTorch's {expected}")
        times: dict[str, list[float]] = {name: [] for name in (*THEIRS, *OURS)}
        for _ in range(RUNS):  # in turn, so that a drift of the machine is shared
            for name, runs in times.items():
                runs.append((ours if name in OURS else theirs).submit(_measure, name).result())
    return setting, times


def _spread(values: list[float]) -> str:
    return f"{statistics.median(values):8.2f} ({min(values):.2f}-{max(values):.2f})"


def run(names: Sequence[str] = tuple(CASES)) -> None:
    print(f"Training step, float32, {CORES} cores: median (range) of {RUNS} runs")
    print(f"{'':22}{'ms':>8}{'':22}PyTorch's best / ours")
    for name in names:
        setting, times = compare(CASES[name], CORES)
        print(f"{name:11}PyTorch {setting}")
        for mode in THEIRS:
            print(f"{'':11}{mode:11}{_spread(times[mode])}")
        best = fastest(times[mode] for mode in THEIRS)
        for mode in OURS:
            ratios = [a / b for a, b in zip(best, times[mode], strict=True)]
            print(f"{'':11}{mode:11}{_spread(times[mode]):30}{_spread(ratios).strip()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    names = parser.parse_args().cases or list(CASES)
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"unknown cases {unknown}; there are {', '.join(CASES)}")
    run(names)


if __name__ == "__main__":
    main()

"""A language model's training step: blobflow's replay beside PyTorch at its best, in one run.

    python benchmarks/language.py [MODEL ...] [--device cpu] [--cold] [--profile]

On a GPU the step is in bfloat16, and PyTorch has torch.compile and one CUDA graph. On the CPU it is
in float32, beside PyTorch eager and compiled. Each model runs in a process of its own.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from importlib.util import find_spec
from typing import Any

from contenders import as_cuda_graph
from cpu_parts.timing import CORES
from language_models import MODELS, Config, build
from training import CACHES
from turns import CHECKED_STEPS, STEPS, disagreeing, print_times, time_in_turns

import blobflow as bf
from blobflow import train

ADAMW = {"lr": 1e-4, "betas": (0.9, 0.95), "weight_decay": 0.1}
PRECISION = {"cuda:0": "bfloat16", "cpu": "float32"}
TORCH_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
FIRST_STEPS = 4  # `as_cuda_graph` takes three, and then comes its first replay
PROFILED_STEPS, PROFILED_ROWS = 3, 40


class Blobflow:
    def __init__(self, config: Config, device: str) -> None:
        self.device = bf.device(device)
        self.wait = self.device.sync
        model = build(config, bf).to(self.device)
        optimizer = train.AdamW(model.parameters(), **ADAMW)
        self.inputs = [bf.tensor(array, self.device) for array in config.data()]
        precision = PRECISION[device]

        @bf.capture
        def step(tokens: bf.Tensor, targets: bf.Tensor) -> bf.Tensor:
            optimizer.zero_grad()
            with bf.precision(precision):
                loss = model(tokens, targets)
            loss.backward()
            optimizer.step()
            return loss

        self.function = step
        self.wait()
        start = time.perf_counter()
        for _ in range(3):  # a plain call, a recording and a replay
            self.step()
        self.wait()
        self.start_seconds = time.perf_counter() - start
        for _ in range(3, FIRST_STEPS):
            self.step()
        self.wait()

    def step(self) -> Any:
        return self.function(*self.inputs)

    def figures(self) -> str:
        memory, stats = self.device.stats(), self.function.stats()
        tasks = f"{stats['tasks']} tasks ({stats['live_tasks']} live)"
        if isinstance(self.device, bf.CPU):
            return f"{stats['planned_bytes'] / 2**20:.0f} MiB of temporaries, {tasks}"
        peak = memory["peak_memory_reserved"] + memory["workspace_reserved"]
        held = memory["memory_reserved"] + memory["workspace_reserved"]
        return f"{_memory(peak, held)}, {tasks}"


class PyTorch:
    def __init__(self, config: Config, device: str, compiled: bool) -> None:
        import torch

        self.gpu = gpu = device != "cpu"
        self.wait = torch.cuda.synchronize if gpu else lambda: None
        if not gpu:
            torch.set_num_threads(CORES)  # as many as we use, whatever OMP_NUM_THREADS says
        model = build(config, torch).to(device)
        optimizer = torch.optim.AdamW(model.parameters(), **ADAMW, fused=True, capturable=gpu)
        inputs = [torch.from_numpy(array).to(device) for array in config.data()]

        def forward(tokens: Any, targets: Any) -> Any:
            if not gpu:
                return model(tokens, targets)
            with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
                return model(tokens, targets)

        if compiled:
            forward = torch.compile(forward, dynamic=False, fullgraph=True)

        def step() -> Any:
            optimizer.zero_grad()
            loss = forward(*inputs)
            loss.backward()
            optimizer.step()
            return loss.detach()

        self.wait()
        start = time.perf_counter()
        self.step = as_cuda_graph(step) if gpu else step
        self.step()
        self.wait()
        self.start_seconds = time.perf_counter() - start
        for _ in range(0 if gpu else FIRST_STEPS - 1):
            self.step()

    def figures(self) -> str:
        import torch

        if not self.gpu:
            return f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads"
        torch.cuda.empty_cache()  # of what the steps before the graph left
        memory = _memory(torch.cuda.max_memory_allocated(), torch.cuda.memory_reserved())
        return f"{memory}, PyTorch {torch.__version__}, {torch.cuda.get_device_name()}"


def _memory(peak: int, held: int) -> str:
    return f"peak {peak / 2**20:.0f} MiB, holds {held / 2**20:.0f} MiB"


def _started(name: str, contender: Any) -> Any:
    print(f"  {name}: ready after {contender.start_seconds:.1f} s, {contender.figures()}")
    return contender


def compare(config: Config, args: argparse.Namespace) -> bool:
    """Print the figures of one model, and return whether they can be trusted."""
    gpu = args.device != "cpu"
    ours = _started("replay", Blobflow(config, args.device))
    rivals = {}  # each with whether it is compiled
    if not args.only:
        if args.no_compile or not gpu:
            rivals["torch graph" if gpu else "torch eager"] = False
        if not args.no_compile:
            rivals["torch compiled"] = True
    contenders = {"replay": ours}
    for name, compiled in rivals.items():
        contenders[name] = _started(name, PyTorch(config, args.device, compiled))

    losses = {
        name: [contender.step().item() for _ in range(CHECKED_STEPS)]
        for name, contender in contenders.items()
    }
    for name, found in losses.items():
        print(f"  {name}: the loss goes from {found[0]:.4f} to {found[-1]:.4f}")
    # Without a rival, this checks only that our loss falls.
    expected = losses[next(iter(rivals), "replay")]
    if wrong := disagreeing(losses, expected, PRECISION[args.device]):
        print(f"  THE LOSSES DISAGREE for {', '.join(wrong)}: {losses}")

    before = ours.function.stats()
    times = time_in_turns(contenders, STEPS if gpu else 5)
    print_times(times, [(name, "replay") for name in rivals])
    stats = ours.function.stats()
    replayed = all(stats[key] == before[key] for key in ("plain_calls", "recordings", "reruns"))
    if not replayed:
        print(f"  NOT EVERY TIMED STEP WAS A REPLAY: {stats}")
    if args.profile:
        _print_tasks(ours)
        if gpu and find_spec("torch"):
            for name, contender in contenders.items():
                _print_kernels(name, contender)
    return replayed and not wrong


def _profiled_steps(contender: Any) -> None:
    for _ in range(PROFILED_STEPS):
        contender.step()
    contender.wait()


def _print_tasks(ours: Blobflow) -> None:
    with bf.trace() as trace:
        _profiled_steps(ours)
    _print_profile("replay's tasks", [(task.name, task.duration) for task in trace.tasks])


def _print_kernels(name: str, contender: Any) -> None:
    """PyTorch's profiler sees every kernel of the process, ours too."""
    import torch

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        _profiled_steps(contender)
    kernels = [
        (event.name, event.time_range.elapsed_us() / 1e6)
        for event in profile.events()
        if event.device_type == torch.autograd.DeviceType.CUDA
    ]
    _print_profile(f"{name}'s kernels", kernels)


def _print_profile(title: str, durations: list[tuple[str, float]]) -> None:
    """The costliest names, for one step. What runs side by side counts in full for each."""
    counts, totals = Counter(name for name, _ in durations), Counter()
    for name, seconds in durations:
        totals[name] += seconds * 1e3 / PROFILED_STEPS
    print(f"\n  {title}: {len(durations) / PROFILED_STEPS:.0f}, {totals.total():.2f} ms in all")
    for name, milliseconds in totals.most_common(PROFILED_ROWS):
        print(f"  {milliseconds:8.3f} ms {counts[name] / PROFILED_STEPS:5.0f} x {name[:80]}")


def _run_apart(name: str, cold: bool) -> int:
    command = [sys.executable, "-u", __file__, *sys.argv[1:], "--job", name]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as empty:
        caches = {key: f"{empty}/{key}" for key in CACHES + TORCH_CACHES} if cold else {}
        return subprocess.run(command, env=os.environ | caches, check=False).returncode


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--device", choices=PRECISION, default="cuda:0")
    parser.add_argument("--only", choices=["blobflow"], help="leave PyTorch out")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument("--cold", action="store_true", help="start both with empty caches")
    parser.add_argument("--warm", choices=MODELS, help="only fill torch.compile's cache")
    parser.add_argument("--profile", action="store_true", help="list the costliest kernels")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := [name for name in args.models if name not in MODELS]:
        parser.error(f"unknown models {unknown}; there are {', '.join(MODELS)}")
    if args.warm:
        # Others may be using the GPU, so what Inductor measures now is not kept.
        os.environ["TORCHINDUCTOR_AUTOTUNE_LOCAL_CACHE"] = "0"
        _started(f"{args.warm}, torch compiled", PyTorch(MODELS[args.warm], args.device, True))
        return 0
    if args.job:
        caches = "empty caches" if args.cold else "caches as found"
        print(f"\n{args.job}: {args.device}, {PRECISION[args.device]}, {caches}")
        return int(not compare(MODELS[args.job], args))
    names = args.models or (["small-llama"] if args.device == "cpu" else ["gpt2", "llama"])
    if failed := [name for name in names if _run_apart(name, args.cold)]:
        print(f"\nFAILED: {', '.join(failed)}")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

"""What fusion gains: chains of elementwise ops and sums, replayed and called plainly.

    python benchmarks/fusion.py [--device cuda:0]

On a GPU it also gives each kind of kernel's bandwidth, as a share of a device copy's. Only the
bytes of the inputs and the result count, so a step that is not fused gets a small share.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from turns import print_times, time_in_turns

import blobflow as bf

CHAIN_SHAPE, LARGE_SHAPE = (4 * 2**20,), (16384, 8192)

Formula = Callable[[Any, Any], Any]  # of two Tensors, or of two NumPy arrays


class Contender(NamedTuple):
    step: Callable[[], Any]
    wait: Callable[[], object]


def chain(x: Any, y: Any) -> Any:
    return abs((x * y + 1.5) * x - y) * 0.5 + x


KERNELS: dict[str, Formula] = {
    "pointwise": chain,
    "row sum": lambda x, y: (x * y).sum(1),
    "column sum": lambda x, y: (x * y).sum(0),
}


def _arrays(shape: tuple[int, ...]) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.random(shape, "float32") for _ in range(2)]


def _checked(step: Callable[[], Any], expected: np.ndarray, device: bf.Device) -> Contender:
    for _ in range(2):
        step().zero_()  # so that the third call, a replay, has to write the result itself
    if not np.allclose(step().numpy(), expected, rtol=1e-4, atol=1e-5):
        raise SystemExit("THE RESULT IS WRONG")
    return Contender(step, device.sync)


def _in_place(formula: Formula, x: bf.Tensor, y: bf.Tensor, expected: np.ndarray) -> Contender:
    """A replay with no argument to copy in, and no result to copy out."""
    out = bf.zeros(expected.shape, x.device)

    @bf.capture
    def store() -> None:
        out.copy_(formula(x, y))

    def step() -> bf.Tensor:
        store()
        return out

    return _checked(step, expected, x.device)


def time_chain(device: bf.Device) -> None:
    arrays = _arrays(CHAIN_SHAPE)
    x, y = (bf.tensor(array, device) for array in arrays)
    expected = chain(*arrays)
    contenders = {
        "plain call": _checked(partial(chain, x, y), expected, device),
        "replay": _checked(partial(bf.capture(chain), x, y), expected, device),
        "replay in place": _in_place(chain, x, y, expected),
    }
    print(f"Seven elementwise ops on {expected.size:,} float32, on {device.name}")
    pairs = [("plain call", "replay"), ("plain call", "replay in place")]
    print_times(time_in_turns(contenders), pairs)


def _device_copy(nbytes: int) -> Contender:
    import cupy

    source, target = (cupy.ones(nbytes // 4, "float32") for _ in range(2))
    step = partial(target.data.copy_from_device_async, source.data, nbytes)
    return Contender(step, cupy.cuda.runtime.deviceSynchronize)


def time_kernels(device: bf.Device) -> None:
    arrays = _arrays(LARGE_SHAPE)
    x, y = (bf.tensor(array, device) for array in arrays)
    nbytes = arrays[0].nbytes
    contenders, moved = {"device copy": _device_copy(nbytes)}, {"device copy": 2 * nbytes}
    for name, formula in KERNELS.items():
        expected = formula(*arrays)
        contenders[name] = _in_place(formula, x, y, expected)
        moved[name] = 2 * nbytes + expected.nbytes
    times = {name: statistics.median(runs) for name, runs in time_in_turns(contenders).items()}
    rates = {name: moved[name] / times[name] / 1e6 for name in times}
    print(f"Replays on two float32 inputs of {LARGE_SHAPE}")
    for name, rate in rates.items():
        share = rate / rates["device copy"]
        print(f"  {name:15} {times[name]:8.3f} ms {rate:6.0f} GB/s {share:5.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=["cpu", "cuda:0"], default="cpu")
    args = parser.parse_args()
    device = bf.device(args.device)
    time_chain(device)
    if args.device != "cpu":
        time_kernels(device)


if __name__ == "__main__":
    main()

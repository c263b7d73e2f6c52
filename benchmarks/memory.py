"""Resident memory from 100,000 to 1,000,000 tasks. It reads /proc, and so needs Linux.

python benchmarks/memory.py [--device cpu|sim|cuda:0] [--check-races]
"""

import argparse
import contextlib
import os
import sys
from pathlib import Path

import numpy as np

import blobflow as bf

MARKS = (100_000, 250_000, 500_000, 1_000_000)
ALLOWED_MEGABYTES = 10


def nothing(ctx: bf.Context) -> None:
    pass


def resident_megabytes() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure(device: bf.Device, role: str) -> list[float]:
    """Nothing waits on the way, so the tasks that are pending count too."""
    declared = {role: [device.upload(np.zeros(16))]}
    readings, submitted = [], 0
    for mark in MARKS:
        for _ in range(mark - submitted):
            device.exec(nothing, **declared)
        submitted = mark
        readings.append(resident_megabytes())
    device.sync()
    return readings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--check-races", action="store_true", help="under the race checker")
    args = parser.parse_args()
    device = bf.device(args.device)

    print(f"| MB on {device} after |", *(f"{mark:,} tasks |" for mark in MARKS), "growth |")
    print("|---" * (len(MARKS) + 2) + "|")
    growths = []
    for name, role in (("a chain", "writes"), ("readers of one Blob", "reads")):
        with bf.testing.check_races() if args.check_races else contextlib.nullcontext():
            readings = measure(device, role)
        growths.append(max(readings) - readings[0])
        print(f"| {name} |", *(f"{megabytes:.1f} |" for megabytes in (*readings, growths[-1])))
    return int(max(growths) > ALLOWED_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())

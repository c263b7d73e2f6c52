"""How long `import blobflow` takes beside `import numpy`, each in a new interpreter.

python benchmarks/importing.py
"""

import os
import statistics
import subprocess
import sys
import tempfile

MODULES = ("numpy", "blobflow", "blobflow.ops")  # the last is what a first Tensor loads


def seconds_to_import(module: str, bytecode: str) -> float:
    """The cumulative time that `-X importtime` gives, so blobflow's includes NumPy's."""
    report = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", f"import {module}"],
        env=os.environ | {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""},
        capture_output=True,
        text=True,
        check=True,
    ).stderr
    (line,) = (line for line in report.splitlines() if line.endswith(f"| {module}"))
    return int(line.split("|")[1]) / 1e6


def run(runs: int = 15) -> None:
    times: dict[str, list[float]] = {module: [] for module in MODULES}
    with tempfile.TemporaryDirectory() as bytecode:
        seconds_to_import(MODULES[-1], bytecode)  # compiles the sources, as an installation does
        for _ in range(runs):  # in turns, so that a noisy moment meets both
            for module, samples in times.items():
                samples.append(seconds_to_import(module, bytecode) * 1e3)
    floor = statistics.median(times["numpy"])
    print(f"| Import | ms, median of {runs} | Least to most | Times NumPy's |\n|---|---|---|---|")
    for module, samples in times.items():
        median, spread = statistics.median(samples), f"{min(samples):.0f} to {max(samples):.0f}"
        print(f"| `{module}` | {median:.0f} | {spread} | {median / floor:.2f} |")


if __name__ == "__main__":
    run()

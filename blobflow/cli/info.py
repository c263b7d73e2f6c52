"""Report the devices and libraries that blobflow finds, and how to get what is missing."""

from __future__ import annotations

import argparse
import os
import platform
import signal
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

import blobflow as bf

PROBE_SECONDS = 60

_DRIVER = "A GPU needs NVIDIA's driver: check nvidia-smi and CUDA_VISIBLE_DEVICES"
_CUDA = 'For a GPU: pip install ".[cuda13]", or ".[cuda12]" if the driver is for CUDA 12'
_MPI = 'For data parallel training: pip install ".[mpi]", and mpich if there is no MPI library'
# The label, its function in probes.py, and what to do if that fails.
_PROBES = (
    ("Driver", "driver", _DRIVER),
    ("Cards", "cards", _DRIVER),
    ("CuPy", "cupy", _CUDA),
    ("cuBLAS", "cublas", _CUDA),
    ("cuDNN", "cudnn", _CUDA),
    ("cuDNN frontend", "frontend", _CUDA),
    ("NCCL", "nccl", _CUDA),
    ("MPI", "mpi", _MPI),
    ("Default device", "auto_device", 'Until the default device works, ask for "cpu" by name'),
)
_EXTRAS = (
    ("scikit-learn", 'For the digits of blobflow train: pip install ".[demo]"'),
    ("Pillow", 'For folders of images: pip install ".[images]"'),
)
_WIDTH = 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Each library loads in a process of its own, so a broken one is only reported."


def run(args: argparse.Namespace) -> None:
    remedies: dict[str, None] = {}
    for label, text, remedy in _findings():
        print(label.ljust(_WIDTH) + textwrap.indent(text, " " * _WIDTH).lstrip(), flush=True)
        if remedy:
            remedies[remedy] = None
    if remedies:
        print("\nTo get what is not available, with pip run in blobflow's checkout:")
        print(*(f"  {remedy}" for remedy in remedies), sep="\n")


def _findings() -> Iterator[tuple[str, str, str | None]]:
    """Labels and texts, with a remedy where something is wrong."""
    from importlib import metadata

    yield "blobflow", f"{bf.__version__}, in {Path(bf.__file__).parent}", None
    yield "Python", f"{platform.python_version()}, on {platform.platform()}", None
    yield "NumPy", np.__version__, None
    yield "BLAS", _blas(), None
    with bf.CPU() as cpu:
        yield "CPU", f"{cpu.workers} workers", None
    for package, remedy in _EXTRAS:
        try:
            yield package, metadata.version(package), None
        except metadata.PackageNotFoundError:
            yield package, "not available: it is not installed", remedy
    for label, probe, remedy in _PROBES:
        works, text = _look(probe)
        yield (label, text, None) if works else (label, f"not available: {text}", remedy)


def _blas() -> str:
    found = [
        f"{library['internal_api']} {library['version']}, {library['num_threads']} threads"
        for library in threadpool_info()
        if library["user_api"] == "blas"
    ]
    return "\n".join(found) or "none that threadpoolctl can control, so its threads are not limited"


def _look(probe: str) -> tuple[bool, str]:
    """Whether the probe went well, and what it found or why not."""
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-m", "blobflow.cli.probes", probe],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return False, f"loading it did not end within {PROBE_SECONDS} s"
    status, parts = process.returncode, process.stdout.split("\0")
    if status >= 0 and len(parts) >= 3:
        return status == 0, parts[-2]
    ending = signal.strsignal(-status) if status < 0 else f"status {status}"
    last_words = process.stderr.strip().splitlines()[-1:]
    return False, ": ".join([f"loading it ended the process ({ending})", *last_words])

"""`blobflow info` says what it finds, whatever state the libraries are in."""

import re

import numpy as np
import pytest

import blobflow as bf
from blobflow import cli
from blobflow.cli import info

BROKEN = {
    "raise ImportError('libcudart.so.13:\\n  no such file')": "libcudart.so.13: no such file",
    "import os; os.kill(os.getpid(), 11)": "loading it ended the process (Segmentation fault)",
    "import sys; sys.exit('wrong ABI')": "loading it ended the process (status 1): wrong ABI",
}


@pytest.fixture
def report(capsys, monkeypatch):
    """`report(*labels)` looks at those libraries, or at all: the rows by label, and the advice."""

    def run(*labels):
        if labels:
            monkeypatch.setattr(info, "_PROBES", [row for row in info._PROBES if row[0] in labels])
        assert cli.main(["info"]) == 0
        table, _, advice = capsys.readouterr().out.partition("\n\n")
        return dict(re.findall(r"^(\S.*?)  +(.*)", table, re.M)), advice

    return run


@pytest.fixture
def install(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    return lambda name, source: (tmp_path / f"{name}.py").write_text(source)


def test_it_reports_the_host(report):
    rows, _ = report("MPI", "Default device")
    assert rows["blobflow"].startswith(bf.__version__)
    assert rows["NumPy"] == np.__version__
    assert rows["CPU"] == f"{bf.device('cpu').workers} workers"
    assert re.match(r"[\w ]+ \d+\.\d+.*, mpi4py \d", rows["MPI"])
    assert rows["Default device"].startswith(f"{bf.device('auto').name}, ")


def test_what_a_library_prints_is_not_taken_for_its_version(report, install):
    install("cudnn", "print('hello', end=''); backend_version = lambda: 91902")
    rows, advice = report("cuDNN")
    assert rows["cuDNN"] == "9.19.2"
    assert "cuda13" not in advice


@pytest.mark.parametrize("source", BROKEN, ids=["raises", "crashes", "exits"])
def test_a_broken_library_gets_its_reason_and_a_remedy(report, install, source):
    install("cupy", source)
    rows, advice = report("CuPy")
    assert rows["CuPy"] == f"not available: {BROKEN[source]}"
    assert 'pip install ".[cuda13]"' in advice


def test_a_library_that_hangs_is_given_up(report, install, monkeypatch):
    install("cupy", "import threading; threading.Event().wait()")
    monkeypatch.setattr(info, "PROBE_SECONDS", 1)
    assert report("CuPy")[0]["CuPy"] == "not available: loading it did not end within 1 s"


@pytest.mark.gpu
def test_it_finds_the_card_and_its_libraries(report):
    import cupy

    rows, _ = report()
    name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    assert rows["Cards"].startswith(f"cuda:0 is {name}, ")
    assert rows["Driver"].startswith("for CUDA up to 1")
    assert rows["CuPy"].startswith(cupy.__version__)
    assert rows["Default device"].startswith("cuda:0, ")
    for label in ("cuBLAS", "cuDNN", "cuDNN frontend", "NCCL"):
        assert re.match(r"\d+\.\d+\.\d+", rows[label]), rows[label]

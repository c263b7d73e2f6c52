import re
from pathlib import Path

import pytest
from support.jobs import run_job

EXAMPLE = Path(__file__).parents[2] / "examples/data_parallel.py"


def test_two_ranks_learn_what_one_process_does():
    losses = []
    for ranks in (None, 2):
        job = run_job(ranks, EXAMPLE, "--epochs=4")
        assert job.returncode == 0, job.stderr
        assert job.stdout.startswith(f"ranks: {ranks or 1}, backend: mpi\n")
        assert float(re.search(r"accuracy: (.*)%", job.stdout)[1]) > 80  # guessing gives 33
        losses.append([float(loss) for loss in re.findall(r"loss (\S+)", job.stdout)])
    assert len(losses[0]) == 4
    assert losses[1] == pytest.approx(losses[0], abs=2e-3)

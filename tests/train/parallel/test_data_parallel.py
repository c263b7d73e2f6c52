import runpy
from pathlib import Path

import pytest
from support.jobs import run_job
from support.processes import run_script

PROGRAM = Path(__file__).with_name("cases.py")
NAMES = [case.__name__ for case in runpy.run_path(str(PROGRAM))["CASES"]]
JOBS = [
    pytest.param(2, "cpu", id="two ranks"),
    pytest.param(3, "cpu", id="three ranks"),
    pytest.param(None, "cpu", id="no mpiexec"),
    pytest.param(2, "sim", id="staged on simulated cards"),
    pytest.param(2, "sim-nccl", id="the order of NCCL on simulated cards"),
    pytest.param(None, "cuda", id="NCCL with one rank", marks=pytest.mark.gpu),
    pytest.param(2, "cuda", id="MPI with two ranks on one card", marks=pytest.mark.gpu),
]


@pytest.mark.parametrize(("ranks", "device_kind"), JOBS)
def test_every_case_passes_on_every_rank(ranks, device_kind):
    job = run_job(ranks, PROGRAM, device_kind)
    assert job.returncode == 0, job.stdout + job.stderr
    assert {job.stdout.count(f"{device_kind} {name} passed") for name in NAMES} == {ranks or 1}


def test_without_mpi4py_the_error_names_the_extra():
    source = """
        from blobflow import train
        assert not train.launched_by_mpi() and "mpi4py" not in sys.modules
        sys.modules["mpi4py"] = None
        train.DataParallel(bf.layers.Linear(1, 1))
    """
    assert 'pip install ".[mpi]"' in run_script(source, status=1).stderr


def test_too_low_a_thread_level_is_refused():
    source = """
        import mpi4py
        mpi4py.rc.thread_level = "funneled"
        from blobflow import train
        train.world()
    """
    assert "needs MPI_THREAD_MULTIPLE" in run_script(source, status=1).stderr


def test_the_launcher_of_another_library_is_noticed():
    source = """
        from mpi4py import MPI
        from blobflow import train
        os.environ["MV2_COMM_WORLD_SIZE"] = "4"
        assert train.launched_by_mpi()
        train.world()
    """
    assert "started 4 processes, but MPI sees this one alone" in run_script(source, status=1).stderr

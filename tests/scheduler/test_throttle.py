"""Short Python tasks run on as many workers as is quickest, and other tasks on all."""

import ctypes
import subprocess
import threading
from pathlib import Path

import pytest
from support.gates import TIMEOUT

CORE = Path(__file__).parents[2] / "blobflow" / "scheduler" / "core"
WORKERS = range(1, 17)


def scaling(microseconds):
    return [microseconds / workers for workers in WORKERS]


def collapsing(microseconds, best):
    """Each worker beyond the `best` number costs a sixth."""
    return [microseconds / min(each, best) * (1 + max(each - best, 0) / 6) for each in WORKERS]


@pytest.fixture(scope="module")
def shares_of_the_best_speed(tmp_path_factory):
    built, source = tmp_path_factory.mktemp("throttle") / "model", "throttle_model.cpp"
    command = ["c++", "-std=c++17", "-O1", f"-I{CORE}", Path(__file__).with_name(source)]
    subprocess.run([*command, "-o", built], check=True)

    def run(*phases):
        lines = [" ".join(map(str, (tasks, *paces))) for tasks, paces in phases]
        done = subprocess.run(built, input="\n".join(lines), capture_output=True, text=True)
        found = zip(phases, done.stdout.split(), strict=True)
        return [min(paces) / float(mean) for (_, paces), mean in found]

    return run


@pytest.mark.parametrize(("microseconds", "best"), [(20, 3), (60, 6), (100, 9), (200, 12)])
def test_it_finds_the_best_number_of_workers(shares_of_the_best_speed, microseconds, best):
    paces = collapsing(microseconds, best)
    assert min(paces) / paces[-1] < 0.61
    assert shares_of_the_best_speed((100_000, paces))[0] > 0.85


def test_its_trials_cost_little_where_all_workers_pay(shares_of_the_best_speed):
    assert shares_of_the_best_speed((100_000, scaling(200)))[0] > 0.97


def test_it_leaves_long_tasks_alone(shares_of_the_best_speed):
    assert shares_of_the_best_speed((10_000, scaling(1000))) == [1]


@pytest.mark.parametrize(("microseconds", "tasks"), [(100, 100_000), (100_000, 200)])
def test_workers_come_back_when_the_tasks_change(shares_of_the_best_speed, microseconds, tasks):
    phases = (50_000, collapsing(20, 3)), (tasks, scaling(microseconds))
    assert shares_of_the_best_speed(*phases)[1] > 0.9


def test_tasks_that_wait_for_each_other_get_all_workers_after_short_ones(make_device):
    device, release_gil = make_device("cpu", 8), ctypes.CDLL(None).sched_yield
    barrier = threading.Barrier(device.workers, timeout=TIMEOUT)
    for _ in range(40):
        for _ in range(1000):
            device.exec(lambda ctx: release_gil() or None)
        tasks = [device.exec(lambda ctx: barrier.wait()) for _ in range(device.workers)]
        assert sorted(task.result(TIMEOUT) for task in tasks) == list(range(device.workers))

"""BLAS has one thread inside CPU and simulated tasks, and the user's own setting outside them."""

import pytest
from support.gates import TIMEOUT, held
from support.tasks import counter, explode, nothing
from threadpoolctl import ThreadpoolController

import blobflow as bf
from blobflow.devices.streams import simulated


@pytest.fixture
def thread_counts():
    blas = ThreadpoolController().select(user_api="blas")
    if not blas.lib_controllers:
        pytest.skip("this BLAS has no setting for its threads")
    with blas.limit(limits=3):
        yield lambda: {library.get_num_threads() for library in blas.lib_controllers}


@pytest.mark.parametrize("kind", ["cpu", "sim"])
def test_tasks_get_one_thread_and_the_user_gets_theirs_back(kind, make_device, thread_counts):
    device = make_device(kind)
    for _ in range(30):
        tasks = [device.exec(lambda ctx: thread_counts()) for _ in range(8)]
        device.sync()
        assert thread_counts() == {3}
        assert [task.result() for task in tasks] == [{1}] * 8


def test_the_setting_returns_after_a_failure(make_device, thread_counts):
    with pytest.raises(bf.TaskError):
        make_device("cpu").exec(explode).wait()
    assert thread_counts() == {3}


def test_the_setting_returns_when_the_next_task_is_on_another_device(
    make_device, thread_counts, monkeypatch
):
    monkeypatch.setattr(simulated, "PATIENCE_SECONDS", TIMEOUT)  # its task must not start unasked
    device, other = make_device("cpu"), make_device("sim")
    x = counter(device)
    for _ in range(30):
        with held(x):
            device.exec(nothing, writes=[x])
            other.exec(nothing, [x])
        device.sync()
        assert thread_counts() == {3}

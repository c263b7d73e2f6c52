"""The simulated device, and through it the choice of streams and waits that CUDA shares."""

import numpy as np
import pytest
from support.gates import TIMEOUT
from support.tasks import add, counter, fill, nothing, value

import blobflow as bf
from blobflow.devices.streams import simulated

KB = 1024


@pytest.fixture
def patient(monkeypatch):
    """Streams move only when somebody waits, however long a busy machine stalls the test."""
    monkeypatch.setattr(simulated, "PATIENCE_SECONDS", 4 * TIMEOUT)


def order_of_running(device):
    ran, blobs = [], [counter(device) for _ in range(4)]
    for index in range(40):
        device.exec(lambda ctx, index=index: ran.append(index), writes=[blobs[index % 4]])
    device.sync(TIMEOUT)
    return tuple(ran)


def test_a_schedule_reproduces_its_order_and_others_differ(make_device, patient):
    first, again = (
        [order_of_running(make_device("sim", schedule=schedule)) for schedule in range(6)]
        for _ in range(2)
    )
    assert first == again
    assert len(set(first)) == 6


def test_some_schedule_exposes_a_dependency_that_was_not_declared(make_device, patient):
    def outcome(schedule):
        device, hidden = make_device("sim", schedule=schedule), []
        device.exec(lambda ctx: hidden.append("write"))
        device.exec(lambda ctx: hidden.append("read"))
        device.sync(TIMEOUT)
        return hidden[0]

    assert {outcome(schedule) for schedule in range(10)} == {"write", "read"}


def test_what_an_overwrite_leaves_out_is_poison(make_device):
    device = make_device("sim")
    device.upload(np.ones(4, np.float32)).wait()
    x = device.blob(4, "float32")
    device.exec(lambda ctx: ctx.write(x)[:2].fill(1), overwrites=[x])
    np.testing.assert_array_equal(x.numpy(), [1, 1, np.nan, np.nan])


def test_a_chain_keeps_its_stream_and_needs_no_waits(make_device, patient):
    device = make_device("sim")
    x = counter(device)
    for _ in range(20):
        add(x, 1)
    assert max(device.stats()["lanes"].values()) == 20
    assert device.stats()["event_waits"] == 0


def test_a_fork_takes_other_streams_and_copies_have_their_own(make_device, patient):
    device = make_device("sim", 3)
    x = device.upload([1])
    for _ in range(3):
        device.exec(nothing, [x])
    x.to(make_device("cpu")).wait(TIMEOUT)
    lanes = ["compute 0", "compute 1", "compute 2", "upload", "download"]
    assert device.stats()["lanes"] == dict.fromkeys(lanes, 1)


def test_waits_that_earlier_waits_imply_are_skipped(make_device, patient):
    device = make_device("sim", 1)
    x, y = device.upload([1]), counter(device)
    for _ in range(5):
        device.exec(nothing, [x], [y])
    assert device.stats()["event_waits"] == 1

    host = make_device("cpu")
    y.to(host)
    assert device.stats()["event_waits"] == 2
    x.to(host)  # the download stream is behind the upload already, by way of the compute stream
    assert device.stats()["event_waits"] == 2


def test_running_out_of_memory_fails_one_task_and_can_be_recovered_from(make_device):
    device = make_device("sim", memory=64 * KB)
    kept, large = device.blob(6 * KB, "int64"), device.blob(4 * KB, "int64", name="large")
    fill(kept, 1)
    fill(large, 2)
    with pytest.raises(bf.TaskError, match="no memory for Blob 'large'") as caught:
        large.numpy()
    assert isinstance(caught.value.__cause__, MemoryError)
    assert set(kept.numpy()) == {1}
    del kept
    fill(large, 3)
    assert set(large.numpy()) == {3}


def test_memory_that_pending_tasks_will_free_is_waited_for(make_device):
    device = make_device("sim", memory=64 * KB)
    for step in range(40):
        fill(device.blob((step % 5 + 3) * KB, "int64"), step)
    device.sync()
    assert device.stats()["completed"] == 40
    assert device.stats()["peak_memory_reserved"] <= 64 * KB


def test_a_blob_that_a_task_only_reads_stays_unmarked_without_memory(make_device):
    device = make_device("sim", memory=KB)
    large, x = device.blob(KB, "int64"), counter(device)
    with pytest.raises(bf.TaskError, match="no memory"):
        device.exec(nothing, [large]).wait()
    add(x, 1)
    assert (value(x), large.numpy().any()) == (1, False)

"""Running out of memory fails one task, and only after the device has made what room it can."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.gates import TIMEOUT, held, keep_stream_busy
from support.tasks import add, assign, counter, fill, nothing, value

import blobflow as bf
from blobflow.devices.cuda import allocator as cuda_allocator

MB, TOO_MUCH = 1 << 20, 1 << 50
on_streams = pytest.mark.parametrize("kind", ["sim", pytest.param("cuda", marks=pytest.mark.gpu)])

REQUESTS = {
    "workspace": lambda ctx, nbytes: ctx.workspace(nbytes),
    "scratch": lambda ctx, nbytes: ctx.scratch(nbytes, np.uint8),
    "temporary": lambda ctx, nbytes: ctx.xp.empty(nbytes, np.uint8),
}


def leave_a_pending_free(device):
    """A dropped Blob that a stream is still using."""
    device.exec(keep_stream_busy, writes=[device.blob(4 * MB, "uint8")])
    assert device.stats()["memory_reserved"] >= 4 * MB


def check_fails_for_memory_and_spares_the_device(device, task):
    with pytest.raises(bf.TaskError) as caught:
        task.wait(TIMEOUT)
    assert isinstance(caught.value.__cause__, MemoryError)
    x = counter(device)
    add(x, 1)
    assert value(x) == 1


def test_a_blob_that_cannot_fit_fails_only_its_task(fresh):
    task = fill(fresh.blob(TOO_MUCH, "uint8"), 1)
    check_fails_for_memory_and_spares_the_device(fresh, task)


@pytest.mark.parametrize("what", REQUESTS)
def test_an_array_that_cannot_fit_fails_only_its_task(kind, make_device, what):
    device, request = make_device(kind, 1), REQUESTS[what]
    check_fails_for_memory_and_spares_the_device(
        device, device.exec(lambda ctx: request(ctx, TOO_MUCH))
    )
    assert device.exec(lambda ctx: request(ctx, MB).size).result() == MB


@on_streams
def test_pending_frees_are_awaited_and_the_cache_released_before_a_blob_is_refused(fresh):
    leave_a_pending_free(fresh)
    with pytest.raises(bf.TaskError, match="no memory for Blob 'huge'"):
        fill(fresh.blob(TOO_MUCH, "uint8", name="huge"), 1).wait(TIMEOUT)
    assert fresh.stats()["memory_reserved"] == 0


def full_until_the_cache_is_released(device, allocate):
    def scarce(nbytes):
        if device.stats()["memory_reserved"]:
            raise MemoryError
        return allocate(nbytes)

    return scarce


@pytest.mark.gpu
@pytest.mark.parametrize("what", REQUESTS)
def test_an_array_of_a_cuda_task_gets_the_memory_of_pending_frees(make_device, what):
    import cupy

    device, original = make_device("cuda"), cupy.cuda.get_allocator()
    assert isinstance(original, cuda_allocator.PatientAllocator)
    leave_a_pending_free(device)
    scarce = full_until_the_cache_is_released(device, original.allocate)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(original, "allocate", scarce)
        assert device.exec(lambda ctx: REQUESTS[what](ctx, MB).size).result(TIMEOUT) == MB


def test_the_allocator_makes_room_inside_the_tasks_of_its_devices_alone(make_device, monkeypatch):
    monkeypatch.setenv("BLOBFLOW_SERIAL", "1")  # the function runs inside the launch, as on CUDA
    device, other = make_device("sim"), make_device("sim")
    installed = [full_until_the_cache_is_released(device, bytes)]
    cuda = SimpleNamespace(get_allocator=lambda: installed[-1], set_allocator=installed.append)
    for _ in range(2):
        cuda_allocator.install(cuda, device)
    _, allocate = installed
    leave_a_pending_free(device)
    with pytest.raises(MemoryError):
        allocate(8)
    check_fails_for_memory_and_spares_the_device(other, other.exec(lambda ctx: allocate(8)))
    assert device.exec(lambda ctx: allocate(8)).result() == bytes(8)

    in_use = counter(device)
    check_fails_for_memory_and_spares_the_device(
        device, device.exec(lambda ctx: allocate(8), writes=[in_use])
    )


def test_a_blob_waits_for_the_memory_of_a_task_that_is_not_launched_yet(make_device):
    device = make_device("sim", memory=6 * MB)
    old, latch = device.blob(4 * MB, "uint8"), counter(make_device("cpu"))
    device.exec(nothing, writes=[old]).wait()
    small, new = counter(device), device.blob(4 * MB, "uint8")
    with held(latch):
        device.exec(nothing, [old, latch])
        del old
        task = device.exec(lambda ctx: ctx.write(new).fill(1), [small], overwrites=[new])
        assert task.state == "waiting"
    assert new.numpy().all()
    copy = counter(device)
    assign(copy, small)
    assert value(copy) == 0


@on_streams
def test_workspaces_are_released_before_a_blob_is_refused(kind, make_device):
    device = make_device(kind)
    device.exec(lambda ctx: ctx.workspace(MB).size).wait()
    with pytest.raises(bf.TaskError, match="no memory"):
        fill(device.blob(TOO_MUCH, "uint8"), 1).wait(TIMEOUT)
    assert all(lane.workspace is None for lane in device._lanes)

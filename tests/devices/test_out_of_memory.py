"""Running out of memory fails one task, and only after the device has made what room it can."""

import contextlib
import random
from functools import partial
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


def double(source, target, ctx):
    ctx.xp.multiply(ctx.read(source), 2, out=ctx.write(target))


@pytest.mark.parametrize("schedule", range(3))
@pytest.mark.parametrize("stages", [1, 2])
def test_tiles_that_fit_one_at_a_time_stream_through(make_device, stages, schedule):
    devices = [make_device("sim", memory=2 * MB, schedule=schedule) for _ in range(stages)]
    host = make_device("cpu")
    tiles = [host.upload(np.full(MB // 8, index)) for index in range(12)]
    with held(tiles[0], tiles[5]):
        for tile in tiles:
            result = tile
            for device in devices:
                source = result.to(device)
                result = device.blob(tile.shape, tile.dtype)
                device.exec(partial(double, source, result), [source], overwrites=[result])
                del source
            tile.copy_from(result)
            del result
    assert [tile.numpy()[-1] for tile in tiles] == [index * 2**stages for index in range(12)]


@on_streams
def test_a_later_task_goes_first_only_with_memory_to_spare(kind, make_device, monkeypatch):
    device, latch = make_device(kind), counter(make_device("cpu"))
    pool = device._launcher.pool
    monkeypatch.setattr(device._driver, "spare_bytes", lambda: 6 * MB - pool.reserved)
    with held(latch):
        first = device.exec(nothing, [latch], [device.blob(4 * MB, "uint8")])
        device.exec(nothing, writes=[device.blob(MB, "uint8")]).wait(TIMEOUT)
        large = device.exec(nothing, writes=[device.blob(4 * MB, "uint8")])
        assert [each.waits_for for each in device.pending() if each.task is large] == [(first,)]
    device.sync(TIMEOUT)
    assert device._launcher.claims.total == 0


def test_what_does_not_fit_even_in_turn_fails_and_the_rest_goes_on(make_device):
    device, latch = make_device("sim", memory=6 * MB), counter(make_device("cpu"))
    kept = device.blob(4 * MB, "uint8")
    with held(latch):
        device.exec(nothing, [latch], [kept])
        second = fill(device.blob(4 * MB, "uint8"), 1)
        with pytest.raises(bf.TaskError, match="no memory"):
            fill(device.blob(7 * MB, "uint8"), 1).wait(TIMEOUT)
    check_fails_for_memory_and_spares_the_device(device, second)
    assert not kept.numpy().any()
    assert device._launcher.claims.total == 0


def test_a_blob_waits_for_memory_that_a_task_of_another_device_holds(make_device):
    device, host = make_device("sim", memory=6 * MB), make_device("cpu")
    old, latch = device.blob(4 * MB, "uint8"), counter(host)
    device.exec(nothing, writes=[old]).wait()
    with held(latch):
        host.exec(nothing, [old, latch])
        del old
        task = fill(device.blob(4 * MB, "uint8"), 1)
    task.wait(TIMEOUT)


def run_random_program(device, host, seed):
    """Blobs of a few sizes come and go, and gates that open at the end hold some tasks back."""
    rng, live, latches = random.Random(seed), [], [counter(host) for _ in range(2)]
    with contextlib.nullcontext() if device._serial else held(*latches):
        for _ in range(60):
            new = device.blob(rng.choice([1, 2, 5]) << 12, "uint8")
            reads = rng.sample(live, min(len(live), rng.randrange(3)))
            reads += rng.choices(latches, k=rng.random() < 0.2)
            device.exec(nothing, *([reads, [new]] if rng.random() < 0.8 else [[*reads, new]]))
            live.append(new)
            del new, reads
            while live and rng.random() < 0.5:
                live.pop(rng.randrange(len(live)))
    device.sync(TIMEOUT)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_program_needs_no_more_than_its_serial_peak(make_device, monkeypatch, seed):
    host = make_device("cpu")
    with monkeypatch.context() as patch:
        patch.setenv("BLOBFLOW_SERIAL", "1")
        serial = make_device("sim")
    run_random_program(serial, host, seed)
    device = make_device("sim", memory=serial.stats()["peak_memory_in_use"], schedule=seed)
    run_random_program(device, host, seed)
    assert device.stats()["completed"] == 60

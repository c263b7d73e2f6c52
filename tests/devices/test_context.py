"""A task reaches memory, scratch space and libraries only through its context."""

import threading

import numpy as np
import pytest
from support.gates import TIMEOUT
from support.tasks import counter, nothing, value

import blobflow as bf


def cause_of(task):
    with pytest.raises(bf.TaskError) as caught:
        task.wait()
    return caught.value.__cause__


@pytest.mark.parametrize("access", ["read", "write"])
def test_an_undeclared_blob_is_refused(dev, access):
    x = counter(dev, "secret")
    error = cause_of(dev.exec(lambda ctx: getattr(ctx, access)(x), name="nosy"))
    assert isinstance(error, bf.AccessError)
    assert "'nosy'" in str(error)
    assert "'secret'" in str(error)


def test_writing_a_blob_declared_as_read_is_refused(dev):
    x = counter(dev, "input")
    error = cause_of(dev.exec(lambda ctx: ctx.write(x).fill(1), [x], name="sloppy"))
    assert isinstance(error, bf.AccessError)
    assert "'sloppy'" in str(error)
    assert "'input'" in str(error)
    assert value(x) == 0


@pytest.mark.parametrize("kind", ["cpu", "sim"])
def test_host_arrays_for_reading_are_read_only(dev):
    x = counter(dev, "input")
    with pytest.raises(bf.TaskError, match=r"'sloppy'.*read-only.*'input'"):
        dev.exec(lambda ctx: ctx.read(x).fill(1), [x], name="sloppy").wait()
    assert value(x) == 0


def test_a_context_is_dead_once_its_task_returns(dev):
    x = counter(dev)
    ctx = dev.exec(lambda ctx: ctx, writes=[x], rng=True).result()
    for use in (lambda: ctx.read(x), lambda: ctx.write(x), lambda: ctx.workspace(1)):
        with pytest.raises(bf.AccessError, match="after it returned"):
            use()


def test_only_blobs_and_tensors_can_be_read(dev):
    assert isinstance(cause_of(dev.exec(lambda ctx: ctx.read(np.zeros(1)))), TypeError)


def test_arrays_have_the_shape_and_dtype_of_their_blob_or_view(dev, kind):
    x, view = dev.blob((2, 3), "int16"), bf.zeros((4, 6), device=dev)[1:, ::2]

    def describe(ctx):
        assert isinstance(ctx.read(x), ctx.xp.ndarray)
        return ctx.xp.__name__, ctx.read(x).shape, ctx.read(x).dtype, ctx.read(view).shape

    module = "cupy" if kind == "cuda" else "numpy"
    assert dev.exec(describe, [x, view]).result() == (module, (2, 3), np.int16, (3, 3))


@pytest.mark.parametrize("other_kind", ["cpu", "sim"])
def test_another_devices_memory_is_reachable_only_among_cpus(dev, kind, make_device, other_kind):
    x = counter(make_device(other_kind))
    task = dev.exec(lambda ctx: ctx.write(x).fill(4), writes=[x])
    if kind == other_kind == "cpu":
        assert value(x) == 4
    else:
        assert isinstance(cause_of(task), bf.AccessError)


def test_a_blob_written_only_for_ordering_still_reads_as_zeros(dev, kind, make_device):
    x = counter(dev)
    make_device("cpu").exec(nothing, writes=[x])
    assert value(x) == value(x.to(make_device(kind))) == 0


def test_a_workspace_has_the_bytes_asked_for(dev):
    def sizes(ctx):
        return [ctx.workspace(nbytes).nbytes for nbytes in (0, 100, 5000, 10)]

    assert dev.exec(sizes).result() == [0, 100, 5000, 10]
    assert isinstance(cause_of(dev.exec(lambda ctx: ctx.workspace(-1))), ValueError)


@pytest.mark.parametrize("kind", ["cpu", "sim"])
def test_overlapping_tasks_have_their_own_workspaces(kind, make_device):
    device, barrier = make_device(kind, 2), threading.Barrier(2)

    def scribble(ctx, mark):
        ctx.workspace(64).fill(mark)
        barrier.wait(TIMEOUT)
        return set(ctx.workspace(64))

    tasks = [device.exec(lambda ctx, mark=mark: scribble(ctx, mark)) for mark in (1, 2)]
    assert [task.result() for task in tasks] == [{1}, {2}]


@pytest.mark.parametrize("kind", ["cpu", "sim"])
@pytest.mark.parametrize("member", ["stream", "cublas", "cudnn"])
def test_cuda_members_say_where_they_exist(dev, member):
    assert "exists on CUDA" in str(cause_of(dev.exec(lambda ctx: getattr(ctx, member))))


@pytest.mark.gpu
def test_each_stream_is_current_and_has_its_own_handles_and_workspace(make_device):
    import cupy

    from blobflow.devices.cuda.stream import delay

    def belongings(ctx):
        assert cupy.cuda.get_current_stream().ptr == ctx.stream.ptr
        found = ctx.stream.ptr, ctx.cublas, id(ctx.cudnn), ctx.workspace(64).data.ptr
        delay(0.01)
        return found

    device, outside = make_device("cuda", 2), cupy.cuda.get_current_stream().ptr
    tasks = [device.exec(belongings) for _ in range(8)]
    distinct = {task.result() for task in tasks}
    assert [len(set(column)) for column in zip(*distinct, strict=True)] == [2] * 4
    assert cupy.cuda.get_current_stream().ptr == outside


def test_spare_arrays_are_apart_from_the_workspace(dev):
    def use_both(ctx):
        found = []
        for shape in ((2, 3), (50, 4), (0, 2), (2, 3)):
            spare = ctx._spare(shape, np.dtype("float16"))
            spare.fill(1)
            ctx.workspace(1000).fill(0)
            found.append((spare.shape, int(spare.sum())))
        return found

    assert dev.exec(use_both).result() == [((2, 3), 6), ((50, 4), 200), ((0, 2), 0), ((2, 3), 6)]


@pytest.mark.parametrize("check", [False, True])
def test_overwriting_a_part_keeps_the_rest_and_its_mark(kind, make_device, check):
    device = make_device(kind, check=check)

    def overwrite(part):
        return device.exec(lambda ctx: ctx.write(part).fill(1), overwrites=[part])

    for pick, ones in (lambda x: x[:2], 2), (lambda x: x[::2], 3), (lambda x: x[:1].expand(6), 1):
        x = bf.zeros(6, device=device)
        overwrite(pick(x))
        assert sorted(x.tolist()) == [0] * (6 - ones) + [1] * ones
    device.exec(lambda ctx: 1 / 0, writes=[x])
    overwrite(x[:2])
    with pytest.raises(bf.TaskError, match="division"):
        x[2:].numpy()
    overwrite(x.view(2, 3).T)
    assert x.tolist() == [1] * 6

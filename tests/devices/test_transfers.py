"""Blobs, and copies between the host and devices of every kind."""

import numpy as np
import pytest
from support.gates import MOMENT, held, keep_stream_busy
from support.tasks import add, counter, fill, value

import blobflow as bf

DTYPES = ["bool", "uint8", "int64", "float16", "bfloat16", "float32", "float64", "complex64"]


@pytest.fixture(params=["cpu", "sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def other(request, make_device):
    return make_device(request.param, 2)


def test_a_new_blob_describes_itself_and_reads_as_zeros(dev):
    x = dev.blob((3, 4), "float32", name="x")
    assert (x.shape, x.dtype, x.device, x.name, x.nbytes) == ((3, 4), np.float32, dev, "x", 48)
    assert repr(x) == f"<Blob 'x' (float32[3, 4] on {dev})>"
    np.testing.assert_array_equal(x.numpy(), np.zeros((3, 4), np.float32), strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_shape_makes_the_round_trip(dev, dtype):
    for shape in [(), (0,), (2, 0, 3), (2, 3)]:
        array = np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
        blob = dev.upload(array, name="x")
        assert (blob.name, blob.device) == ("x", dev)
        for result in (blob.numpy(), blob.to(dev).to("cpu").numpy()):
            np.testing.assert_array_equal(result, array, strict=True)


def test_any_layout_and_byte_order_is_uploaded(dev):
    array = np.arange(24).reshape(4, 6)
    for source in (array.T, array[::-1, ::2], np.broadcast_to(7, (2, 2)), array.astype(">i4")):
        np.testing.assert_array_equal(np.asarray(dev.upload(source)), source)


def test_numpy_returns_a_copy(dev):
    x = dev.upload([1, 2])
    first = x.numpy()
    first[0] = 9
    assert x.numpy().tolist() == [1, 2]
    add(x, 1).wait()
    assert first.tolist() == [9, 2]


def test_a_blob_waits_for_its_writer(dev):
    x = counter(dev)
    with held(x):
        task = add(x, 1)
        with pytest.raises(TimeoutError):
            x.wait(MOMENT)
    x.wait()
    assert task.done()


def test_uploads_take_snapshots_behind_a_busy_stream(dev):
    array, busy = np.zeros(1000, np.int64), dev.blob(1000, "int64")
    dev.exec(keep_stream_busy, writes=[busy])
    busy.copy_from(array)  # holds up the stream that the uploads take
    blobs = []
    for number in range(50):
        array.fill(number)
        blobs.append(dev.upload(array))
    assert [set(blob.numpy()) for blob in blobs] == [{number} for number in range(50)]


@pytest.mark.parametrize("take", ["copy_from", "tensor"])
def test_the_caller_may_change_its_array_at_once(dev, take):
    array, x = np.array([1, 2]), dev.blob(2, "int64")
    with held(x):
        if take == "tensor":
            x = bf.tensor(array, dev)
        else:
            x.copy_from(array)
        array.fill(9)
    assert x.numpy().tolist() == [1, 2]


def test_a_copy_between_devices_is_ordered_on_both_sides(dev, other):
    source, target = dev.blob(1000, "int64", name="x"), other.blob(1000, "int64")
    with held(source):
        fill(source, 1)
        fill(target, 5)
        target.copy_from(source)
        add(source, 10)
        moved = source.to(other)
        add(target, 100)
        fill(source, 0)
    assert (moved.device, moved.name) == (other, "x")
    assert [set(blob.numpy()) for blob in (source, target, moved)] == [{0}, {101}, {11}]


def test_a_blob_that_was_never_written_copies_as_zeros(dev, other):
    target = other.upload(np.ones(3, np.int64))
    target.copy_from(dev.blob(3, "int64"))
    assert target.numpy().tolist() == [0, 0, 0]


def test_a_cpu_task_waits_for_a_download_to_complete(dev, make_device):
    host, x = make_device("cpu"), dev.blob(1 << 20, "int64")

    def slow_write(ctx):
        keep_stream_busy(ctx)
        ctx.write(x).fill(3)

    dev.exec(slow_write, overwrites=[x])
    copy = x.to(host)
    assert host.exec(lambda ctx: ctx.read(copy).sum(), [copy]).result() == 3 << 20


def test_a_blob_can_be_copied_onto_itself(dev):
    x = dev.upload(4)
    x.copy_from(x)
    assert value(x) == 4

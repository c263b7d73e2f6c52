"""DLPack, in both directions, with work still pending."""

import gc
import threading

import numpy as np
import pytest

import blobflow as bf


def test_a_pending_tensor_is_handed_to_numpy_with_its_values(dev, make_device):
    host, gate = make_device("cpu"), threading.Event()
    source = bf.zeros(2, 3, device=host)
    host.exec(lambda ctx: (gate.wait(60), ctx.write(source).fill(4)), writes=[source])
    pending = (source.to(dev) + bf.arange(3, device=dev).float()).T[1:]
    threading.Thread(target=gate.set).start()
    assert np.from_dlpack(pending, device="cpu").tolist() == [[5, 5], [6, 6]]


def test_host_memory_is_shared_both_ways_and_outlives_its_first_owner():
    array = np.arange(12.0).reshape(3, 4)
    taken = bf.from_dlpack(array[::-1, 1::2])
    taken += 100
    handed = np.from_dlpack(taken)
    assert np.shares_memory(handed, array) and array[0].tolist() == [0, 101, 2, 103]
    del array, taken
    gc.collect()
    assert handed.tolist() == [[109, 111], [105, 107], [101, 103]]


def test_a_read_only_or_empty_array_is_taken_safely():
    array = np.broadcast_to(np.float32(2), (2,))
    assert bf.from_dlpack(array).add_(1).tolist() == [3, 3] and array[0] == 2
    assert bf.from_dlpack(np.ones((0, 3))).shape == (0, 3)


def test_a_failed_tensor_is_not_handed_out(fresh):
    x = bf.ones(2, device=fresh)
    fresh.exec(lambda ctx: 1 / 0, writes=[x])
    with pytest.raises(bf.TaskError):
        np.from_dlpack(x, device="cpu")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64", "bool"])
def test_pytorch_round_trip(dev, kind, dtype):
    torch = pytest.importorskip("torch")
    where = "cuda" if kind == "cuda" else "cpu"
    theirs = torch.arange(24, device=where).to(getattr(torch, dtype))[1:].reshape(1, 23)
    ours = bf.from_dlpack(theirs, dev)
    assert ours.device is dev and ours.dtype.name == dtype
    back = torch.from_dlpack(ours * ours)
    assert back.dtype == theirs.dtype and torch.equal(back, theirs * theirs)


def test_tensor_takes_a_snapshot_of_another_librarys_array(dev):
    torch = pytest.importorskip("torch")
    theirs = torch.ones(3, requires_grad=True)
    ours = bf.tensor(theirs, dev)
    theirs.data.zero_()
    assert ours.tolist() == [1, 1, 1]


@pytest.mark.gpu
def test_both_hand_overs_with_cupy_are_ordered(make_device):
    import cupy

    from blobflow.devices.cuda.stream import delay

    device = make_device("cuda")
    with cupy.cuda.Stream(non_blocking=True):
        theirs = cupy.zeros(1 << 16, "float32")
        for value in (1, 2):  # the first round compiles, which would hide a race
            delay(0.2)
            theirs.fill(value)
            ours = bf.from_dlpack(theirs, device) * 3
            device.exec(lambda ctx: delay(0.2), writes=[ours])
            ours += 1
            handed = cupy.from_dlpack(ours)
            del ours
            bf.full(1 << 16, np.nan, device).blob.wait()
            assert set(handed.get().tolist()) == {3 * value + 1}

"""DLPack, in both directions, with work still pending."""

import gc
import threading

import numpy as np
import pytest
from support.gates import TIMEOUT, held, wait_until
from support.tasks import explode

import blobflow as bf
from blobflow import ops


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


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def sharing(request, make_device):
    """A device that shares memory, and its array library."""
    xp = np if request.param == "cpu" else pytest.importorskip("cupy")
    return make_device(request.param), xp


PARTS = {
    "the same": (np.s_[:], np.s_[:]),
    "overlapping": (np.s_[:5], np.s_[3:]),
    "a part": (np.s_[:], np.s_[3:5]),
    "the whole": (np.s_[3:5], np.s_[:]),
    "reversed": (np.s_[1::2], np.s_[::-1]),
}


@pytest.mark.parametrize("parts", PARTS)
@pytest.mark.parametrize("swapped", [False, True])
def test_memory_that_is_taken_in_twice_is_ordered(sharing, parts, swapped):
    device, xp = sharing
    array, expected = xp.zeros(8), np.zeros(8)
    taken = [(bf.from_dlpack(array[part], device), part) for part in PARTS[parts]]
    (first, one), (second, other) = taken[::-1] if swapped else taken
    with held(first.blob):
        first += 1
        copy = second * 1
        second *= 3
        first += 1
    expected[one] += 1
    assert copy.tolist() == expected[other].tolist()
    expected[other] *= 3
    expected[one] += 1
    assert second.tolist() == expected[other].tolist()


def test_our_own_memory_is_known_again(sharing):
    device, xp = sharing
    x = bf.zeros(6, device=device)
    handed = xp.from_dlpack(x)
    with held(x.blob):
        x += 1
        part = bf.from_dlpack(handed[2:4], device)
        part *= 5
        del part
    assert xp.from_dlpack(x).tolist() == [1, 1, 5, 5, 1, 1]


@pytest.mark.filterwarnings("ignore:the captured step")
@pytest.mark.parametrize("wrap", [lambda fn: fn, bf.capture], ids=["plain", "captured"])
def test_to_take_memory_in_again_changes_nothing_that_backward_has_saved(sharing, wrap):
    device, xp = sharing
    array, weight = xp.full(4, 2, "float32"), bf.ones(4, device=device, requires_grad=True)

    @wrap
    def step():
        loss = (bf.from_dlpack(array, device) * weight).sum()
        again = bf.from_dlpack(array, device), bf.from_dlpack(array[1:], device)
        loss.backward()
        return again[0].sum() + again[1].sum()

    assert [step().item() for _ in range(4)] == [14] * 4 and weight.grad.tolist() == [8] * 4


def test_a_dropped_tensor_still_orders_its_memory_and_separate_parts_do_not_wait(sharing):
    device, xp = sharing
    array = xp.zeros(64)
    first = bf.from_dlpack(array[:32], device)
    with held(first.blob):
        first += 1
        del first
        rows = [bf.from_dlpack(row, device) for row in xp.zeros((200, 2))]  # enough for a sweep
        bf.from_dlpack(array[32:], device).add_(len(rows)).blob.wait(TIMEOUT)
        total = bf.from_dlpack(array[30:34], device).sum()
    assert total.item() == 402


def test_failures_and_products_see_through_shared_memory(sharing):
    device, xp = sharing
    array = xp.ones((2, 2), "float32")
    whole, row = bf.from_dlpack(array, device), bf.from_dlpack(array[:1], device)
    product = ops.linear(row, bf.ones(1, 2, device=device))
    whole *= 5
    assert product.item() == 2
    device.exec(explode, writes=[whole])
    with pytest.raises(bf.TaskError, match="boom"):
        row.numpy()


def test_a_captured_step_over_overlapping_memory_is_ordered(sharing):
    device, xp = sharing
    array = xp.zeros(4)
    whole, part = bf.from_dlpack(array, device), bf.from_dlpack(array[2:], device)
    step = bf.capture(lambda x: (x.add_(1), part.sum())[1])
    with held(whole.blob), pytest.warns(RuntimeWarning, match="taken in twice"):
        sums = [step(whole) for _ in range(4)]
    assert [each.item() for each in sums] == [2, 4, 6, 8]


def test_a_copy_of_read_only_memory_waits_for_its_writers(make_device):
    array, device = np.zeros(2), make_device("cpu")
    x = bf.from_dlpack(array, device)

    def fill_once_awaited(ctx):
        wait_until(lambda: device._queue.demand)
        ctx.write(x).fill(1)

    device.exec(fill_once_awaited, writes=[x])
    assert bf.from_dlpack(np.broadcast_to(array, (1, 2))).tolist() == [[1, 1]]


def test_bfloat16_that_is_taken_in_reads_back(dev):
    torch = pytest.importorskip("torch")
    theirs = torch.arange(6).bfloat16().reshape(2, 3)
    for part in theirs, theirs.T, theirs[1, 2], theirs[:, 1:], theirs[:0]:
        ours = bf.from_dlpack(part, dev)
        assert ours.tolist() == part.tolist() and ours.numpy().dtype.name == "bfloat16"


def test_pytorch_gets_a_copy_of_negative_strides():
    torch = pytest.importorskip("torch")
    x = bf.from_dlpack(np.arange(6.0).reshape(2, 3)[::-1, ::-2])
    for given in x, x.__dlpack__():
        assert torch.from_dlpack(given).tolist() == [[5, 3], [2, 0]]
    with pytest.raises(BufferError, match="negative strides"):
        x.__dlpack__(copy=False)

"""Managed Blobs move to their tasks, no more often than they must, and leave a full device."""

import gc
import random

import numpy as np
import pytest
from support.gates import MOMENT, TIMEOUT, held, wait_until
from support.tasks import explode, nothing

import blobflow as bf
from blobflow.devices.cuda.pitches import planes

KIB = 1024


@pytest.fixture(params=["sim", pytest.param("cuda", marks=pytest.mark.gpu)])
def card(request, make_device):
    """Makes a stream device."""
    return lambda **options: make_device(request.param, **options)


@pytest.fixture
def cpu(make_device):
    return make_device("cpu", 2)


def increase(ctx, part, by=1):
    part += by


def fill(ctx, part, value):
    part[...] = value


def add(dev, part, by=1):
    return dev.exec(increase, writes=[part], args=(part, by))


def read(dev, part):
    """What a task on `dev` sees."""
    return dev.exec(lambda ctx, array: array.tolist(), [part], args=[part]).result(TIMEOUT)


def moved(dev):
    stats = dev.stats()
    return stats["fetched_bytes"], stats["written_back_bytes"]


def tiles(dev, count):
    return [dev.upload(np.full(KIB, index, "uint8"), managed=True) for index in range(count)]


@pytest.mark.parametrize("is_made_on_cpu", [False, True])
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_tasks_on_any_device_see_one_blob(card, cpu, is_made_on_cpu, shape):
    first, second = card(), card()
    maker = cpu if is_made_on_cpu else first
    blobs = maker.upload(np.zeros(shape), managed=True), maker.blob(shape, managed=True)
    for x in blobs:
        for by, dev in enumerate([first, cpu, second, first, second, cpu, first]):
            add(dev, x, by)
        assert x.managed
        np.testing.assert_array_equal(x.numpy(), np.full(shape, 21))


def test_a_valid_copy_does_not_move_again(card, cpu):
    dev = card()
    (x,) = tiles(dev, 1)
    for reader in (dev, cpu, dev):
        read(reader, x)
    assert moved(dev) == (KIB, 0)
    for _ in range(3):
        add(dev, x)
    assert moved(dev) == (KIB, 0)
    assert read(cpu, x)[0] == x.numpy()[0] == read(dev, x[5:])[0] == 3
    assert moved(dev) == (KIB, KIB)


def test_zeros_and_what_is_overwritten_are_not_fetched(card):
    dev = card()
    (x,), zeros = tiles(dev, 1), dev.blob(4, managed=True)
    dev.exec(fill, overwrites=[x], args=(x, 7))
    assert (read(dev, x)[0], read(dev, zeros), moved(dev)) == (7, [0] * 4, (0, 0))


def test_only_the_slices_that_are_out_of_date_move(card, cpu):
    dev = card()
    x = dev.upload(np.zeros((8, 8), "uint8"), managed=True)
    add(dev, x[:, 2:4])
    assert moved(dev) == (16, 0)
    add(cpu, x[1, :])
    assert moved(dev) == (16, 2)
    assert np.sum(read(dev, x[:, 2:4])) == 18
    assert moved(dev) == (18, 2)


def test_copies_run_ahead_of_their_tasks(card):
    dev = card()
    blobs, turn = tiles(dev, 3), dev.blob(1)
    with held(turn):
        tasks = [dev.exec(nothing, [x], [turn]) for x in blobs]
        wait_until(lambda: {each.task.name for each in dev.pending()} == {"nothing"})
        assert dev.stats()["lanes"]["upload"] == 3
        assert not any(task.done() for task in tasks)


def test_the_least_recently_used_leaves_and_only_changes_go_back(card):
    dev = card(memory=3 * KIB)
    a, b, c, d = tiles(dev, 4)
    add(dev, a, 9)
    for x in (b, c, a, d, a, c):
        read(dev, x)
    assert (*moved(dev), dev.stats()["evictions"]) == (4 * KIB, 0, 1)
    assert [read(dev, x)[0] for x in (b, d, a)] == [1, 3, 9]
    assert moved(dev) == (7 * KIB, KIB)


def test_a_full_device_reuses_memory_without_stopping(card, monkeypatch):
    dev = card(memory=4 * KIB)
    monkeypatch.setattr(dev._driver, "make_room", lambda: pytest.fail("it drained its streams"))
    blobs, total = tiles(dev, 12), dev.blob(KIB, "uint8")
    for x in blobs * 3:
        add(dev, x)
        dev.exec(lambda ctx, y, x: increase(ctx, y, x), [x], [total], args=(total, x))
    assert total.numpy()[0] == sum(index + by for index in range(12) for by in (1, 2, 3)) % 256
    assert dev.stats()["peak_memory_reserved"] == 4 * KIB


def test_an_ordinary_blob_evicts_managed_ones(card):
    dev = card(memory=4 * KIB)
    blobs = tiles(dev, 4)
    for x in blobs:
        add(dev, x)
    large = dev.upload(np.ones(3 * KIB, "uint8"))
    assert read(dev, large)[-1] == 1
    assert [read(dev, x)[0] for x in blobs] == [1, 2, 3, 4]


def test_a_slice_fits_where_the_copy_that_holds_it_would_not(card):
    dev = card(memory=4 * KIB)
    x, y = (dev.upload(np.ones(3 * KIB, "uint8"), managed=True) for _ in range(2))
    add(dev, x)
    dev.exec(lambda ctx, y, x: increase(ctx, y, x[0]), [x[:4]], [y], args=(y, x[:4]))
    assert y.numpy()[-1] == 3


def test_a_dropped_blob_gives_its_memory_back(card):
    dev = card()
    gc.disable()
    try:
        (x,) = tiles(dev, 1)
        add(dev, x).wait()
        assert dev.stats()["memory_in_use"] == KIB
        del x
        assert (dev.stats()["memory_in_use"], dev._staging.in_use, moved(dev)[1]) == (0, 0, 0)
    finally:
        gc.enable()


def test_a_device_that_closes_writes_back_what_others_made(card, cpu):
    dev, x = card(), cpu.blob(2, managed=True)
    add(dev, x)
    dev.close()
    assert x.numpy().tolist() == read(card(), x) == [1, 1]


@pytest.mark.parametrize("uploaded", [False, True])
@pytest.mark.parametrize("made_on_cpu", [False, True])
def test_a_blob_whose_maker_has_closed_is_in_no_other_devices_way(card, cpu, made_on_cpu, uploaded):
    maker, full, closing = cpu if made_on_cpu else card(), card(memory=2 * KIB), card()
    zeros = np.zeros(KIB, "uint8")
    left = [
        maker.upload(zeros, managed=True) if uploaded else maker.blob(KIB, "uint8", managed=True)
        for _ in range(2)
    ]
    add(full, left[0])
    add(closing, left[1])
    maker.close()
    own = full.blob(2 * KIB, "uint8", managed=True)
    add(full, own)
    closing.close()
    assert closing.closed and own.numpy().all() and moved(closing)[1] == 0
    for blob in left:
        with pytest.raises(bf.UsageError, match="is closed"):
            blob.numpy()


async def test_a_task_whose_blob_has_ended_since_it_was_declared_is_refused(card):
    maker, other = card(), card(memory=KIB)
    x = maker.upload(np.zeros(KIB, "uint8"), managed=True)
    add(other, x)
    late = other.exec_async(nothing, [x])
    maker.close()
    add(other, other.blob(KIB, "uint8", managed=True))  # so that the only new values are gone
    with pytest.raises(bf.UsageError, match="is closed"):
        await late


@pytest.mark.parametrize("seed", range(20))
def test_devices_close_in_any_order(card, cpu, seed):
    chance = random.Random(seed)
    devices = [cpu, card(), card(memory=2 * KIB), card(memory=2 * KIB)]
    blobs = [(dev.blob(KIB, "uint8", managed=True), np.zeros(KIB, "uint8")) for dev in devices * 2]
    while devices:
        for blob, wanted in chance.choices([x for x in blobs if not x[0].device.closed], k=4):
            part = slice(chance.randrange(8), chance.randrange(8, KIB + 1))
            add(chance.choice(devices), blob[part])
            wanted[part] += 1
            if chance.random() < 0.3:
                assert read(chance.choice(devices), blob) == wanted.tolist()
        closing = devices.pop(chance.randrange(len(devices)))
        for blob, wanted in blobs:
            if blob.device is closing and chance.random() < 0.5:
                assert blob.numpy().tolist() == wanted.tolist()
        closing.close()


def test_a_failure_marks_its_slice_alone_wherever_that_goes(card, cpu):
    first, second = card(), card()
    x = first.upload(np.zeros(8), managed=True)
    add(first, x)
    first.exec(explode, writes=[x[:2]])
    with pytest.raises(bf.TaskError, match="explode"):
        read(second, x)
    for dev in (second, cpu, first):
        assert read(dev, x[2:]) == [1] * 6
    cpu.exec(fill, overwrites=[x[:2]], args=(x[:2], 5))
    assert read(second, x) == read(first, x) == [5, 5] + [1] * 6


def test_a_blob_that_did_not_fit_is_whole_and_usable(card):
    dev = card(memory=2 * KIB)
    x = dev.upload(np.ones(3 * KIB, "uint8"), managed=True)
    with pytest.raises(bf.TaskError, match="no memory") as caught:
        read(dev, x)
    assert isinstance(caught.value.__cause__, MemoryError)
    assert read(dev, x[-2:]) == [1, 1]
    assert x.numpy().all()


def test_a_lost_write_back_gives_an_error_and_no_old_data(card):
    first, second, turn = card(), card(), bf.device("cpu").blob(1)
    x = first.upload(np.zeros(2), managed=True)
    with held(turn):
        first.exec(increase, [turn], [x], args=[x])
        reader = second.exec(nothing, [x])
        first._queue.pending_tasks()[-1].cancel()  # as Ctrl-C would
    with pytest.raises(bf.TaskError, match=r"'write back'.*cancelled"):
        reader.wait()


def test_copies_to_and_from_other_blobs(card, cpu):
    dev, values = card(memory=2 * KIB), np.arange(1024.0).reshape(32, 32)
    x, y = (dev.blob((32, 32), "float64", managed=True) for _ in range(2))
    x.copy_from(values)  # none of these fits on the device
    y.copy_from(x)
    y[0] = x[1].to(dev)
    y[:, 0] = -1
    y[2:] = y[1:-1]
    plain = y.to(cpu)
    values[0], values[:, 0] = values[1], -1
    values[2:] = values[1:-1].copy()
    assert not plain.managed
    np.testing.assert_array_equal(plain.numpy(), values)
    np.testing.assert_array_equal(y[::-3, 5].numpy(), values[::-3, 5])


def test_views_of_a_blob_that_does_not_fit(card):
    dev, values = card(memory=2 * KIB), np.arange(4096.0).reshape(4, 32, 32)
    x = dev.upload(values, managed=True)
    for key in (np.s_[1, 3:5], np.s_[:, 9:5:-1, 7], np.s_[2, 3, None, ::5], np.s_[1, 4:4]):
        assert read(dev, x[key]) == values[key].tolist()
    assert read(dev, bf.from_blob(x).view(-1)[1050:1100]) == values.ravel()[1050:1100].tolist()
    assert read(dev, bf.from_blob(x)[3, :4, 2:7].T) == values[3, :4, 2:7].T.tolist()
    with pytest.raises(bf.TaskError, match="Declare it as one slice"):
        dev.exec(lambda ctx: ctx.read(x[0, 20:22]), [x[0, 20], x[0, 21]]).wait()
    with pytest.raises(bf.TaskError, match="did not declare"):
        dev.exec(lambda ctx: ctx.read(x[0, 1]), [x[0, 0]]).wait()


def test_tasks_on_several_devices_add_to_it(card, cpu):
    dev = card()
    x = cpu.blob(4, managed=True)
    for each in (dev, cpu, dev):
        each.exec(increase, adds=[x[1:]], args=[x[1:]])
    assert x.numpy().tolist() == [0, 3, 3, 3]


def test_ops_gradients_and_dlpack(dev):
    x = bf.from_blob(dev.upload(np.arange(3, dtype="float32"), managed=True))
    weight = bf.ones(3, device=dev, requires_grad=True)
    for _ in range(3):
        (x.add_(1) * weight).sum().backward()
    assert weight.grad.tolist() == [6, 9, 12]
    assert np.from_dlpack(x, device="cpu").tolist() == [3, 4, 5]


@pytest.mark.filterwarnings("ignore:the captured step")
def test_a_captured_step_runs_plainly_on_it(dev):
    step = bf.capture(lambda x: x.add_(1) * 2)
    managed = bf.from_blob(dev.blob(2, managed=True))
    for turn in range(1, 5):
        assert step(bf.zeros(2, device=dev)).tolist() == [2, 2]
        assert step(managed).tolist() == [2 * turn] * 2
    assert "managed Blob" in step.stats()["reason"]
    make = bf.capture(lambda: dev.upload(np.ones(1), managed=True))
    assert [make().numpy().item() for _ in range(4)] == [1] * 4


async def test_asyncio(card):
    dev = card(max_pending=1)
    x = await dev.upload_async(np.ones(1 << 19), managed=True)
    for _ in range(2):
        await dev.exec_async(increase, writes=[x], args=[x])
    assert (await x.numpy_async())[-1] == await x[0].numpy_async() == 3


def test_waiting_is_for_the_writers(card):
    dev = card()
    x, turn = dev.blob(2, managed=True), dev.blob(1)
    with held(turn):
        dev.exec(nothing, [turn], [x[0]])
        x[1].wait()
        with pytest.raises(TimeoutError):
            x.wait(MOMENT)


def test_check_mode_sees_its_copies(card):
    dev = card(check=True)
    x = dev.upload(np.zeros(64), managed=True)
    with pytest.raises(bf.TaskError, match="unwritten"):
        dev.exec(lambda ctx: ctx.write(x)[:8].fill(1), overwrites=[x]).wait()


def test_bad_arguments_raise_at_the_call(dev):
    with pytest.raises(TypeError, match="managed must be True or False"):
        dev.blob(1, managed="yes")
    with pytest.raises(TypeError, match="numbers or booleans"):
        dev.upload(["text"], managed=True)
    with pytest.raises(ValueError, match="cannot copy shape"):
        dev.blob(2, managed=True).copy_from(np.ones(3))


def random_program(devices, seed):
    """Tasks on random boxes of three Blobs, beside NumPy."""
    draw, shape = random.Random(seed), (24, 16)
    arrays = [np.zeros(shape, "int64"), *np.arange(768).reshape(2, *shape)]
    blobs = [draw.choice(devices).upload(array, managed=True) for array in arrays]
    blobs[0] = draw.choice(devices).blob(shape, "int64", managed=True)

    def box(sizes):
        starts = [
            draw.randrange(whole - size + 1) for whole, size in zip(shape, sizes, strict=True)
        ]
        return tuple(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))

    def mix(ctx, target, source, keeps):
        target[...] = (source * 3 + (target if keeps else 1)) % 1009

    for _ in range(60):
        sizes = shape if draw.random() < 0.1 else (draw.randint(1, 9), draw.randint(1, 16))
        (to, here), (off, there) = ((draw.randrange(3), box(sizes)) for _ in range(2))
        target, source, keeps = blobs[to][here], blobs[off][there], draw.random() < 0.6
        written = {"writes" if keeps else "overwrites": [target]}
        draw.choice(devices).exec(mix, [source], args=(target, source, keeps), **written)
        mix(None, arrays[to][here], arrays[off][there], keeps)
        if draw.random() < 0.05:
            np.testing.assert_array_equal(source.numpy(), arrays[off][there])
    for blob, array in zip(blobs, arrays, strict=True):
        np.testing.assert_array_equal(blob.numpy(), array)


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_give_the_serial_result_without_a_race(card, cpu, seed):
    with bf.testing.check_races():
        random_program([card(memory=6 * KIB), card(memory=13 * KIB), cpu], seed)


@pytest.mark.parametrize("mode", ["BLOBFLOW_SERIAL", "BLOBFLOW_CHECK"])
def test_random_programs_in_the_other_modes(card, make_device, monkeypatch, mode):
    monkeypatch.setenv(mode, "1")
    random_program([card(memory=6 * KIB), card(), make_device("cpu")], 7)


@pytest.mark.parametrize(
    ("key", "calls"),
    [(np.s_[1:3], 1), (np.s_[:, 1:3], 1), (np.s_[..., 2:3], 1), (np.s_[:2, 1:5, 1:3], 2)],
)
def test_a_box_takes_few_two_dimensional_copies(key, calls):
    whole = np.arange(4 * 6 * 5, dtype="int16").reshape(4, 6, 5)
    source = whole[key]
    target, first = np.zeros_like(source), source.flat[0] * 2
    to, off = target.reshape(-1).view("uint8"), whole.reshape(-1).view("uint8")
    found = list(planes(source.shape, 2, target.strides, source.strides))
    for each in found:
        for row in range(each.rows):
            start = first + each.source_offset + row * each.source_pitch
            to[each.target_offset + row * each.target_pitch :][: each.width] = off[start:][
                : each.width
            ]
    np.testing.assert_array_equal(target, source)
    assert len(found) == calls

"""A failure marks what it writes, spares the rest, and always reaches somebody."""

import pytest
from support.gates import held
from support.processes import run_script
from support.tasks import add, assign, counter, explode, fill, next_line, nothing, value

import blobflow as bf


@pytest.mark.parametrize("ending", ["sync", "close"])
@pytest.mark.parametrize("outputs", [0, 1])
def test_an_unseen_failure_is_raised_once(fresh, ending, outputs):
    line = next_line()
    fresh.exec(explode, writes=[counter(fresh)] * outputs, name="doomed")
    with pytest.raises(bf.TaskError, match=r"'doomed'.*ZeroDivisionError: boom") as caught:
        getattr(fresh, ending)()
    assert line in str(caught.value)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    getattr(fresh, ending)()


def test_leaving_a_with_block_raises_an_unseen_failure(fresh):
    with pytest.raises(bf.TaskError, match="boom"), fresh:
        fresh.exec(explode)
    assert fresh.closed


def test_a_failure_skips_its_readers_and_spares_the_rest(fresh):
    x, y, z, ran = counter(fresh, "x"), counter(fresh, "y"), counter(fresh), []
    line = next_line()
    failed = fresh.exec(explode, reads=[z], writes=[x], name="first")
    skipped = fresh.exec(ran.append, [x], [y], name="second")
    add(z, 3)
    for wait in (failed.wait, skipped.result, x.numpy, x.wait, y.numpy) * 2:
        with pytest.raises(bf.TaskError, match="'first'") as caught:
            wait()
        assert line in str(caught.value)
        assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert (ran, value(z)) == ([], 3)
    fresh.sync()
    assert (fresh.stats()["failed"], fresh.stats()["skipped"]) == (1, 1)


@pytest.mark.parametrize("clear", [fill, bf.Blob.copy_from])
def test_only_an_overwrite_clears_a_mark(dev, clear):
    x = counter(dev)
    dev.exec(explode, writes=[x])
    add(x, 1)
    with pytest.raises(bf.TaskError):
        x.numpy()
    clear(x, 5)
    add(x, 1)
    assert value(x) == 6


def test_marks_follow_the_order_of_submission(dev):
    x, before, between, after = (counter(dev) for _ in range(4))
    with held(before, between):
        fill(x, 1)
        assign(before, x)
        dev.exec(explode, writes=[x])
        assign(between, x)
        fill(x, 2)
        assign(after, x)
    assert (value(before), value(after)) == (1, 2)
    with pytest.raises(bf.TaskError, match="boom"):
        between.numpy()


def test_an_overwrite_does_not_hide_an_unseen_failure(fresh):
    x = counter(fresh)
    fresh.exec(explode, writes=[x])
    fill(x, 1)
    assert value(x) == 1
    with pytest.raises(bf.TaskError, match="boom"):
        fresh.sync()


def test_a_skipped_task_names_the_earliest_failure(fresh):
    x, y = counter(fresh), counter(fresh)
    with held(x):
        fresh.exec(explode, writes=[x], name="earlier")
        fresh.exec(explode, writes=[y], name="later")
        both = fresh.exec(nothing, [y, x])
    with pytest.raises(bf.TaskError, match="'earlier'"):
        both.wait()
    with pytest.raises(bf.TaskError, match="'later'") as caught:
        fresh.sync()
    assert "'earlier'" not in str(caught.value)


def test_sync_counts_all_unseen_failures_and_lists_the_first(fresh):
    for index in range(150):
        fresh.exec(explode, name=f"number {index}")
    with pytest.raises(bf.TaskError, match=r"^150 tasks failed") as caught:
        fresh.sync()
    assert "and 140 more" in str(caught.value)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    fresh.sync()


@pytest.mark.parametrize("other_kind", ["cpu", "sim"])
def test_a_mark_crosses_devices_and_is_reported_once(fresh, make_device, other_kind):
    other, x = make_device(other_kind), counter(fresh)
    fresh.exec(explode, writes=[x])
    copy = x.to(other)
    with pytest.raises(bf.TaskError, match="boom"):
        other.sync()
    fresh.sync()
    with pytest.raises(bf.TaskError, match="boom"):
        copy.numpy()


@pytest.mark.parametrize("error", [SystemExit(3), StopIteration(), MemoryError()], ids=repr)
def test_no_exception_takes_a_lane_down(kind, make_device, error):
    def throw(ctx):
        raise error

    device = make_device(kind, 1)
    with pytest.raises(bf.TaskError) as caught:
        device.exec(throw).wait()
    assert caught.value.__cause__ is error
    assert device.exec(lambda ctx: 1).result() == 1


def test_every_error_shares_one_base_class():
    names = [name for name in bf.__all__ if name.endswith("Error")]
    assert len(names) >= 7
    assert all(issubclass(getattr(bf, name), bf.BlobflowError) for name in names)


def test_a_driver_error_fails_its_device_for_good(make_device, monkeypatch):
    def broken(stream, body):
        raise RuntimeError("the card fell off the bus")

    device, host = make_device("sim"), make_device("cpu")
    x = counter(device)
    with held(x):
        tasks = [add(x, 1), add(x, 1)]
        copy = x.to(host)
        monkeypatch.setattr(device._driver, "run", broken)
    for use in (tasks[0].wait, tasks[1].wait, copy.numpy, x.numpy, device.sync, lambda: add(x, 1)):
        with pytest.raises(bf.TaskError, match=r"failed for good.*fell off"):
            use()
    assert host.exec(lambda ctx: 1).result() == 1


@pytest.mark.gpu
def test_a_fatal_cuda_error_fails_its_device_for_good():
    process = run_script("""
        import cupy
        trap = cupy.RawKernel('extern "C" __global__ void stop() { __trap(); }', "stop")
        device = bf.CUDA()
        x = counter(device)
        task = device.exec(lambda ctx: trap((1,), (1,), ()), writes=[x])
        for use in (task.wait, x.numpy, device.sync, lambda: device.exec(nothing)):
            try:
                use()
            except bf.TaskError as error:
                print("failed for good" in str(error))
        device.close()
        print(bf.CPU(1).exec(lambda ctx: "alive").result())
    """)
    assert process.stdout.split() == ["True"] * 4 + ["alive"]

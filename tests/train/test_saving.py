"""`train.save` as a task: its place in the order, its limits and its failures."""

import concurrent.futures
import os
import stat
import threading
import weakref

import pytest
from safetensors.numpy import load_file
from support.checkpoints import Run, bits
from support.gates import MOMENT, TIMEOUT, Gate, held
from support.processes import run_script
from threadpoolctl import threadpool_info, threadpool_limits

import blobflow as bf
from blobflow import layers, train
from blobflow.train.checkpoints import file, writer


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


@pytest.fixture
def slow_disk(monkeypatch):
    """A gate that every write has to pass."""
    write = file.save_file
    with Gate() as gate:
        monkeypatch.setattr(file, "save_file", lambda *arguments: (gate(None), write(*arguments)))
        yield gate


def counting(device="cpu", size=1):
    model = layers.Module()
    model.register_buffer("count", bf.zeros(size, device=device))
    return model


def count_in(path):
    return load_file(path)["count"][0]


def test_the_snapshot_is_at_its_place_in_program_order(path, fresh):
    model = counting(fresh)
    with held(model.count):
        model.count += 1
        task = train.save(path, model)
        model.count += 1
        assert isinstance(task, bf.Task) and not task.done() and not path.exists()
    task.wait(TIMEOUT)
    assert (count_in(path), model.count.item()) == (1, 2)


def test_training_does_not_wait_for_the_disk(path, kind, make_device, slow_disk):
    run = Run(make_device(kind, 1, max_pending_bytes=1000))
    run.advance(1).save(path)
    slow_disk.wait_until_entered()
    last = run.advance(1).save(path)
    expected = run.state()
    run.advance(2).device.sync(TIMEOUT)
    assert not last.done()
    slow_disk.open()
    run.load(path)
    assert run.state() == expected


def test_a_write_leaves_the_blas_threads_alone(path, slow_disk):
    """Their number decides the speed of the user's NumPy, and the bits of its products."""
    model = counting()
    bf.device("cpu").sync()
    with threadpool_limits(2, "blas"):
        expected = threadpool_info()
        task = train.save(path, model)
        slow_disk.wait_until_entered()
        found = threadpool_info()
        slow_disk.open()
        task.wait(TIMEOUT)
    assert found == expected


def test_saves_land_in_order_even_if_the_later_is_ready_first(path, tmp_path):
    early, late = counting(), counting()
    late.count += 1
    (tmp_path / "link").symlink_to(path)
    with held(early.count):
        train.save(path, early)
        last = train.save(tmp_path / "link", late)
        with pytest.raises(TimeoutError):
            last.wait(MOMENT)
    last.wait(TIMEOUT)
    assert count_in(path) == 1 and (tmp_path / "link").is_symlink()


def test_a_load_waits_for_the_save_before_it(path, slow_disk):
    train.save(path, counting(), extra={"epoch": 7})
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        loading = pool.submit(train.load, path, counting())
        assert not concurrent.futures.wait([loading], MOMENT).done
        slow_disk.open()
        assert loading.result(TIMEOUT) == {"epoch": 7}


def test_saves_that_outrun_the_disk_wait_for_room(path, slow_disk, monkeypatch):
    monkeypatch.setattr(writer, "MAX_SNAPSHOT_BYTES", 3_500_000)
    model = counting(size=250_000)
    for _ in range(3):
        train.save(path, model)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        fourth = pool.submit(train.save, path, model)
        assert not concurrent.futures.wait([fourth], 5 * MOMENT).done
        slow_disk.open()
        fourth.result(TIMEOUT).wait(TIMEOUT)


def test_a_written_snapshot_is_freed(path, monkeypatch):
    seen = []
    monkeypatch.setattr(file, "replace", lambda *args: seen.append(weakref.ref(args[2]["count"])))
    task = train.save(path, counting())
    task.wait(TIMEOUT)
    assert seen[0]() is None


def test_a_save_outlives_its_device(path, fresh, slow_disk):
    model = counting(fresh)
    model.count += 3
    task = train.save(path, model)
    fresh.close()
    slow_disk.open()
    task.wait(TIMEOUT)
    assert count_in(path) == 3


def test_a_cancelled_save_writes_nothing_and_the_next_one_runs(path, tmp_path):
    model = counting()
    with held(model.count):
        assert train.save(tmp_path / "never", model).cancel()
    train.save(path, model).wait(TIMEOUT)
    assert list(tmp_path.iterdir()) == [path]


def test_the_path_and_extra_are_those_of_the_call(path, tmp_path, monkeypatch):
    model, extra = counting(), {"losses": [1]}
    monkeypatch.chdir(tmp_path)
    with held(model.count):
        train.save(path.name, model, extra=extra)
        monkeypatch.chdir(tmp_path.parent)
        extra["losses"].append(2)
    assert train.load(path, model) == {"losses": [1]}


def test_the_file_is_flushed_before_it_is_renamed(path, monkeypatch):
    flushed = []

    def fsync(descriptor):
        flushed.append((os.fstat(descriptor).st_ino, path.exists()))

    monkeypatch.setattr(os, "fsync", fsync)
    train.save(path, counting()).wait(TIMEOUT)
    assert flushed == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]


def test_permissions_are_those_of_any_new_file_or_of_the_old_one(path, tmp_path):
    (tmp_path / "other").touch()
    train.save(path, counting()).wait(TIMEOUT)
    assert path.stat().st_mode == (tmp_path / "other").stat().st_mode
    path.chmod(0o640)
    train.save(path, counting()).wait(TIMEOUT)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_marked_parameter_does_not_replace_a_good_file(path, fresh):
    model = layers.Linear(2, 2).to(fresh)
    expected = bits(model.state_dict())
    train.save(path, model)
    fresh.exec(lambda ctx: 1 / 0, writes=[model.bias])
    skipped = train.save(path, model)
    with pytest.raises(bf.TaskError, match=r"'save run.safetensors'.*skipped.*ZeroDivisionError"):
        train.load(path, model)  # nobody has seen that the file is an older one
    assert skipped.state == "skipped" and list(path.parent.iterdir()) == [path]
    train.load(path, model)
    assert bits(model.state_dict()) == expected


def test_a_failed_write_reaches_the_user_and_leaves_only_the_old_file(path):
    process = run_script(
        """
        import resource
        from blobflow import layers, train

        train.save(sys.argv[1], layers.Linear(2, 2), extra={"good": True}).wait()
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        try:
            train.save(sys.argv[1], layers.Linear(99, 99)).wait()
        except bf.TaskError as error:
            print(repr(error.__cause__))
        train.save(sys.argv[1], layers.Linear(99, 99))
        """,
        str(path),
    )
    assert process.stdout.startswith("OSError") and "File too large" in process.stdout
    assert process.stderr.count("ended without seeing this failure") == 1
    assert f"cannot write {path}" in process.stderr
    assert list(path.parent.iterdir()) == [path]
    assert train.load(path, layers.Linear(2, 2)) == {"good": True}


def test_saves_finish_at_exit_and_work_in_a_forked_child(tmp_path):
    run_script(
        """
        from blobflow import layers, train

        assert "safetensors" not in sys.modules
        os.chdir(sys.argv[1])
        train.save("first", layers.Linear(2, 2)).wait()
        if os.fork() == 0:
            train.save("child", layers.Linear(2, 2)).wait()
            os._exit(0)
        os.wait()
        model = layers.Linear(2, 2).to("sim")
        train.save("last", model)
        """,
        str(tmp_path),
    )
    assert sorted(os.listdir(tmp_path)) == ["child", "first", "last"]


def test_threads_may_save_at_the_same_time(path):
    barrier = threading.Barrier(4)

    def save(number):
        model = counting()
        model.count += number
        barrier.wait(TIMEOUT)
        return train.save(path, model).id, number

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        _, last = max(pool.map(save, range(4)))
    train.load(path, model := counting())
    assert model.count.item() == last


@pytest.mark.parametrize("call", [train.save, train.load])
def test_neither_call_works_in_a_captured_step_or_a_task(path, call):
    model = counting()
    with pytest.raises(bf.CaptureError, match=r"test_saving.py:\d+ \w+ a checkpoint inside"):
        bf.capture(lambda: call(path, model))()
    with pytest.raises(bf.TaskError, match=r"UsageError.*a checkpoint"):
        bf.device("cpu").exec(lambda ctx: call(path, model)).wait()


def test_wrong_arguments_are_refused_at_the_call(path, tmp_path):
    model = layers.Linear(2, 2)
    os.mkfifo(tmp_path / "pipe")
    clashing = layers.Module()
    clashing.add_module("optimizer/x", model)
    for error, message, arguments, extra in [
        (FileNotFoundError, "no such folder.*missing", (tmp_path / "missing/x", model), None),
        (IsADirectoryError, "not a folder", (tmp_path, model), None),
        (ValueError, "not a regular file", (tmp_path / "pipe", model), None),
        (TypeError, "Module, not dict", (path, model.state_dict()), None),
        (TypeError, "Optimizer or None, not dict", (path, model, {"epoch": 1}), None),
        (ValueError, r"shapes \[\(7,\)\]", (path, model, train.SGD([bf.zeros(7)])), None),
        (ValueError, "optimizer/x.weight", (path, clashing), None),
        (TypeError, "dict, not int", (path, model), 3),
        (TypeError, r"extra\['a'\]\[0\] is of type Tensor", (path, model), {"a": [bf.ones(1)]}),
        (TypeError, r"extra\['a'\] has the key 1", (path, model), {"a": {1: 2}}),
        (ValueError, "the limit is 16,777,216", (path, model), {"a": "x" * 2**24}),
    ]:
        with pytest.raises(error, match=message):
            train.save(*arguments, extra=extra)
    assert os.listdir(tmp_path) == ["pipe"]

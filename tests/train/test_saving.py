"""`train.save` as a task: its place in the order, its limits and its failures."""

import concurrent.futures
import errno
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
from blobflow.train.checkpoints import file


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
        task = train.save(path, model, wait=False)
        model.count += 1
        assert isinstance(task, bf.Task) and not task.done() and not path.exists()
    task.wait(TIMEOUT)
    assert (count_in(path), model.count.item()) == (1, 2)


def test_training_does_not_wait_for_the_disk(path, kind, make_device, slow_disk):
    run = Run(make_device(kind, 1, max_pending_bytes=1000))
    last = run.advance(1).save(path, wait=False)
    expected = run.state()
    slow_disk.wait_until_entered()
    assert run.advance(2).state() != expected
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
        task = train.save(path, model, wait=False)
        slow_disk.wait_until_entered()
        found = threadpool_info()
        slow_disk.open()
        task.wait(TIMEOUT)
    assert found == expected


def test_a_save_returns_with_the_file_written(path, fresh):
    model = counting(fresh)
    for count in range(1, 4):
        model.count += 1
        assert train.save(path, model).state == "done"
        assert count_in(path) == count


def test_a_save_waits_for_the_one_before(path, tmp_path):
    early, late = counting(), counting()
    late.count += 1
    (tmp_path / "link").symlink_to(path)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        with held(early.count):
            train.save(path, early, wait=False)
            second = pool.submit(train.save, tmp_path / "link", late, wait=False)
            assert not concurrent.futures.wait([second], 5 * MOMENT).done
        second.result(TIMEOUT).wait(TIMEOUT)
    assert count_in(path) == 1 and (tmp_path / "link").is_symlink()


@pytest.mark.parametrize("finish", ["sync", "close"])
def test_the_models_devices_wait_for_a_background_save(path, fresh, make_device, slow_disk, finish):
    second = make_device("sim")
    train.save(path, layers.ModuleList([counting(fresh), counting(second)]), wait=False)
    make_device("cpu").sync(TIMEOUT)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        waits = [pool.submit(getattr(device, finish)) for device in (fresh, second)]
        assert not concurrent.futures.wait(waits, 5 * MOMENT).done
        slow_disk.open()
        waits[0].result(TIMEOUT)
        assert path.exists()


@pytest.mark.parametrize("by", ["sync", "save", "background save", "load"])
def test_a_background_failure_is_raised_once(path, tmp_path, fresh, monkeypatch, by):
    def replace(target, *content, replace=file.replace):
        if target == path:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(target, *content)

    model, other = counting(fresh), tmp_path / "other"
    monkeypatch.setattr(file, "replace", replace)
    train.save(path, model, wait=False)
    with pytest.raises(bf.TaskError, match=r"save run.safetensors.*No space left"):
        if by == "sync":
            fresh.sync()
        elif by == "load":
            train.load(path, model)
        else:
            train.save(other, model, wait=by == "save")
    fresh.sync()
    assert other.exists() == ("save" in by)
    train.save(other, model)


def test_a_load_waits_for_the_save_before_it(path, slow_disk):
    train.save(path, counting(), extra={"epoch": 7}, wait=False)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        loading = pool.submit(train.load, path, counting())
        assert not concurrent.futures.wait([loading], MOMENT).done
        slow_disk.open()
        assert loading.result(TIMEOUT) == {"epoch": 7}


def test_a_written_snapshot_is_freed(path, monkeypatch):
    seen = []
    monkeypatch.setattr(file, "replace", lambda *args: seen.append(weakref.ref(args[2]["count"])))
    task = train.save(path, counting())
    task.wait(TIMEOUT)
    assert seen[0]() is None


def test_a_cancelled_save_writes_nothing_and_the_next_one_runs(path, tmp_path):
    model = counting()
    with held(model.count):
        assert train.save(tmp_path / "never", model, wait=False).cancel()
    train.save(path, model)
    assert list(tmp_path.iterdir()) == [path]


def test_the_path_and_extra_are_those_of_the_call(path, tmp_path, monkeypatch):
    model, extra = counting(), {"losses": [1]}
    monkeypatch.chdir(tmp_path)
    with held(model.count):
        train.save(path.name, model, extra=extra, wait=False)
        monkeypatch.chdir(tmp_path.parent)
        extra["losses"].append(2)
    assert train.load(path, model) == {"losses": [1]}


def test_the_file_is_flushed_before_it_is_renamed(path, monkeypatch):
    flushed = []

    def fsync(descriptor):
        flushed.append((os.fstat(descriptor).st_ino, path.exists()))

    monkeypatch.setattr(os, "fsync", fsync)
    train.save(path, counting())
    assert flushed == [(path.stat().st_ino, False), (path.parent.stat().st_ino, True)]


def test_permissions_are_those_of_any_new_file_or_of_the_old_one(path, tmp_path):
    (tmp_path / "other").touch()
    train.save(path, counting())
    assert path.stat().st_mode == (tmp_path / "other").stat().st_mode
    path.chmod(0o640)
    train.save(path, counting())
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_a_marked_parameter_does_not_replace_a_good_file(path, fresh):
    model = layers.Linear(2, 2).to(fresh)
    expected = bits(model.state_dict())
    train.save(path, model)
    with held(model.bias):
        fresh.exec(lambda ctx: 1 / 0, writes=[model.bias])
        skipped = train.save(path, model, wait=False)
    with pytest.raises(bf.TaskError, match=r"'save run.safetensors'.*skipped.*ZeroDivisionError"):
        train.load(path, model)  # nobody has seen that the file is an older one
    for wait in (True, False):  # now it has been seen, so no `sync` would raise it
        with pytest.raises(bf.TaskError, match=r"skipped.*ZeroDivisionError"):
            train.save(path, model, wait=wait)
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
            train.save(sys.argv[1], layers.Linear(99, 99))
        except bf.TaskError as error:
            print(repr(error.__cause__))
        train.save(sys.argv[1], layers.Linear(99, 99), wait=False)
        """,
        str(path),
        status=1,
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
        train.save("last", model, wait=False)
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

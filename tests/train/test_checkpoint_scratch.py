"""Later saves remove what killed ones left, and never what a live one is writing."""

import contextlib
import errno
import fcntl
import os
import subprocess
import sys

import pytest
from support.gates import TIMEOUT

from blobflow import layers, train
from blobflow.train.checkpoints import scratch

PAUSED_SAVE = """if True:
    import sys
    from blobflow import layers, train
    from blobflow.train.checkpoints import file

    def write_and_pause(*arguments, write=file.save_file):
        write(*arguments)
        print("written", flush=True)
        sys.stdin.readline()

    file.save_file = write_and_pause
    train.save(sys.argv[1], layers.Linear(2, 2), extra={"by": "child"})
"""


@contextlib.contextmanager
def paused_save(path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", PAUSED_SAVE, path], **pipes) as child:
        assert child.stdout.readline() == b"written\n"
        yield child


def save(folder):
    train.save(folder / "run", layers.Linear(2, 2))
    return sorted(set(os.listdir(folder)) - {"run"})


def test_a_live_save_is_left_alone_and_a_killed_one_is_removed(tmp_path):
    with paused_save(tmp_path / "run") as live, paused_save(tmp_path / "other") as killed:
        assert len(save(tmp_path)) == 2
        killed.kill()
        killed.wait(TIMEOUT)
        assert len(save(tmp_path)) == 1
        live.communicate(b"\n", TIMEOUT)
    assert live.returncode == 0 and os.listdir(tmp_path) == ["run"]
    assert train.load(tmp_path / "run", layers.Linear(2, 2)) == {"by": "child"}


def test_only_our_folders_are_removed_and_another_machines_once_they_are_old(tmp_path):
    own = scratch._own_prefix()
    kept = [".blobflow-elsewhere-new.partial", f"{own}link.partial", ".notes.partial"]
    for name in (kept[0], kept[2], ".blobflow-elsewhere-old.partial", f"{own}unlocked.partial"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "checkpoint").touch()
        os.utime(tmp_path / name, (0, 0))
        if name != kept[0]:
            os.utime(tmp_path / name / "checkpoint", (0, 0))
    (tmp_path / kept[1]).symlink_to(kept[2])
    assert save(tmp_path) == sorted(kept)
    assert os.listdir(tmp_path / kept[2]) == ["checkpoint"]


def test_a_save_whose_folder_is_removed_before_it_is_locked_takes_another(tmp_path, monkeypatch):
    def late_lock(*arguments):
        monkeypatch.undo()
        scratch.remove_leftovers(tmp_path)
        assert os.listdir(tmp_path) == []
        fcntl.flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", late_lock)
    assert save(tmp_path) == []


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_without_locks_saving_works_and_removes_nothing(tmp_path, monkeypatch, code):
    def unsupported(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with scratch.scratch_folder(tmp_path) as live:
        assert save(tmp_path) == [live.name]
    assert os.listdir(tmp_path) == ["run"]

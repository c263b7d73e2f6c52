"""`blobflow train`, as a user runs it."""

import re
import signal
import subprocess
import sys

import numpy as np
import pytest

import blobflow as bf
from blobflow.cli import main

COMMAND = [sys.executable, "-m", "blobflow"]


@pytest.fixture
def train_bands(idx_directory):
    """The arguments of a short run. Flags added after them take their place."""
    settings = ["--device", "cpu", "--epochs", "4", "--batch-size", "8", "--lr", "0.01"]
    return ["train", "--data", str(idx_directory), *settings]


def only_error_line(capsys):
    output = capsys.readouterr()
    assert output.out == ""
    (line,) = output.err.splitlines()
    assert line.startswith("blobflow train: error: ")
    return line


def test_version():
    result = subprocess.run([*COMMAND, "--version"], capture_output=True, text=True, check=True)
    assert result.stdout == f"blobflow {bf.__version__}\n"


def test_the_defaults_reach_97_percent_on_the_digits(capsys):
    pytest.importorskip("sklearn")
    assert main(["train", "--device", "cpu"]) == 0
    assert float(re.search(r"test accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) >= 97


@pytest.mark.parametrize(("model", "name"), [("mlp", "cpu"), ("cnn", "cpu"), ("cnn", "sim")])
def test_learns_from_idx_files(train_bands, capsys, model, name):
    assert main([*train_bands, "--model", model, "--device", name]) == 0
    output = capsys.readouterr()
    assert "test accuracy: 100.00% (21 of 21)" in output.out
    assert re.search(r"speed: [\d,]+ samples/s", output.out)
    assert ("compute streams used: " in output.out) == (name == "sim")
    assert "24/24" in output.err


def test_a_batch_larger_than_the_data_takes_all_of_it(train_bands, capsys):
    assert main([*train_bands, "--batch-size", "1000", "--epochs", "3"]) == 0
    assert "| 3/3 " in capsys.readouterr().err


def test_the_seed_fixes_the_run(train_bands, capsys):
    def last_loss(seed):
        assert main([*train_bands, "--epochs", "1", "--seed", seed]) == 0
        return re.findall(r"loss=([^\]]+)", capsys.readouterr().err)[-1]

    assert last_loss("1") == last_loss("1") != last_loss("2")


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--epochs", "0"),
        ("--epochs", "1.5"),
        ("--batch-size", "-4"),
        ("--lr", "0"),
        ("--lr", "nan"),
        ("--lr", "0,1"),
        ("--seed", "-1"),
        ("--model", "perceptron"),
    ],
)
def test_a_bad_flag_gets_one_line(capsys, flag, value):
    with pytest.raises(SystemExit) as caught:
        main(["train", flag, value])
    assert caught.value.code == 2
    line = only_error_line(capsys)
    assert flag in line
    assert value in line


@pytest.mark.parametrize(("name", "message"), [("abacus", "abacus"), ("cuda:99", "(?i)cuda")])
def test_an_unknown_or_unavailable_device_gets_one_line(train_bands, capsys, name, message):
    assert main([*train_bands, "--device", name]) == 1
    assert re.search(message, only_error_line(capsys))


def test_a_truncated_file_gets_one_line(train_bands, idx_directory, capsys):
    path = idx_directory / "t10k-images-idx3-ubyte"
    path.write_bytes(path.read_bytes()[:-1])
    assert main(train_bands) == 1
    assert f"{path} is truncated" in only_error_line(capsys)


def test_images_too_small_for_the_model_get_one_line(train_bands, idx_directory, write_idx, capsys):
    for split, count in (("train", 50), ("t10k", 21)):
        write_idx(idx_directory / f"{split}-images-idx3-ubyte", np.ones((count, 2, 2), np.uint8))
    assert main(train_bands) == 1
    assert "cnn" in only_error_line(capsys)


def test_a_batch_too_small_for_batch_norm_gets_one_line(
    train_bands, idx_directory, write_idx, capsys
):
    for split, count in (("train", 50), ("t10k", 21)):
        write_idx(idx_directory / f"{split}-images-idx3-ubyte", np.ones((count, 8, 8), np.uint8))
    assert main([*train_bands, "--model", "resnet18", "--batch-size", "1"]) == 1
    assert "--batch-size of at least 2" in only_error_line(capsys)
    assert main([*train_bands, "--model", "cnn", "--batch-size", "1", "--epochs", "1"]) == 0


@pytest.mark.parametrize("flags", [[], ["--epochs", "1", "--batch-size", "50"]])
def test_divergence_is_reported(train_bands, flags):
    command = [*COMMAND, *train_bands, "--lr", "1e30", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert "training diverged" in result.stderr.splitlines()[-1]
    assert "Warning" not in result.stderr
    assert "test accuracy" not in result.stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_exits_quietly(train_bands):
    # A shell's background job ignores SIGINT, and would pass that on to the child.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    command = [*COMMAND, *train_bands, "--epochs", "1000000"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        signal.signal(signal.SIGINT, previous)
        try:
            assert any(b"loss=" in piece for piece in iter(process.stderr.read1, b""))
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=60)
        finally:
            process.kill()
    assert process.returncode == 130
    assert b"Traceback" not in errors


@pytest.mark.parametrize(
    ("flags", "steps"),
    [([], 3), (["--eager", "--device", "sim"], 3), (["--epochs", "1", "--batch-size", "25"], 2)],
)
def test_a_trace_holds_a_few_steps(train_bands, tmp_path, capsys, flags, steps):
    path = tmp_path / "run.json"
    assert main([*train_bands, *flags, "--trace", str(path)]) == 0
    assert f"trace: {path}\n" in capsys.readouterr().out
    assert [task.name for task in bf.load_trace(path).tasks].count("cross_entropy") == steps


@pytest.mark.parametrize("name", ["run.txt", "missing/run.json"])
def test_a_trace_that_cannot_be_saved_is_refused_before_training(
    train_bands, tmp_path, capsys, name
):
    with pytest.raises(SystemExit, match="2"):
        main([*train_bands, "--trace", str(tmp_path / name)])
    assert name in only_error_line(capsys)

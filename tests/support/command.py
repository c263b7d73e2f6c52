"""Reading what `blobflow train` prints and saves."""

import numpy as np
from safetensors.numpy import load_file


def only_error_line(capsys):
    output = capsys.readouterr()
    assert output.out == ""
    (line,) = output.err.splitlines()
    assert line.startswith("blobflow train: error: ")
    return line


def largest_difference(first_path, second_path):
    first, second = load_file(first_path), load_file(second_path)
    assert first.keys() == second.keys()
    return np.max([np.abs(first[key] - second[key]).max() for key in first])

import re
import runpy
from pathlib import Path

import pytest

import blobflow as bf

SMALL = ["--steps=60", "--width=48", "--batch=128", "--microbatches=2"]


@pytest.fixture(scope="module")
def main():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples/pipeline.py"))["main"]


def test_it_learns_the_spirals_and_saves_the_schedule(main, kind, tmp_path, capsys):
    name, path = "cuda:0" if kind == "cuda" else kind, tmp_path / "step.json"
    main([*SMALL, "--schedule=zero-bubble", f"--trace={path}", "--devices", name, name])
    assert float(re.search(r"accuracy on new points: (\S+)%", capsys.readouterr().out)[1]) > 90
    assert [use.stage for use in bf.load_trace(path).summary().stages] == [0, 1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--devices", "abacus"], "abacus"), (["--microbatches=0"], "microbatches")],
)
def test_bad_input_ends_with_one_line(main, flags, message):
    with pytest.raises(SystemExit, match=f"^error: .*{message}.*$"):
        main([*SMALL, *flags])

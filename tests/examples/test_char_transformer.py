import re
import runpy
from pathlib import Path

import pytest

TEXT = "the quick brown fox jumps over the lazy dög. " * 20
SMALL = ["--steps=30", "--width=32", "--heads=2", "--layers=1", "--context=16", "--lr=0.01"]


@pytest.fixture(scope="module")
def main():
    return runpy.run_path(str(Path(__file__).parents[2] / "examples/char_transformer.py"))["main"]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_loss_falls_and_a_sample_is_printed(main, kind, precision, tmp_path, capsys):
    path = tmp_path / "text.txt"
    path.write_text(TEXT, "utf-8")
    main([str(path), f"--device={kind}", f"--precision={precision}", "--sample=12", *SMALL])
    log, sample = capsys.readouterr().out.removesuffix("\n").split("sample:\n")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", log)]
    assert losses[-1] < losses[0] / 2
    assert len(sample) == 12
    assert set(sample) <= set(TEXT)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        (None, [], "cannot read"),
        (b"short", [], "has 5 characters"),
        (b"caf\xe9 " * 50, [], "not UTF-8"),
        (b"long enough " * 50, ["--device=abacus"], "abacus"),
    ],
)
def test_bad_input_ends_with_one_line(main, content, flags, message, tmp_path):
    path = tmp_path / "text.txt"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(SystemExit, match=f"^error: .*{message}.*$"):
        main([str(path), *flags])

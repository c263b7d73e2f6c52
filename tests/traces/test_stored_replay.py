"""A trace from an H100: one replayed AdamW step of Linear, GELU, Linear and LayerNorm."""

from pathlib import Path

import pytest
from support.viewer import find

import blobflow as bf
from blobflow.traces.formats import json_file

STORED = Path(__file__).parent / "data" / "h100_replay.json"


def test_the_summary_finds_the_overlap_and_what_there_is_to_gain():
    trace = bf.load_trace(STORED)
    assert {task.lane for task in trace.tasks} == {f"graph {index}" for index in range(4)}
    summary = trace.summary()
    assert "the best speed-up over one lane is 1.72x" in str(summary)
    assert summary.gains[0].name == "linear weight gradient"
    assert summary.gains[0].saving == pytest.approx(84.3e-6, rel=0.01)


def test_the_page_opens_a_fused_kernel_and_leads_to_its_cause(show):
    page = show(json_file.load(STORED))
    assert "424 TFLOP/s, 40% of the card's" in page.inner_text("#details")
    details = find(page, "name:gelu phase:backward")
    assert "gelu backward, bias gradient at train.py:13" in details
    assert "1.67 TB/s, 50% of 3.35 TB/s" in details
    assert "blobflow reuses this memory on purpose" in details
    assert "It then started at once." in details
    page.locator("#search").blur()
    page.keyboard.press("c")
    assert "#93" in page.inner_text("#details")

"""A replay that is not a CUDA graph keeps the edges among its own tasks."""

import numpy as np
import pytest
from support.gates import held

import blobflow as bf
from blobflow import testing

pytestmark = pytest.mark.parametrize("kind", ["cpu", "sim"])


def diamond(x):
    """Through running sums, which are not fused with their neighbours."""
    top = _same(x + 1)
    return _same(_same(top * 2) + _same(top * 3))


def _same(x):
    return x[None].cumsum(0)[0]


def replaying(fn, x):
    step = bf.capture(fn)
    for _ in range(4):
        step(x)
    x.device.sync()
    assert step.stats()["replays"] > 0
    return step


def test_temporaries_order_the_tasks_and_are_not_linked(fresh):
    x = bf.ones(1024, device=fresh)
    step = replaying(diamond, x)
    with held(x.blob):
        result = step(x)
        waits = {
            entry.task: [cause.name for cause in entry.waits_for if cause.name[:5] != "start"]
            for entry in fresh.pending()
        }
        assert fresh.stats()["pending_bytes"] <= 4 * x.blob.nbytes  # ends and ports
    joins = [causes for task, causes in waits.items() if task.name == "add"]
    assert joins == [["copy input"], ["cumsum", "cumsum"]]
    np.testing.assert_allclose(result.numpy(), 10, rtol=1e-6)


def test_a_trace_has_the_edges_all_the_same(fresh):
    x = bf.ones(4, device=fresh)
    step = replaying(diamond, x)
    with bf.trace() as trace:
        step(x)
    graph, names = trace.graph(), {task.id: task.name for task in trace.tasks}
    edges = [(names[a], names[b]) for a, b in graph.edges]
    assert edges.count(("cumsum", "mul")) == edges.count(("cumsum", "add")) == 2


def test_a_failure_passes_through_temporaries_and_ends_with_its_call(fresh):
    failing = []

    def may_fail(ctx):
        if failing:
            raise ZeroDivisionError(failing.pop())

    def fn(x):
        temporary = x + 1
        fresh.exec(may_fail, writes=[temporary])
        return temporary * 2 * 2, x * 3

    x = bf.ones(1, device=fresh)
    step = replaying(fn, x)
    failing.append("once")
    (marked, beside), (later, _) = step(x), step(x)
    with pytest.raises(bf.TaskError, match="once"):
        marked.item()
    assert (beside.item(), later.item()) == (3, 8)


def test_queued_replays_do_not_race(fresh):
    inputs = [bf.full((64,), float(value), device=fresh) for value in range(8)]
    with testing.check_races():
        step = replaying(diamond, inputs[0])
        with held(inputs[0].blob):
            results = [step(x) for x in inputs]
        found = [result[0].item() for result in results]
    assert found == pytest.approx([5 * (value + 1) for value in range(8)])

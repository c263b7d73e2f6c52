"""Slices, `args`, `adds` and `after` in a captured step."""

import networkx
import numpy as np
import pytest
from support.gates import TIMEOUT, held
from support.tasks import explode

import blobflow as bf


def smooth(ctx, source, target):
    target[...] = source[:-2] + source[2:]


@pytest.mark.parametrize("with_ops", [False, True])
def test_a_replay_keeps_tiles_apart(fresh, with_ops):
    expected = np.arange(18.0)
    u, v = fresh.upload(expected), fresh.upload(expected)

    @bf.capture
    def step():
        for old, new in [(u, v), (v, u)]:
            for at in range(0, 16, 4):
                source, target = old[at : at + 6], new[at + 1 : at + 5]
                if with_ops:
                    a = bf.from_blob(source)
                    bf.from_blob(target).copy_(a[:-2] + a[2:])
                else:
                    fresh.exec(smooth, [source], overwrites=[target], args=(source, target))

    for _ in range(4):
        step()
    with bf.trace() as trace:
        step()
    for _ in range(10):
        expected[1:-1] = expected[:-2] + expected[2:]
    assert u.numpy().tolist() == expected.tolist()
    assert step.stats()["replays"] > 0
    if fresh.type != "cuda":
        assert networkx.dag_longest_path_length(trace.graph()) == 1  # from sweep to sweep


def test_a_replay_needs_only_the_parts_that_it_uses(dev):
    x, state = bf.ones((2, 4), device=dev), bf.zeros((2, 4), device=dev)

    @bf.capture
    def step(row):
        state[1] += row * 2
        return state[1].sum()

    for _ in range(4):
        step(x[1])
    with held(x[0], state[0]):
        total = step(x[1])
        total.blob.wait(TIMEOUT)
    dev.exec(explode, writes=[x[0], state[0]])
    assert step(x[1]).item() == 48
    with pytest.raises(bf.TaskError):
        state.numpy()


@pytest.mark.filterwarnings("ignore:.*keeps running its Python")
def test_one_recording_serves_a_slice_that_moves(fresh):
    log, turns = fresh.blob(12), iter(range(12))

    @bf.capture
    def step():
        at = next(turns)
        fresh.exec(lambda ctx, out: out.fill(at), overwrites=[log[at]], args=[log[at]])
        bf.from_blob(log)[at] *= 2

    for _ in range(12):
        step()
    assert log.numpy().tolist() == list(range(0, 24, 2))
    assert step.stats()["recordings"] == 1


def test_a_slice_as_an_argument_or_a_variable_is_guarded(fresh):
    x = fresh.blob(4)
    other = x[3]

    @bf.capture
    def step(view):
        for each in (view, other):
            bf.from_blob(each).add_(1)

    for at in [0] * 5 + [1] * 5:
        step(x[at])
    assert step.stats()["replays"] > 0
    other = x[2]
    step(x[1])
    assert x.numpy().tolist() == [5, 6, 1, 10]


@pytest.mark.parametrize("replayable", [False, True])
def test_adds_and_args_are_replayed(fresh, replayable):
    def square(ctx, x, part):
        part += x * x

    @bf.capture
    def step(x):
        total = bf.zeros(2, device=fresh)
        for row in x:
            fresh.exec(square, [row], adds=[total], args=(row, total), replayable=replayable)
        return total

    for n in range(6):
        assert step(bf.full((3, 2), float(n), device=fresh)).tolist() == [3 * n * n] * 2
    assert step.stats()["replays"] > 0


def test_a_step_with_after_runs_plainly(fresh):
    x = fresh.blob(1)

    @bf.capture
    def step():
        first = fresh.exec(lambda ctx: 2)
        fresh.exec(lambda ctx, out: out.__iadd__(first.result()), [], [x], args=[x], after=[first])

    with pytest.warns(RuntimeWarning, match="after="):
        for _ in range(5):
            step()
    assert x.numpy() == 10
    assert step.stats()["replays"] == 0

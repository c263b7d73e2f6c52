"""A piece of a replay links fewer accesses, and is ordered as if it linked them all."""

import random
from types import SimpleNamespace

import networkx as nx
import pytest
from support.gates import held

import blobflow as bf
from blobflow.capturing.replay.batching import outermost
from blobflow.compiler.ordering import conflicts, parents_of
from blobflow.scheduler.constants import OVERWRITE, READ, WRITE
from blobflow.scheduler.engine import Resource


def order_of(accesses, edges=()):
    found = conflicts([SimpleNamespace(accesses=own) for own in accesses])
    graph = nx.DiGraph([*edges, *((cause, at) for at, own in enumerate(found) for cause in own)])
    return set(nx.transitive_closure_dag(graph).edges)


@pytest.mark.parametrize("seed", range(30))
def test_tasks_around_a_piece_follow_what_they_did(seed):
    chance, resources = random.Random(seed), [Resource() for _ in range(4)]
    accesses = [
        {x: chance.choice([READ, READ, WRITE, OVERWRITE]) for x in chance.sample(resources, 2)}
        for _ in range(32)
    ]
    piece = range(4, 28)
    parents = parents_of([SimpleNamespace(accesses=own) for own in accesses])
    edges = [(parent, at) for at in piece for parent in parents[at] if parent in piece]
    linked = list(outermost(piece, parents, accesses))
    assert sum(map(len, linked)) < 2 * len(piece)
    assert order_of([*accesses[:4], *linked, *accesses[28:]], edges) == order_of(accesses)


def test_overlapping_memory_stays_linked():
    one, other = Resource(), Resource()
    one.overlap(other)
    accesses = [{one: WRITE}, {one: WRITE}, {other: READ}, {one: WRITE}]
    assert list(outermost(range(4), [[], [0], [], [1]], accesses)) == accesses


def add_one(ctx, array):
    array += 1


def test_a_long_replay_keeps_to_the_limit_of_pending_tasks(make_device):
    device = make_device("cpu", max_pending=32)
    count = device.blob(1)

    @bf.capture
    def step():
        for _ in range(200):
            device.exec(add_one, writes=[count], args=(count,))

    for _ in range(6):
        step()
        assert device.stats()["pending"] <= 32
    assert step.stats()["replays"] >= 3
    assert count.numpy()[0] == 1200


def test_what_has_no_temporaries_does_not_wait_for_the_last_replay(make_device):
    device = make_device("cpu")
    x, count = bf.ones(8, device=device), device.blob(1)

    @bf.capture
    def step():
        device.exec(add_one, writes=[count], args=(count,))
        return x.cumsum(0).cumsum(0)

    for _ in range(5):
        step()
    with held(x.blob):
        results = [step(), step()]
        count.wait(timeout=10)
        assert count.numpy()[0] == 7
    assert [result[-1].item() for result in results] == [36, 36]

import itertools
import random

import networkx as nx
import pytest

from blobflow.devices.replay.memory_plan import Tenant, plan


@pytest.mark.parametrize("seed", range(20))
def test_tenants_that_share_bytes_are_ordered_by_the_edges(seed):
    rng, count = random.Random(seed), 120
    waits, tenants = [0] * count, []
    for first in range(count):
        readers = {min(count - 1, first + int(rng.expovariate(0.2))) for _ in range(2)} - {first}
        for reader in readers:
            waits[reader] |= 1 << first
        users = sum(1 << step for step in {first, *readers})
        tenants.append(Tenant(rng.randrange(5000), rng.randrange(2), users))
    further = plan(waits, tenants)

    graph = nx.DiGraph()
    graph.add_nodes_from(range(count))
    for step in range(count):
        graph.add_edges_from((e, step) for e in range(count) if waits[step] >> e & 1)
        graph.add_edges_from((earlier, step) for earlier in further[step])
    before = {step: nx.ancestors(graph, step) for step in graph}
    shared = 0
    for old, new in itertools.combinations(tenants, 2):
        overlap = old.offset < new.offset + new.nbytes and new.offset < old.offset + old.nbytes
        if overlap and old.arena == new.arena:
            shared += 1
            assert {step for step in range(count) if old.users >> step & 1} <= before[new.first]
    assert shared > 10


def test_a_chain_needs_two_places_and_no_further_edges():
    waits = [0, *(1 << step for step in range(9))]
    tenants = [Tenant(512, 0, 0b11 << step) for step in range(9)]
    assert plan(waits, tenants) == [[]] * 10
    assert {tenant.offset for tenant in tenants} == {0, 512}


@pytest.mark.parametrize(("nbytes", "places"), [(1 << 10, 10), (100 << 20, 1)])
def test_independent_steps_take_turns_with_memory_only_if_it_is_large(nbytes, places):
    tenants = [Tenant(nbytes, 0, 1 << step) for step in range(10)]
    further = plan([0] * 10, tenants)
    assert len({tenant.offset for tenant in tenants}) == places
    assert sum(map(len, further)) == 10 - places

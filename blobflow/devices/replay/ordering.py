"""The dependency graph of recorded steps. A set of steps is an integer with a bit for each."""

from __future__ import annotations

from collections.abc import Container, Sequence

from ...scheduler.task import Resource
from ...scheduler.terms import READ
from .recorder import Step

# The earlier steps that one follows, oldest first, and the accesses that still have to be linked.
Edges = tuple[list[int], dict[Resource, int]]

# A rough cost of a GPU task, to tell which ones the step's length depends on.
LAUNCH_SECONDS, BYTES_A_SECOND = 3e-6, 2e12


def conflicts(steps: Sequence[Step], among: Container[Resource] | None = None) -> list[int]:
    """For each step, the earlier ones that the scheduler would have it wait for."""
    writer: dict[Resource, int] = {}
    readers: dict[Resource, int] = {}
    found = []
    for index, step in enumerate(steps):
        earlier = 0
        for resource, mode in step.accesses.items():
            if among is not None and resource not in among:
                continue
            earlier |= writer.get(resource, 0)
            if mode == READ:
                readers[resource] = readers.get(resource, 0) | 1 << index
            else:
                earlier |= readers.pop(resource, 0)
                writer[resource] = 1 << index
        found.append(earlier)
    return found


class Graph:
    """Built step by step. It keeps only the edges that no longer path implies."""

    def __init__(self, waits: Sequence[int] = ()) -> None:
        self.parents: list[list[int]] = []
        self.ancestors: list[int] = []
        for earlier in waits:
            self.append(earlier)

    def append(self, earlier: int) -> list[int]:
        parents, ancestors = [], 0
        while earlier:
            newest = earlier.bit_length() - 1
            parents.append(newest)
            ancestors |= self.ancestors[newest] | 1 << newest
            earlier &= ~ancestors
        self.parents.append(parents)
        self.ancestors.append(ancestors)
        return parents


def stored_edges(steps: Sequence[Step], private: Container[Resource]) -> list[Edges]:
    """For steps that alone can reach the `private` resources, and so always meet there alike."""
    return [
        (parents[::-1], {used: mode for used, mode in step.accesses.items() if used not in private})
        for step, parents in zip(steps, Graph(conflicts(steps, private)).parents, strict=True)
    ]


def slack(steps: Sequence[Step]) -> list[float]:
    """How much each step could be delayed without delaying the last, as a share of the whole."""
    parents = Graph(conflicts(steps)).parents
    costs = [
        LAUNCH_SECONDS + sum(resource.weight for resource in step.accesses) / BYTES_A_SECOND
        for step in steps
    ]
    ends: list[float] = []
    for cost, own in zip(costs, parents, strict=True):
        ends.append(cost + max((ends[parent] for parent in own), default=0))
    span = max(ends, default=1)
    latest = [span] * len(steps)
    for index in reversed(range(len(steps))):
        for parent in parents[index]:
            latest[parent] = min(latest[parent], latest[index] - costs[index])
    return [(late - end) / span for late, end in zip(latest, ends, strict=True)]

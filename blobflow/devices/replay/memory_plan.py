"""Lays a step's temporaries out in one arena, sharing memory between those that cannot overlap.

The hazards alone would allow little sharing in backward: nothing waits for a filter gradient
until the update, so nothing could follow its inputs. The plan therefore lets a task lag at most
LAG steps behind the recorded order before its memory is wanted, and adds the edges that say so.
Where lagging would raise the peak by much, as large workspaces do, it allows less.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .ordering import Graph

LAG = 24
SPARE_BYTES = 32 << 20  # what lagging may add to the least possible peak; more gains under 1%
PACKINGS, PLACEMENTS, TOLERATED_WASTE = 12, 12_000, 0.01  # when the search for a packing ends
ALIGNMENT = 512


@dataclass(eq=False)
class Tenant:
    nbytes: int
    arena: int  # there is one for each device
    users: int = 0  # a bit for each step; the first of them fills it
    offset: int = 0

    @property
    def first(self) -> int:
        return (self.users & -self.users).bit_length() - 1

    @property
    def last(self) -> int:
        return self.users.bit_length() - 1

    @property
    def size(self) -> int:
        return -(-max(self.nbytes, 1) // ALIGNMENT) * ALIGNMENT


def plan(
    waits: Sequence[int], tenants: Sequence[Tenant], spare: int = SPARE_BYTES
) -> list[list[int]]:
    """Give each tenant its offset. Returns the further steps that each step must wait for."""
    natural = Graph(waits)
    evicted = [0] * len(waits)
    for arena in {tenant.arena for tenant in tenants}:
        own = [tenant for tenant in tenants if tenant.arena == arena]
        _pack(own, _affordable(own, [_last_step(tenant, natural) for tenant in own], spare))
        _find_evictions(own, evicted)
    planned = Graph()
    return [
        [parent for parent in planned.append(earlier | old) if not ancestors >> parent & 1]
        for earlier, old, ancestors in zip(waits, evicted, natural.ancestors, strict=True)
    ]


def _last_step(tenant: Tenant, graph: Graph) -> int:
    """The last step, within LAG of its last user, that may run beside one of its users."""
    last = tenant.last
    for step in range(min(last + LAG, len(graph.ancestors) - 1), last, -1):
        if tenant.users & ~graph.ancestors[step]:
            return step
    return last


def _affordable(tenants: Sequence[Tenant], wanted: Sequence[int], spare: int) -> list[int]:
    """The `wanted` last steps, each cut short where it would pass the budget. Small ones first."""
    alive = _alive(tenants, [tenant.last for tenant in tenants])
    budget = alive.max() + spare
    granted = list(wanted)
    for index in sorted(range(len(tenants)), key=lambda index: tenants[index].size):
        tenant = tenants[index]
        lag = alive[tenant.last + 1 : wanted[index] + 1]
        steps = int(np.append(lag + tenant.size > budget, True).argmax())
        lag[:steps] += tenant.size
        granted[index] = tenant.last + steps
    return granted


def _pack(tenants: Sequence[Tenant], last_steps: Sequence[int]) -> None:
    """Largest first. Those that then stick out over the least possible height go earlier."""
    sizes = np.array([tenant.size for tenant in tenants])
    enough = _alive(tenants, last_steps).max() * (1 + TOLERATED_WASTE)
    urgency, packings = sizes.astype(float), []
    for _ in range(min(PACKINGS, max(1, PLACEMENTS // len(tenants)))):
        packings.append(_offsets(tenants, last_steps, np.argsort(-urgency, stable=True)))
        too_high = sizes + packings[-1] > enough
        if not too_high.any():
            break
        urgency[too_high] *= 2.1  # just ahead of those of twice their size
    best = min(packings, key=lambda offsets: (sizes + offsets).max())
    for tenant, offset in zip(tenants, best, strict=True):
        tenant.offset = offset


def _alive(tenants: Sequence[Tenant], last_steps: Sequence[int]) -> Any:
    """The bytes that are alive at each step."""
    alive = np.zeros(max(last_steps) + LAG + 1, np.int64)
    for tenant, last in zip(tenants, last_steps, strict=True):
        alive[tenant.first : last + 1] += tenant.size
    return alive


def _offsets(tenants: Sequence[Tenant], last_steps: Sequence[int], order: Any) -> list[int]:
    """In `order`, each goes into the lowest gap among those that are alive with it."""
    offsets = [0] * len(tenants)
    firsts = np.array([tenants[index].first for index in order])
    lasts = np.array([last_steps[index] for index in order])
    starts, stops = np.zeros((2, len(order)), np.int64)
    for placed, index in enumerate(order):
        tenant = tenants[index]
        alive = (firsts[:placed] <= lasts[placed]) & (lasts[:placed] >= firsts[placed])
        by_address = np.flatnonzero(alive)[np.argsort(starts[:placed][alive])]
        gap_starts = np.append(0, np.maximum.accumulate(stops[by_address]))
        fits = np.append(starts[by_address] - gap_starts[:-1] >= tenant.size, True)
        offsets[index] = offset = int(gap_starts[fits.argmax()])
        starts[placed], stops[placed] = offset, offset + tenant.size
    return offsets


def _find_evictions(tenants: Sequence[Tenant], evicted: list[int]) -> None:
    """For each step, add the users of whatever last lay where its new tenants go."""
    edges = np.unique([(tenant.offset, tenant.offset + tenant.size) for tenant in tenants])
    occupant = np.full(len(edges), -1)
    for index in sorted(range(len(tenants)), key=lambda index: tenants[index].first):
        tenant = tenants[index]
        start, stop = np.searchsorted(edges, (tenant.offset, tenant.offset + tenant.size))
        for previous in set(occupant[start:stop].tolist()) - {-1}:
            evicted[tenant.first] |= tenants[previous].users
        occupant[start:stop] = index

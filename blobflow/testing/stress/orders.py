"""Runs a small program in every order that the launcher's streams and event waits allow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..schedules import LATE
from ..steered import Steered
from .state import State
from .statements import Statement, run_all


def in_every_order(statements: Sequence[Statement]) -> Iterator[tuple[list[int], State]]:
    """Each order of the tasks, with the finished state. The statements must not wait."""
    import networkx

    first, _ = _run(statements, [])
    allowed: networkx.DiGraph[int] = networkx.DiGraph(first.driver.edges)
    allowed.add_nodes_from(range(len(first.tasks)))
    for order in networkx.all_topological_sorts(allowed):
        device, state = _run(statements, order)
        if device.driver.order != order:
            raise RuntimeError(f"the order {order} was asked for, not {device.driver.order}")
        yield order, state


def _run(statements: Sequence[Statement], order: list[int]) -> tuple[Steered, State]:
    places = {number: place for place, number in enumerate(order)}
    with Steered(lambda number, _: LATE + places.get(number, number)) as device:
        state = State([device] * 3)
        run_all(statements, state)
        state.finish()
    return device, state

"""Submits the passes of one step, or of one forward call, in the order of the timetable."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...devices.blob import Blob
from ...devices.device import Device
from ...layers import Module
from ...ops.core import gradients, raw
from ...ops.core.modes import tracking
from ...ops.core.tensor import Tensor
from . import batches
from .boundaries import Gradients, Outlet, Parcel, copy_later, settle, tensors_in, with_tensors
from .recomputation import Recomputation
from .submitter import Slots, Submitter
from .timetable import FORWARD_ONLY, Pass, Timetable, timetable
from .weighting import LossFunction, WeightedLoss


class Stages(NamedTuple):
    modules: Sequence[Module]
    devices: Sequence[Device]
    slots: Slots

    def occupy(self, submitter: Submitter, table: Timetable, current: Pass) -> Blob:
        def slot(stage: int) -> Blob:
            index = current.microbatch % table.slots[stage]
            return self.slots.get(self.devices[stage], stage, index)

        own = slot(current.stage)
        submitter.occupy(own, current, slot(current.stage - 1) if current.stage else None)
        return own


def forward(stages: Stages, x: Any, rows: list[slice]) -> Any:
    """With ordinary ops, so that the result is differentiable."""
    table = timetable(FORWARD_ONLY, len(stages.modules), len(rows))
    values: list[Any] = [None] * len(rows)
    with Submitter() as submitter:
        whole = [tensor.to(stages.devices[0]) for tensor in tensors_in(x)]
        for current in table.passes:
            stage, index, _ = current
            with submitter.during(current._replace(phase="receive")):
                inputs = [tensor.to(stages.devices[stage]) for tensor in tensors_in(values[index])]
            with submitter.during(current, [stages.occupy(submitter, table, current)]):
                if stage == 0:
                    values[index], inputs = x, [tensor[rows[index]].clone() for tensor in whole]
                values[index] = stages.modules[stage](with_tensors(values[index], inputs))
                settle(tensors_in(values[index]))
    return batches.joined(values)


@dataclass
class _Visit:
    """One micro-batch in one stage, from the arrival of its input to its last gradient."""

    parcels: list[Parcel] = field(default_factory=list)  # the input; in the last stage the target
    slots: list[Blob] = field(default_factory=list)
    recomputation: Recomputation | None = None
    end: Outlet | Tensor | None = None  # of its graph: in the last stage, the loss
    grads: Gradients = field(default_factory=list)  # of its results
    held: list[int] = field(default_factory=list)


class Step:
    def __init__(self, stages: Stages, rows: list[slice], schedule: str, recompute: bool) -> None:
        self.stages, self.rows = stages, rows
        self.last = len(stages.modules) - 1
        self.training = tracking.get()
        self.table = timetable(
            schedule if self.training else FORWARD_ONLY, self.last + 1, len(rows)
        )
        self.recompute = recompute and self.training
        self.submitter = Submitter()
        self.visits: dict[tuple[int, int], _Visit] = {}
        self.total: Tensor | None = None

    def run(self, x: Any, y: Any, loss_fn: LossFunction, reduction: str) -> Tensor:
        actions = {"forward": self._forward, "backward": self._backward, "weights": self._weights}
        with self.submitter:
            self.x = batches.Feed(x, self.stages.devices[0], self.rows)
            self.y = batches.Feed(y, self.stages.devices[-1], self.rows)
            self.loss = WeightedLoss(loss_fn, reduction, self.y.value, self.rows[-1].stop)
            self.loss_modules = [loss_fn] if isinstance(loss_fn, Module) else []
            for current in self.table.passes:
                actions[current.phase](current)
        outlet = Outlet([*self.x.originals, *self.y.originals], self.stages.devices[0])
        outlet.backward([*self.x.gradients(), *self.y.gradients()])
        assert self.total is not None
        return raw.alias(self.total)

    def _forward(self, current: Pass) -> None:
        stage, index, _ = current
        visit = self.visits.setdefault((stage, index), _Visit())
        receiving = current._replace(phase="receive")
        # Outside the slot, so that it travels while the stage is still busy with others.
        with self.submitter.during(receiving):
            settle(tensor for parcel in visit.parcels for tensor in parcel.tensors)
        visit.slots.append(self.stages.occupy(self.submitter, self.table, current))
        with self.submitter.during(receiving, visit.slots):
            for feed, taker in ((self.x, 0), (self.y, self.last)):
                if stage == taker:
                    visit.parcels.append(feed.parcel(index))
                    settle(visit.parcels[-1].tensors)
        with self.submitter.during(current, visit.slots):
            if self.recompute and current not in self.table.immediate:
                modules = [self.stages.modules[stage], *self.loss_modules * (stage == self.last)]
                visit.recomputation = Recomputation(modules, visit.parcels)
                with visit.recomputation.first_run(self.submitter):
                    result, _ = self._compute(current, visit)
            else:
                result, visit.end = self._compute(current, visit)
            if stage < self.last:
                parcel = Parcel(result, self.stages.devices[stage + 1])
                self.visits[stage + 1, index] = _Visit([parcel])
            else:
                part = raw.alias(result)
                self.total = part if self.total is None else gradients.total(self.total, part)
        if not self.training:
            del self.visits[stage, index]

    def _compute(self, current: Pass, visit: _Visit) -> tuple[Any, Outlet | Tensor]:
        result = self.stages.modules[current.stage](visit.parcels[0].open())
        if current.stage < self.last:
            return result, Outlet(tensors_in(result), self.stages.devices[current.stage])
        rows = self.rows[current.microbatch]
        loss = self.loss(result, visit.parcels[1].open(), rows.stop - rows.start)
        settle([loss])
        return loss, loss

    def _backward(self, current: Pass) -> None:
        stage, index, _ = current
        visit = self.visits[stage, index]
        if stage == self.last or any(grad is not None for grad in visit.grads):
            if visit.recomputation is not None:
                self._recompute(current._replace(phase="recompute"), visit, visit.recomputation)
            with self.submitter.during(current._replace(phase="receive")):
                settle(visit.grads)
            with self.submitter.during(current, visit.slots):
                self._differentiate(visit, stage)
                if stage > 0:
                    grads, device = visit.parcels[0].grads, self.stages.devices[stage - 1]
                    self.visits[stage - 1, index].grads = [
                        None if grad is None else copy_later(grad, device) for grad in grads
                    ]
        del self.visits[stage, index]
        if self.table.lags is not None:
            self.visits[stage, index] = _Visit(held=visit.held)

    def _recompute(self, current: Pass, visit: _Visit, recomputation: Recomputation) -> None:
        # It needs no gradient, so without a slot of its own all micro-batches could start at once.
        stage, lags = current.stage, self.table.lags
        index = 0 if lags is None else current.microbatch % (lags[stage] + 1)
        slot = self.stages.slots.get(self.stages.devices[stage], stage, index, "recomputation")
        self.submitter.occupy(slot, current)
        visit.slots.append(slot)
        with self.submitter.during(current, visit.slots), recomputation.second_run(self.submitter):
            _, visit.end = self._compute(current, visit)
        visit.recomputation = None

    def _differentiate(self, visit: _Visit, stage: int) -> None:
        source = visit.parcels[0]
        if self.table.lags is None or stage == 0 or not any(source.needs):
            self._walk(visit)
            return
        # The weight gradients are whatever the stage before does not wait for.
        with self.submitter.holding() as visit.held:
            self._walk(visit)
        self.submitter.release_sources(grad for grad in source.grads if grad is not None)

    def _walk(self, visit: _Visit) -> None:
        end, visit.end = visit.end, None
        if isinstance(end, Outlet):
            end.backward(visit.grads)
        elif end is not None and end.requires_grad:
            end.backward()

    def _weights(self, current: Pass) -> None:
        self.submitter.release_weights(self.visits.pop(current[:2]).held)

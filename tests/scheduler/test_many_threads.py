"""Threads share devices, Blobs, a model and a step. Without a GIL they really do so at once."""

import contextlib
import gc
import random
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import numpy as np
import pytest
from support.gates import TIMEOUT, wait_until
from support.tasks import explode, nothing

import blobflow as bf
from blobflow import layers, train
from blobflow.devices.sinks import ThreadSink
from blobflow.scheduler.box_tree import new_tree
from blobflow.scheduler.boxes import Box, whole_box
from blobflow.scheduler.ownership import collect_garbage

ROUNDS = 150


def side_by_side(*functions):
    """Each gets the number of its round, and a generator of its own."""
    start = threading.Barrier(len(functions))

    def repeat(at, function):
        chance = random.Random(at)
        start.wait(TIMEOUT)
        for turn in range(ROUNDS):
            function(turn, chance)

    with ThreadPoolExecutor(len(functions)) as pool:
        list(pool.map(repeat, range(len(functions)), functions))


def test_tasks_are_cancelled_failed_watched_and_listed_while_they_run(fresh):
    total, scratch = bf.zeros(4, dtype="int64", device=fresh), fresh.blob(8)
    tasks, heard = [], []

    def count(turn, chance):
        total.add_(1)
        fresh.exec(lambda ctx, own: own.__iadd__(turn), writes=[total], args=(total,))

    def mark(turn, chance):
        part = scratch[chance.randrange(4) : chance.randrange(4, 9)]
        task = fresh.exec(explode if turn % 3 else lambda ctx: None, overwrites=[part])
        task.add_done_callback(heard.append)
        tasks.append(task)

    def meddle(turn, chance):
        for task in tasks[-2:]:
            task.cancel()
        with contextlib.suppress(bf.TaskError):
            scratch[turn % 8].wait(TIMEOUT)

    def look(turn, chance):
        with bf.trace() if turn % 10 == 0 else contextlib.nullcontext():
            assert all(map(str, fresh.pending())) and fresh.stats()["pending"] >= 0

    side_by_side(count, count, mark, mark, meddle, look)
    assert total.tolist() == [2 * (ROUNDS + sum(range(ROUNDS)))] * 4
    with contextlib.suppress(bf.TaskError):
        fresh.sync(TIMEOUT)
    assert fresh.stats()["pending"] == fresh.stats()["pending_bytes"] == 0
    wait_until(lambda: len(heard) == len(tasks))


def test_one_model_serves_plain_calls_and_replays(fresh):
    model = layers.Sequential(layers.Linear(8, 16), layers.GELU(), layers.Linear(16, 2)).to(fresh)
    inputs = np.random.default_rng(0).standard_normal((5, 8, 8), np.float32)

    def predict(x):
        with bf.no_grad(), bf.precision("bfloat16"):
            return model(x).float().softmax(1)

    found = []

    def call(function, turn, chance):
        at = chance.randrange(len(inputs))
        found.append((at, function(bf.tensor(inputs[at], fresh)).numpy()))

    step = bf.capture(predict)
    side_by_side(*[partial(call, function) for function in (predict, predict, step, step)])
    wanted = [predict(bf.tensor(x, fresh)).numpy() for x in inputs]
    assert all(np.allclose(result, wanted[at], atol=0.01) for at, result in found)
    assert step.stats()["replays"] > ROUNDS


def test_checked_readers_of_one_blob_run_together(kind, make_device):
    device = make_device(kind, check=True)
    grid, kept = device.upload(np.ones((16, 16))), []

    def read(turn, chance):
        rows = grid[chance.randrange(8) : chance.randrange(8, 17)]
        for _ in range(5):
            device.exec(nothing, [rows])
        own = device.blob(1)  # an array that is kept has all other tasks look at its Blob
        device.exec(lambda ctx: kept.append(ctx.write(own)), [], [own])

    side_by_side(read, read)
    assert grid.numpy().sum() == 256 and device.stats()["failed"] == 0


def test_a_box_tree_may_be_shared():
    tree = new_tree(whole_box((64,)))

    def edit(turn, chance):
        for start in range(0, 60, 2):
            box, own, found = Box((64,), [(start, start + chance.randrange(1, 5))]), object(), []
            tree.add(box, own)
            tree.find(box, found)
            assert found.count(own) == 1 and tree.any_user() is not None
            tree.remove(own)

    side_by_side(edit, edit, edit)
    assert not tree.users and tree.any_user() is None


@pytest.mark.parametrize("captured", [0, 1, 3])
@pytest.mark.parametrize("keeps", [False, True], ids=["dropped", "kept"])
def test_backward_passes_through_shared_leaves_add_up(fresh, captured, keeps):
    leaves = [bf.ones(4, device=fresh, requires_grad=True) for _ in range(8)]
    sums, kept = [], []

    def take_gradients():
        sums.append(bf.stack([leaf.grad for leaf in leaves]).tolist())
        kept[:] = [leaf.grad for leaf in leaves if keeps]
        for leaf in leaves:
            leaf.grad = None

    def part(factor, is_captured):
        def step():
            (bf.stack(leaves) * factor).sum().backward()

        step = bf.capture(step) if is_captured else step
        for _ in range(5):  # so that it has a replay for leaves without gradients
            step()
            take_gradients()
        return lambda turn, chance: (step(), end.wait(TIMEOUT))

    end = threading.Barrier(3, take_gradients)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the captured step .* keeps running its Python")
        parts = [part(10**at, at < captured) for at in range(3)]
        sums.clear()
        side_by_side(*parts)
    assert sums == [[[111] * 4] * 8] * ROUNDS


def test_a_trace_counts_each_task_once(fresh):
    def submit(turn, chance):
        for _ in range(20):
            fresh.exec(nothing)

    with bf.trace(limit=1000) as trace:
        side_by_side(submit, submit, submit)
    assert (len(trace.tasks), trace.summary().dropped) == (1000, 60 * ROUNDS - 1000)


def test_each_thread_trains_a_model_of_its_own(fresh):
    x = bf.randn(6, 8, device=fresh)

    def training(wrap):
        bf.manual_seed(0)
        model = layers.Sequential(layers.Linear(8, 8), layers.LayerNorm(8)).to(fresh)
        optimizer = train.AdamW(model.parameters())

        @wrap
        def step():
            optimizer.zero_grad()
            (model(x) - x).square().mean().backward()
            optimizer.step()

        return model, lambda turn, chance: step()

    models, steps = zip(*map(training, [bf.capture, bf.capture, lambda fn: fn] * 2), strict=True)
    side_by_side(*steps[:3])
    for step in steps[3:]:
        side_by_side(step)
    weights = [model[0].weight.detach().numpy().tobytes() for model in models]
    assert weights[:3] == weights[3:]


def test_readers_of_the_same_views_see_the_change_of_their_base(fresh):
    weight, row = bf.ones(3, 4, device=fresh, requires_grad=True), bf.tensor(1, fresh)
    views, sums = [], set()

    def renew():
        base = weight * 1
        views[:] = base[1], base.T.view(-1), base[row]  # strides can describe only the first
        base.add_(1)

    def read(turn, chance):
        start.wait(TIMEOUT)
        sums.add(tuple(view.sum().item() for view in views))

    start = threading.Barrier(3, renew)
    side_by_side(read, read, read)
    assert sums == {(8, 24, 8)}


def test_a_managed_blob_moves_between_the_devices_of_threads(make_device):
    devices = [make_device(kind) for kind in ("sim", "sim", "cpu")]
    total = devices[0].blob(8, "int64", managed=True)

    def count(device, turn, chance):
        for half in (total[:4], total[4:]):
            device.exec(lambda ctx, own: own.__iadd__(1), writes=[half], args=(half,))

    side_by_side(*[partial(count, device) for device in devices])
    assert total.numpy().tolist() == [3 * ROUNDS] * 8


class Overtaken(ThreadSink):
    """Before its thread's task with this number, another thread gets a start on `function`."""

    def __init__(self, number, function):
        super().__init__()
        self.before, self.function, self.other = number, function, None

    def __enter__(self):
        self.pool = ThreadPoolExecutor(1)
        self.attach()
        return self

    def __exit__(self, *error):
        self.detach()
        self.pool.shutdown()

    def take(self, device, task):
        if self.before == 0:
            self.other = self.pool.submit(self.function)
            wait([self.other], 0.2)  # it may rightly have to wait for this thread
        self.before -= 1
        return self.hand_on(device, task)


def test_no_reader_overtakes_the_copy_that_a_view_needs(fresh):
    base = bf.ones(3, 4, device=fresh)
    view = base.T.view(-1)
    base.add_(1)
    with Overtaken(0, view.sum) as overtaken:
        assert view.sum().item() == overtaken.other.result(TIMEOUT).item() == 24


@pytest.mark.parametrize("number", [0, 1])
def test_a_backward_pass_that_is_overtaken_loses_nothing(fresh, number):
    leaf = bf.ones(4, device=fresh, requires_grad=True)
    first, second = leaf.sum(), (leaf * 10).sum()
    with Overtaken(number, second.backward) as overtaken:
        first.backward()
    assert overtaken.other.result() is None and leaf.grad.tolist() == [11] * 4


def test_a_backward_pass_whose_graph_another_has_freed_meanwhile_says_so(fresh):
    leaf = bf.full(4, 3.0, fresh).requires_grad_()
    square = leaf * leaf

    def overtake(grad):
        hook.remove()
        with ThreadPoolExecutor(1) as pool:
            pool.submit(square.backward, grad).result(TIMEOUT)

    hook = square.register_hook(overtake)
    with pytest.raises(bf.UsageError, match="already been through mul"):
        square.sum().backward()
    assert leaf.grad.tolist() == [6] * 4


def test_a_recording_changes_nothing_that_another_thread_has_saved(make_device):
    device = make_device("sim")
    x, weight = bf.from_blob(device.blob(4)), bf.ones(4, device=device, requires_grad=True)
    loss, step = (x * weight).sum(), bf.capture(lambda: x + 1)
    names = []

    class Checking(ThreadSink):
        def take(self, device, task):
            names.append(task.name)
            with ThreadPoolExecutor(1) as pool:
                pool.submit(loss.backward, retain_graph=True).result(TIMEOUT)
            return self.hand_on(device, task)

    (sink := Checking()).attach()
    try:
        assert [step().tolist() for _ in range(4)] == [[1] * 4] * 4
    finally:
        sink.detach()
    assert "allocate" in names


def test_a_collection_for_memory_waits_for_that_of_another_thread(request):
    gc.disable()  # or this thread might run the finalizer
    request.addfinalizer(gc.enable)
    entered, released = threading.Event(), threading.Event()

    class Cycle:
        def __init__(self):
            self.itself = self

    class Slow(Cycle):
        def __del__(self):
            entered.set()
            released.wait(TIMEOUT)

    with ThreadPoolExecutor(2) as pool:
        pool.submit(lambda: (bool(Slow()), collect_garbage()))
        assert entered.wait(TIMEOUT)
        garbage = weakref.ref(Cycle())
        second = pool.submit(collect_garbage)
        was_waiting = bool(wait([second], 0.2).not_done)
        released.set()
    assert was_waiting and garbage() is None

import asyncio
import collections
import contextlib
import enum
import inspect
import re
import sys
import threading
from functools import partial

import numpy as np
import pytest
from support.tasks import explode, nothing

import blobflow as bf
from blobflow.testing import explore, steered
from blobflow.testing.results import difference
from blobflow.testing.runs import run
from blobflow.testing.schedules import seeded


def note(log, word, ctx):
    log.append(word)


def race_in(program, **options):
    with pytest.raises(bf.RaceError) as caught:
        explore(program, **options)
    return str(caught.value)


def pair_in(message):
    return re.search(r"found: task '(\w+)'.*\n *runs before task '(\w+)'", message).groups()


def test_a_shared_list_is_reported_with_both_lines_and_a_call_that_reproduces_it():
    lines = []

    def program(dev):
        log = []
        lines.append(inspect.currentframe().f_lineno)
        dev.exec(partial(note, log, "a"), name="first")
        dev.exec(partial(note, log, "b"), name="second")
        return {"log": log}

    message = race_in(program, seed=10)
    assert "result['log'][0] is 'b' instead of 'a'" in message
    assert pair_in(message) == ("second", "first")
    assert f"{__file__}:{lines[0] + 1})" in message
    assert f"{__file__}:{lines[0] + 2})" in message
    with pytest.raises(bf.RaceError) as again:
        eval(re.search(r"Reproduce it: (.*)", message)[1], {"bf": bf, "program": program})
    assert str(again.value) == message


@pytest.mark.parametrize("pair", [(0, 1), (0, 4), (3, 67), (68, 69)])
def test_neither_streams_nor_a_new_blob_hide_an_order(pair):
    def program(dev):
        log, blank = [], dev.blob(1)
        for n in range(70):
            dev.exec(partial(note, log, n) if n in pair else nothing, [blank], name=f"t{n}")
        return log

    assert pair_in(race_in(program)) == (f"t{pair[1]}", f"t{pair[0]}")


@pytest.mark.parametrize("seed", range(6))
def test_the_pair_is_found_inside_chains_and_across_a_wait(seed):
    def program(dev):
        log = []
        left, right = dev.upload([0]), dev.upload([0])
        for n in range(6):
            dev.exec(partial(note, log, "l") if n == 2 else nothing, writes=[left], name=f"l{n}")
        dev.upload([1]).wait()
        for n in range(6):
            dev.exec(partial(note, log, "r") if n == 4 else nothing, writes=[right], name=f"r{n}")
        return log

    assert pair_in(race_in(program, seed=seed)) == ("r4", "l2")


def test_a_race_with_the_program_itself():
    def program(dev):
        box = [0]
        return [dev.exec(lambda ctx: box[0], name="late") for box[0] in range(2)]

    assert re.search(r"task 'late' \(submission 1.*\n.*when the program", race_in(program))


def test_a_race_that_needs_two_delays_lists_them():
    def program(dev):
        log = []
        for word in "abc":
            dev.exec(partial(note, log, word), name=word)
        dev.sync()
        return log == ["c", "b", "a"]

    assert re.search(r"in this order:\n *task 'b'.*\n *task 'a'", race_in(program))


@pytest.mark.parametrize("caught", [False, True])
def test_a_failure_under_some_schedules_is_a_difference(caught):
    def program(dev):
        box = []
        dev.exec(partial(note, box, 1), name="put")
        take = dev.exec(lambda ctx: box.pop(), name="take")
        if caught:
            with contextlib.suppress(bf.TaskError):
                take.wait()

    message = race_in(program)
    assert "failed" in message
    assert pair_in(message) == ("take", "put")


def test_a_declared_program_gives_its_serial_results():
    def program(dev):
        log, token = [], dev.blob(1)
        for n in range(5):
            dev.exec(partial(note, log, n), writes=[token])
        x = bf.tensor([1.0, np.nan], device=dev) * 2
        return {"log": log, "rest": (x, token, dev.exec(lambda ctx: "s"), float("nan"))}

    results = explore(program, 30)
    assert results["log"] == [0, 1, 2, 3, 4]
    np.testing.assert_equal(results["rest"], (np.array([2, np.nan]), np.zeros(1), "s", np.nan))


def test_types_that_the_program_defines_compare_by_name():
    def program(dev):
        Level = enum.IntEnum("Level", "LOW")
        return collections.namedtuple("Outcome", "blob level")(dev.upload(3), Level.LOW)

    assert explore(program, 2)._asdict() == {"blob": 3, "level": 1}
    values = iter([True, np.True_])
    with pytest.raises(bf.UsageError, match="two serial runs"):
        explore(lambda dev: next(values))


def test_a_nan_is_the_same_key_in_every_run():
    def counts(first):
        return {float("nan"): first, 1.5: 0, np.float32("nan"): 7}

    assert list(explore(lambda dev: counts(2), 2).values()) == [2, 0, 7]
    assert difference(counts(2), counts(3)) == "result[nan] is 3 instead of 2"
    assert "keys()" in difference(counts(2), {float("nan"): 2, 1.5: 0})


def test_records_compare_by_their_fields_and_not_their_padding():
    def records(filler, size):
        array = np.full(32, filler, np.uint8).view(np.dtype("u1,f8", align=True))
        array["f0"], array["f1"] = 1, [2, size]
        return array

    assert difference(records(0, 3), records(7, 3)) is None
    assert "result['f1'][1] is 4.0 instead of 3.0" in difference(records(0, 3), records(7, 4))


def in_coroutines(dev, *functions):
    async def submit(fn):
        with contextlib.suppress(bf.TaskError):
            await dev.exec(fn)

    async def main():
        await asyncio.gather(*map(submit, functions))

    asyncio.run(main())


def in_threads(dev, *functions):
    def submit(fn):
        with contextlib.suppress(bf.TaskError):
            dev.exec(fn).wait()

    for fn in functions:
        thread = threading.Thread(target=submit, args=[fn])
        thread.start()
        thread.join()


@pytest.mark.parametrize("submit", [in_coroutines, in_threads])
def test_a_failure_is_the_same_whichever_submitter_comes_first(submit):
    functions = [explode, nothing]

    def program(dev):
        functions.reverse()  # stands for timing
        submit(dev, *functions)
        return "agreed"

    assert explore(program, 4) == "agreed"


@pytest.mark.parametrize("submit", [in_coroutines, in_threads])
def test_several_submitters_hide_no_failure_and_are_mentioned(submit):
    def program(dev):
        box = []
        submit(dev, explode, nothing)
        dev.exec(partial(note, box, 1), name="put")
        with contextlib.suppress(bf.TaskError):
            dev.exec(lambda ctx: box.pop(), name="take").wait()

    message = race_in(program)
    assert pair_in(message) == ("take", "put")
    assert "Several threads or coroutines" in message


def test_with_one_submitter_it_counts_which_turn_of_a_loop_fails():
    def program(dev):
        box = [1]
        for _ in range(2):
            dev.exec(lambda ctx: box.pop())
        with contextlib.suppress(bf.TaskError):
            dev.sync()

    message = race_in(program)
    assert re.search(r"\(submission 1, .*\) failed", message)
    assert "Several threads" not in message


def test_the_tasks_are_named_as_in_the_run_that_differed():
    def program(dev):
        log = []
        first = dev.exec(partial(note, log, "a"), name="first")
        if first.done():
            dev.exec(nothing, name="bystander")
        dev.exec(partial(note, log, "b"), name="second")
        return log

    assert pair_in(race_in(program)) == ("second", "first")


def training(dev):
    bf.manual_seed(0)
    layers = bf.layers
    model = layers.Sequential(layers.Linear(4, 8), layers.Dropout(0.5), layers.Linear(8, 2)).to(dev)
    optimizer = bf.train.SGD(model.parameters(), lr=0.1)

    @bf.capture
    def step(x):
        optimizer.zero_grad()
        loss = model(x).sum()
        loss.backward()
        optimizer.step()
        return loss

    losses = [step(bf.ones((3, 4), device=dev)) for _ in range(4)]
    return (losses[0].to("cpu") + 1).to(dev) + losses[-1], model.state_dict()


def test_training_with_replay_and_a_second_device_is_not_reported():
    with bf.Simulated() as dev:
        expected = training(dev)[0].numpy()
    assert explore(training, 12)[0] == expected


@pytest.mark.parametrize("seed", [0, 2, 4])
def test_a_seed_fixes_the_order(seed):
    orders = [run(training, seeded(seed, [])).order for _ in range(4)]
    assert orders[0] != sorted(orders[0])
    assert orders[1:] == orders[:-1]


def test_a_wait_that_the_scheduler_cannot_see_does_not_hang(monkeypatch):
    monkeypatch.setattr(steered, "PATIENCE_SECONDS", 0.02)

    def program(dev):
        gate = threading.Event()
        dev.exec(lambda ctx: gate.set())
        return gate.wait(30)

    assert explore(program, 2) is True


def test_serial_runs_that_differ_are_no_race():
    values = iter([np.array([1.0, 0.0]), np.array([1.0, -0.0])])
    with pytest.raises(bf.UsageError, match=r"two serial runs.*result\[1\] is -0.0 instead of 0.0"):
        explore(lambda dev: next(values))


def test_a_serial_failure_is_raised_as_it_is():
    with pytest.raises(bf.TaskError, match="ZeroDivisionError"):
        explore(lambda dev: dev.exec(lambda ctx: 1 / 0))


@pytest.mark.parametrize(
    ("end", "kind"), [(lambda: [].pop(), IndexError), (sys.exit, SystemExit)], ids=["error", "exit"]
)
def test_neither_an_error_of_the_program_nor_an_unseen_failure_is_lost(end, kind):
    def program(dev):
        dev.exec(explode)
        end()

    with pytest.raises(kind) as caught:
        explore(program)
    assert re.search(r"not seen this failure: task 'explode'.*boom", caught.value.__notes__[0])


def test_an_error_without_words_is_named_alone():
    def program(dev):
        if not dev.exec(nothing).done():
            raise LookupError

    assert "the run raised LookupError.\n" in race_in(program)


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ((3,), TypeError, "function of a device, not 3"),
        ((lambda: 1,), TypeError, "one argument"),
        ((lambda dev: (yield),), TypeError, "plain function"),
        ((lambda dev: [object()],), TypeError, r"result\[0\] has type object"),
        ((nothing, 0), ValueError, "schedules must be at least 1"),
        ((nothing, 1.5), TypeError, "schedules must be an integer"),
        ((nothing, 1, -1), ValueError, "seed must be at least 0"),
    ],
)
def test_bad_arguments(arguments, kind, words):
    with pytest.raises(kind, match=words):
        explore(*arguments)

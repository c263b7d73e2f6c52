"""`blobflow stress` can fail: each test changes one line in a copy of the package, and runs it."""

import re

import pytest
from support.fusing import fuse_as_in_a_graph
from support.rebuilding import plant, run_python

from blobflow.cli import main
from blobflow.cli import stress as stress_command
from blobflow.ir.program import Program

RAW_AND_WAW = "if (writer) follow(writer->user);"
IS_IDLE = "if occupant is None or occupant.is_idle():"

# The module, its line, what takes the place of that, the device, and words of the race report.
FAULTS = {
    "no RAW edge": (
        "scheduler/core/hazards.hpp",
        RAW_AND_WAW,
        f"if (writes) {RAW_AND_WAW}",
        "cpu",
        "reads bytes",
    ),
    "no WAR edge": (
        "scheduler/core/hazards.hpp",
        "follow(reader.user);",
        ";",
        "cpu",
        "reads bytes",
    ),
    "no WAW edge": (
        "scheduler/core/hazards.hpp",
        RAW_AND_WAW,
        f"if (!writes) {RAW_AND_WAW}",
        "cpu",
        r"writes bytes.*\n.*\n.*writes bytes",
    ),
    "a skipped event wait": (
        "devices/streams/launcher.py",
        "self.driver.wait(lane.stream, event)",
        "pass",
        "sim",
        r"sim \w+.*\n.*\n.*sim \w+",
    ),
    "a CPU task released at launch": (
        "scheduler/core/graph.hpp",
        "if (edge.is_by_event) meet(edge, nullptr);",
        "meet(edge, nullptr);",
        "sim",
        "cpu worker|'numpy'",
    ),
    "early memory reuse": (
        "devices/memory.py",
        IS_IDLE,
        "if occupant is None or occupant.is_idle() or lane is not None:",
        "sim",
        r"Blob '(\w+)'.*\n.*\n.*Blob '(?!\1')",
    ),
    "a shared workspace": (
        "devices/context.py",
        "lane: DeviceLane = self.lane",
        "lane: DeviceLane = globals().setdefault('the_only_lane', self.lane)",
        "cpu",
        "of a workspace",
    ),
    "a staging buffer reused too soon": (
        "devices/memory.py",
        IS_IDLE,
        "if occupant is None or occupant.is_idle() or lane is None:",
        "sim",
        "Blob 'staging'",
    ),
}

# The module, its line, what takes the place of that, and words of the report.
STALE_STEPS = {
    "a changed argument overlooked": (
        "capturing/proving.py",
        "if not call.passed.is_same(now := call.passed.again()):",
        "if (now := None):",
        "leaves no result in the (returned )?argument|plain loop",
    ),
    "guards not checked": (
        "capturing/step.py",
        "if proof.obstacle(arguments) is None:",
        "if True:",
        "plain loop",
    ),
}

# The module, its line, what takes the place of that, the device, and words of the shrunk program.
WRONG_FEATURES = {
    "boxes that share one row are apart": (
        "scheduler/boxes.pyx",
        "max(own.start[dim], theirs.start[dim]) >= min(",
        "max(own.start[dim], theirs.start[dim]) + 1 >= min(",
        "sim",
        r"x\d+\[\d+:",
    ),
    "a slice in args loses its place": (
        "devices/passing.py",
        "arrays.append((position, region, is_written))",
        "arrays.append((position, new_region(region.storage, (*region.geometry[:2], 0, None)), "
        "is_written))",
        "cpu",
        "args=",
    ),
    "after is ignored": (
        "devices/declaring.py",
        "task.after = tasks or None",
        "pass",
        "sim",
        "after=",
    ),
    "a part of a sum is not zeroed": (
        "devices/adding.py",
        "import WRITE",
        "import OVERWRITE as WRITE",
        "sim",
        "adds=",
    ),
    "a managed copy stays valid after a write elsewhere": (
        "devices/managed/directory.py",
        "replica.stale.add(box, None)",
        "pass",
        "cpu",
        "managed Blobs",
    ),
    "an eviction writes nothing back": (
        "devices/managed/directory.py",
        "self.write_back(replica.box, replica)",
        "pass",
        "cpu",
        "managed Blobs",
    ),
    "a task finishes before its condition": (
        "scheduler/conditions.py",
        "if self.polled or self.futures:",
        "if False:",
        "cpu",
        "_late",
    ),
    "a priority passes only one task back": (
        "scheduler/core/graph.hpp",
        "graph.unvisited.push_back(edge.earlier);",
        ";",
        "cpu",
        "of priorities",
    ),
    "an await does not wait": (
        "scheduler/waiting.py",
        "await _suspend(task, task.done, None)",
        "pass",
        "sim",
        "in a coroutine",
    ),
    "a C function's body gets no addresses": (
        "devices/c_functions.pyx",
        "body.frame.integers[slot] = region.storage.block.address() + region.geometry[2]",
        "body.frame.integers[slot] = <long long>&body.frame.floats; body.frame.integers[2] = 0",
        "cpu",
        "by memmove",
    ),
    "a replay's batch loses its edges": (
        "capturing/replay/batching.py",
        "[own[::-1] for own in parents]",
        "[[] for own in parents]",
        "cpu",
        r"@bf\.capture",
    ),
    "a batch links only the first uses of a Blob": (
        "capturing/replay/batching.py",
        "covering & earlier[at] and covering & later[at]",
        "covering & earlier[at]",
        "cpu",
        r"@bf\.capture",
    ),
    "a loop takes a turn too many": (
        "capturing/step.py",
        "while loop.turns < loop.at_most:",
        "while loop.turns <= loop.at_most:",
        "cpu",
        "repeat",
    ),
}

# The module, its words, and what takes their place.
WRONG_FUSIONS = {
    "inlined past a change of its input": (
        "compiler/fusion.py",
        "program.is_written_between(x, start, place)",
        "False",
    ),
    "a needed result dropped": (
        "compiler/fusion.py",
        "program.users[own][-1] > at",
        "program.users[own][-1] > at + 1",
    ),
    "a slice's offset lost": (
        "compiler/indexing.py",
        "sum(map(math.prod, zip(first, steps, strict=True)))",
        "0",
    ),
    "a 16-bit value not rounded": (
        "compiler/combining.py",
        "builder.include(guest, {})[0].value",
        "builder.include(replace(guest, values=tuple("
        "replace(v, dtype=v.computed) if isinstance(v, Apply) and v.dtype.itemsize == 2 else v "
        "for v in guest.values)), {})[0].value",
    ),
}

# The other seeds have no Tensors. Shrinking gets the time that it needs on a busy machine.
FUSED_STEPS_ONLY = """
from blobflow.cli import main, stress
stress.SHRINK_SECONDS = 60
commands = (f"stress --device cpu --tasks 1 --seed {seed}" for seed in range(5, 200, 8))
raise SystemExit(any(main(command.split()) for command in commands))
"""
PATIENT = """
from blobflow.cli import main, stress
stress.SHRINK_SECONDS = 30
raise SystemExit(main())
"""


@pytest.mark.timeout(240)
@pytest.mark.parametrize("fault", FAULTS)
def test_the_race_checker_alone_catches_a_planted_fault(fault, tmp_path):
    *change, device, words = FAULTS[fault]
    plant(tmp_path, *change)

    stress = run_python(tmp_path, "-m", "blobflow", "stress", "--device", device, "--seconds", "5")
    print(stress.stdout, stress.stderr)

    assert stress.returncode == 1
    assert re.search(r"shows a fault: (wrong result, )?race$", stress.stderr)
    assert re.search(words, stress.stdout.partition("\nrace:\n")[2])
    assert re.search(rf"blobflow stress --device {device} --seed \d+ --tasks 1\n", stress.stdout)
    before, after = map(int, re.search(r"from (\d+) statements to (\d+)", stress.stdout).groups())
    assert after < before
    assert " at program:" in stress.stdout


@pytest.mark.timeout(240)
@pytest.mark.parametrize("fault", STALE_STEPS)
def test_the_plain_loop_catches_a_stale_step(fault, tmp_path):
    *change, words = STALE_STEPS[fault]
    plant(tmp_path, *change)

    stress = run_python(tmp_path, "-m", "blobflow", "stress", "--device", "cpu", "--tasks", "50000")
    print(stress.stdout, stress.stderr)

    assert stress.returncode == 1
    assert stress.stderr.endswith("shows a fault: wrong result\n")
    assert re.search(words, stress.stdout.partition("\nwrong result:\n")[2])
    assert "@bf.capture" in stress.stdout


@pytest.mark.timeout(240)
@pytest.mark.parametrize("fault", WRONG_FEATURES)
def test_each_feature_of_the_scheduler_has_a_fault_that_is_caught(fault, tmp_path):
    *change, device, words = WRONG_FEATURES[fault]
    plant(tmp_path, *change)

    stress = run_python(tmp_path, "-c", PATIENT, "stress", "--device", device, "--seconds", "45")
    print(stress.stdout, stress.stderr)

    assert stress.returncode == 1
    assert "shows a fault" in stress.stderr
    assert re.search(words, stress.stdout.partition("The program")[2])


def check_shrunk_step(output):
    assert "has other bits than a plain call" in output.partition("\nwrong result:\n")[2]
    shrunk = output.partition("statements to 1:\n")[2]
    assert 1 <= len(re.findall(r"^ +v\d+ = ", shrunk, re.MULTILINE)) <= 5


@pytest.mark.timeout(240)
@pytest.mark.parametrize("fault", WRONG_FUSIONS)
def test_plain_calls_catch_a_wrong_fusion(fault, tmp_path):
    plant(tmp_path, *WRONG_FUSIONS[fault])

    stress = run_python(tmp_path, "-c", FUSED_STEPS_ONLY)
    print(stress.stdout, stress.stderr)

    assert stress.returncode == 1
    assert "shows a fault: wrong result" in stress.stderr
    check_shrunk_step(stress.stdout)


def test_plain_calls_catch_a_merge_past_a_task_in_between(monkeypatch, capsys):
    fuse_as_in_a_graph(monkeypatch.setattr)
    monkeypatch.setattr(Program, "can_move", lambda *arguments: True)
    monkeypatch.setattr(stress_command, "SHRINK_SECONDS", 60)
    assert any(
        main(["stress", "--device", "cpu", "--seed", str(seed), "--tasks", "1"])
        for seed in range(5, 200, 8)
    )
    check_shrunk_step(capsys.readouterr().out)

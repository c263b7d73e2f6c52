"""The core under ThreadSanitizer and AddressSanitizer: alone, with faults, and from Python."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support.processes import FREE_THREADED
from support.rebuilding import CORE, PACKAGE, rebuild, replace_once, run_python

pytestmark = pytest.mark.timeout(400)

PROGRAM = Path(__file__).with_name("core_stress.cpp")
FLAGS = {"thread": "-fsanitize=thread", "address": "-fsanitize=address,undefined"}
OPTIONS = {"TSAN_OPTIONS": "halt_on_error=1", "UBSAN_OPTIONS": "halt_on_error=1"}
RACE = "ThreadSanitizer: data race"

# The file, its words, what takes their place, the sanitizer, and words of the report.
FAULTS = {
    "a thread that has spun in vain goes on without the lock": (
        "sync.hpp",
        "if (spin()) return;",
        "if (spin() || true) return;",
        "thread",
        "ThreadSanitizer",
    ),
    "the end of a lock orders nothing": (
        "sync.hpp",
        "is_held.store(false, std::memory_order_release);",
        "is_held.store(false, std::memory_order_relaxed);",
        "thread",
        RACE,
    ),
    "an edge goes beyond the task's room": (
        "graph.hpp",
        "task.edges_used == task.edge_room;",
        "false;",
        "address",
        "heap-buffer-overflow|SEGV|runtime error|fault:",
    ),
    "a published value orders nothing": (
        "sync.hpp",
        "value.store(changed, std::memory_order_release);",
        "value.store(changed, std::memory_order_relaxed);",
        "thread",
        RACE,
    ),
    "a post outside the parker's mutex": (
        "sync.hpp",
        "std::lock_guard<std::mutex> guard(mutex);",
        "",
        "thread",
        RACE,
    ),
    "the end of a chunk orders nothing": (
        "offer.hpp",
        "fetch_sub(1, std::memory_order_acq_rel)",
        "fetch_sub(1, std::memory_order_relaxed)",
        "thread",
        RACE,
    ),
    "the activity is left outside the lock": (
        "worker.hpp",
        "    Locked locked;\n    const bool is_last",
        "    const bool is_last",
        "thread",
        RACE,
    ),
    "a task is passed on outside the lock": (
        "worker.hpp",
        "    Locked locked;\n    if (task->is_observed || ends_activity()) return false;",
        "    if (task->is_observed || ends_activity()) return false;\n    Locked locked;",
        "thread",
        RACE,
    ),
    "a sleeping worker is not woken": (
        "graph.hpp",
        "if (server->is_asleep) to_wake.append(*server);",
        "",
        "thread",
        "a task never completed",
    ),
    "an edge outlives its earlier task": (
        "graph.hpp",
        "edge->earlier = nullptr;",
        "",
        "address",
        "heap-use-after-free|SEGV|runtime error",
    ),
    "a helper does not hold its offer": (
        "worker.hpp",
        "std::shared_ptr<Offer> offer = *found;",
        "std::shared_ptr<Offer> offer(found->get(), [](Offer*) {});",
        "thread",
        "ThreadSanitizer",
    ),
}


def run_core(folder, sanitizer, core, tasks):
    built = folder / "core_stress"
    flags = ["-std=c++17", "-O1", "-g1", "-pthread", FLAGS[sanitizer], f"-I{core}"]
    subprocess.run(["c++", *flags, PROGRAM, "-o", built], check=True)
    command = [built, str(tasks), "3", "6", "1"]
    return subprocess.run(command, env=OPTIONS, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize("sanitizer", FLAGS)
def test_the_core_alone(sanitizer, tmp_path):
    done = run_core(tmp_path, sanitizer, CORE, 150_000)
    assert (done.stderr, done.stdout) == ("", "150000 tasks ran in order\n")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_reported(fault, tmp_path):
    file, line, replacement, sanitizer, words = FAULTS[fault]
    core = shutil.copytree(CORE, tmp_path / "core")
    replace_once(core / file, line, replacement)
    done = run_core(tmp_path, sanitizer, core, 5_000_000)  # it stops at the first report
    assert done.returncode and any(each in done.stderr for each in words.split("|")), done.stderr


def test_workers_that_the_throttle_holds_back(tmp_path):
    # On few cores it never sets a limit, so this one allows a single worker at any pace.
    core = shutil.copytree(CORE, tmp_path / "core")
    rule = "others >= limit && clock() - lap_start < (starts + GRACE) * SLOWEST_PACE"
    replace_once(core / "throttle.hpp", rule, "others >= 1")
    done = run_core(tmp_path, "thread", core, 60_000)
    assert (done.stderr, done.stdout) == ("", "60000 tasks ran in order\n")

    replace_once(core / "worker.hpp", "(NAP));\n    locked.lock();", "(NAP));")
    done = run_core(tmp_path, "thread", core, 5_000_000)  # only a worker that naps meets the fault
    assert done.returncode and "ThreadSanitizer" in done.stderr, done.stderr


def runtime(name):
    found = subprocess.run(["cc", f"-print-file-name={name}"], capture_output=True, text=True)
    return found.stdout.strip()


@pytest.mark.parametrize("sanitizer", FLAGS)
def test_the_stress_programs(sanitizer, tmp_path):
    if sanitizer == "thread" and FREE_THREADED:
        pytest.skip("it sees the locks of such a Python only if that was built with it")
    shutil.copytree(PACKAGE, tmp_path / "blobflow")
    # The sanitizer does not see glibc's own lock, under which it takes the dynamic thread-local
    # memory of a thread that has ended, for the next thread or to free it.
    (suppressions := tmp_path / "suppressions").write_text("race:_dl_deallocate_tls\n")
    flags = f"-g1 -fsanitize={sanitizer} -ftls-model=initial-exec"
    rebuild(tmp_path, tmp_path / "blobflow/scheduler/engine.pyx", flags)
    environment = OPTIONS | {
        "LD_PRELOAD": f"{runtime(f'lib{sanitizer[0]}san.so')} {runtime('libstdc++.so')}",
        "TSAN_OPTIONS": f"{OPTIONS['TSAN_OPTIONS']} suppressions='{suppressions}'",
        "ASAN_OPTIONS": "detect_leaks=0",  # Python frees little at its end
        "OPENBLAS_NUM_THREADS": "1",  # its threads meet in ways that the sanitizer cannot see
    }
    if not FREE_THREADED:
        environment["PYTHONMALLOC"] = "malloc"
    for device in ("cpu", "sim"):
        arguments = ("-m", "blobflow", "stress", "--device", device, "--seconds", "8")
        done = run_python(tmp_path, *arguments, **environment)
        assert done.returncode == 0 and "Sanitizer" not in done.stderr, done.stdout + done.stderr

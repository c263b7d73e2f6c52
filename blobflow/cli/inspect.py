"""Trace a script, or open a saved trace: print a summary and write the viewer."""

import argparse
import builtins
import os
import sys
import types
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import TextIO

import blobflow as bf
from blobflow.cli import traces
from blobflow.cli.arguments import whole_number
from blobflow.cli.errors import CommandError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] SCRIPT [ARGS ...]\n       %(prog)s [options] RUN.json"
    parser.add_argument(
        "-o",
        "--output",
        type=traces.trace_file,
        metavar="FILE",
        help="what to write: .html, .json, .dot or .graphml (default: NAME.trace.html, here). "
        "Under mpiexec each rank writes its own, such as NAME.trace.rank0.html",
    )
    parser.add_argument(
        "--limit",
        type=whole_number(minimum=1),
        default=1_000_000,
        metavar="N",
        help="record only the script's first N tasks (default: %(default)s)",
    )
    parser.add_argument("--nvtx", action="store_true", help="name the script's tasks for Nsight")
    parser.add_argument(
        "words",
        nargs=argparse.REMAINDER,
        metavar="SCRIPT [ARGS ...]",
        help="all that follows a script is its own, so put the options first",
    )
    parser.set_defaults(parser=parser)


def run(args: argparse.Namespace) -> None:
    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    if not words:
        args.parser.error("name a script or a saved .json trace")
    path = Path(words[0])
    if path.suffix.lower() == ".json":
        # A saved trace takes no arguments, so options may follow it.
        if args.parser.parse_args(words[1:], args).words:
            args.parser.error(f"a saved trace takes no arguments, got {' '.join(args.words)!r}")
        _report(_load(path), _output(args, path), sys.stdout)
    else:
        _trace_script(words, args)


def _output(args: argparse.Namespace, source: Path) -> Path:
    try:
        output: Path = args.output or traces.trace_file(f"{source.stem}.trace.html")
    except argparse.ArgumentTypeError as error:
        raise CommandError(f"{error}; name another file with -o") from error
    if output.resolve() == source.resolve():
        raise CommandError(f"-o would overwrite {source}")
    return output


def _load(path: Path) -> bf.Trace:
    try:
        return bf.load_trace(path)
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise CommandError(str(error)) from error


def _trace_script(argv: list[str], args: argparse.Namespace) -> None:
    script = Path(argv[0])
    if script.suffix.lower() in (".html", ".dot", ".graphml"):
        raise CommandError(f"cannot open {script}: only a trace saved as .json loads again")
    try:
        source = script.read_bytes()
    except OSError as error:
        raise CommandError(f"cannot read {script}: {error.strerror}") from error
    output, rank = _output(args, script), traces.own_rank()
    if rank is not None:
        output = output.with_suffix(f".rank{rank}{output.suffix}")
    if args.output is None and "-o" in argv:
        print(f"blobflow inspect: -o goes to {script}, since it follows it", file=sys.stderr)
    stdout, process = sys.stdout, os.getpid()

    ending: BaseException | None = None
    crash: BaseException | None = None
    trace = bf.trace(args.limit, nvtx=args.nvtx)
    try:
        with trace:
            ending = _run_as_main(source, argv)
        if os.getpid() == process:
            _ = trace.tasks  # waits, here where Ctrl-C still leads to a report
    except BaseException as error:
        crash = error
    if crash is not None and rank is None:
        ending, crash = _show(crash), None
    try:
        if os.getpid() == process:  # not in a child that the script forked
            _report(trace, output, stdout, "" if rank is None else f"Rank {rank}: ")
    finally:
        if crash is not None:  # last, since on a rank this ends the whole job
            ending = _show(crash)
    if ending is not None:
        raise ending


def _run_as_main(source: bytes, argv: list[str]) -> SystemExit | None:
    """As `python` does. runpy cannot keep `argv[0]` as typed and make `__file__` absolute."""
    file = os.path.abspath(argv[0])
    module = types.ModuleType("__main__")
    vars(module).update(
        __file__=file, __builtins__=builtins, __loader__=SourceFileLoader("__main__", file)
    )
    sys.argv, sys.modules["__main__"] = list(argv), module
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(file))
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except SystemExit as request:  # an orderly end, after which the tasks are awaited in full
        return request
    return None


def _show(error: BaseException) -> BaseException:
    """Print the script's exception without our frames, and return what ends the command."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    sys.last_value = error  # tells the scheduler's exit handler about Ctrl-C
    sys.excepthook(type(error), error.with_traceback(frames), frames)
    return error if isinstance(error, KeyboardInterrupt) else SystemExit(1)


def _report(trace: bf.Trace, output: Path, stdout: TextIO, heading: str = "") -> None:
    written = ""
    try:
        traces.save(trace, output)  # first, in case nobody reads what is printed
        written = f"Wrote {output}\n"
    finally:
        _print(f"{heading}{trace.summary()}\n\n{written}", stdout)


def _print(text: str, file: TextIO) -> None:
    """In one piece, so that the reports of several ranks do not mix."""
    encoding = file.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", file=file, flush=True)

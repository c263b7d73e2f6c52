"""Imports run one way, and `import blobflow` stays light."""

import ast
import importlib.util
import sys
from pathlib import Path

import pytest
from support.processes import run_script

ROOT = Path(__file__).parents[1]
CORE = ["scheduler", "devices", "ops", "layers", "train"]
MAY_IMPORT = {part: set(CORE[: index + 1]) for index, part in enumerate(CORE)} | {
    "graph": {"scheduler", "devices", "graph"},
    "testing": {*CORE, "graph", "testing"},
}


def imports_under(folder):
    """Every (place, dotted name) imported there, inside functions and for types too."""
    paths = sorted((ROOT / "blobflow" / folder).rglob("*.py"))
    for path in paths:
        package = ".".join(path.relative_to(ROOT).parent.parts)
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                prefix = ""
            elif isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                prefix = importlib.util.resolve_name(module, package) + "."
            else:
                continue
            for alias in node.names:
                yield f"{path.relative_to(ROOT)}:{node.lineno}", prefix + alias.name


def part_of(name):
    """The folder of blobflow that a dotted name is in; None for other packages."""
    top, _, rest = name.partition(".")
    return rest.partition(".")[0] if top == "blobflow" else None


def test_every_folder_has_a_place_in_the_order():
    folders = {path.parent.name for path in ROOT.glob("blobflow/*/__init__.py")}
    assert set(CORE) <= folders <= {*MAY_IMPORT, "cli"}


@pytest.mark.parametrize(
    "part", [part for part in MAY_IMPORT if (ROOT / "blobflow" / part).is_dir()]
)
def test_imports_run_one_way(part):
    allowed = {None, *MAY_IMPORT[part]}
    assert [found for found in imports_under(part) if part_of(found[1]) not in allowed] == []


def test_the_scheduler_needs_only_the_standard_library():
    packages = {name.partition(".")[0] for _, name in imports_under("scheduler")}
    # `import cython` is for the compiler, and leaves nothing in the built module.
    assert packages - sys.stdlib_module_names == {"blobflow", "cython"}


def test_importing_blobflow_loads_neither_cupy_nor_networkx():
    loaded = set(run_script("print(*sys.modules)").stdout.split())
    assert "blobflow" in loaded
    assert not loaded & {"cupy", "cudnn", "nvmath", "networkx"}

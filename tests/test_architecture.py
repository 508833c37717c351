"""Rules of docs/architecture.md that import-linter has no contract for."""

import graphlib
import re
import tomllib
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]


def holding(pattern, *allowed):
    """The source files in which a pattern occurs, other than those under the `allowed` paths."""
    files = [file for root in ("flows", "platform") for file in (ROOT / root / "hullward").rglob("*.py")]
    names = {file.relative_to(ROOT).as_posix().partition("hullward/")[2]: file for file in files}
    assert len(names) > 200
    others = (name for name in names if not name.startswith(allowed))
    return [name for name in others if re.search(pattern, names[name].read_text("utf-8"))]


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count too."""
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["root_packages"]
    graph = grimp.build_graph(*packages, exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > 300


def test_no_message_below_the_commands_names_a_flag():
    """A whole command may be quoted, and another program's arguments are words of their own."""
    assert holding(r"(?m)^(?!.*hullward ).*\w --[a-z]{3}", "cli/") == []


def test_only_the_database_and_the_queue_touch_raw_collections():
    assert holding(r"store\.collection\(|\._get_collection\(|database\(\)\[", "db/", "flows/launch/") == []

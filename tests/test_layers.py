"""Imports point inward: each folder uses only folders of a lower layer."""

import ast
import sys
from pathlib import Path

import pytest

import nbtasks

PACKAGE = Path(nbtasks.__file__).parent
LAYERS = {
    "core": 1,
    "frames": 2,
    "samples": 2,
    "board": 3,
    "logs": 3,
    "verbs": 4,
    "views": 4,
    "agents": 4,
    "notebook": 5,
    "server": 5,
    "cli": 6,
}
# So that a board or logs can display themselves. Allowed only inside a function.
DISPLAY = {
    ("board/board.py", "nbtasks.notebook.display"),
    ("logs/logs.py", "nbtasks.notebook.display"),
}
MODULES = [path for path in PACKAGE.rglob("*.py") if path.parent != PACKAGE or path.stem[0] != "_"]


def imports(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Use absolute imports."
            is_top = node.module == "nbtasks"
            yield from (f"nbtasks.{alias.name}" if is_top else node.module for alias in node.names)


def violations(relative, source):
    room, tree = relative.removesuffix(".py").split("/")[0], ast.parse(source)
    for name in set(imports(ast.walk(tree))):
        package, _, rest = name.partition(".")
        used = rest.partition(".")[0]
        if package != "nbtasks":
            if room == "core" and package not in sys.stdlib_module_names:
                yield name
        elif (relative, name) in DISPLAY and name not in imports(tree.body):
            continue
        elif used not in (room, "__version__") and LAYERS.get(used, 99) >= LAYERS[room]:
            yield name


def test_imports_point_inward():
    names = {path.relative_to(PACKAGE).as_posix(): path for path in MODULES}
    found = [
        (name, bad)
        for name, path in names.items()
        for bad in violations(name, path.read_text("utf-8"))
    ]
    assert (found, len(names) > 50) == ([], True)


@pytest.mark.parametrize(
    ("relative", "source"),
    [
        ("core/x.py", "import pandas"),
        ("board/x.py", "def f():\n from nbtasks.logs.read import read_logs"),
        ("board/board.py", "from nbtasks.notebook.display import show"),
        ("views/x.py", "from nbtasks import PlanTools"),
    ],
)
def test_the_check_catches_an_outward_import(relative, source):
    assert list(violations(relative, source))

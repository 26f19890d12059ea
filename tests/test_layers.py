"""Imports point inward, form no cycle, and reach no private name of another folder."""

import ast
import sys
from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path, PurePosixPath

import pytest

import nbtasks

PACKAGE = Path(nbtasks.__file__).parent
SOURCES = {
    path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in PACKAGE.rglob("*.py")
}
LAYERS = {
    "core": 1,
    "frames": 2,
    "meter": 2,
    "samples": 2,
    "board": 3,
    "logs": 3,
    "commands": 6,
    "panel": 4,
    "agents": 4,
    "claude_code": 5,
    "notebook": 7,
    "server": 5,
    "cli": 7,
    "__init__.py": 8,
    "__main__.py": 8,
}
# Inside logs/, lowest first. What is not listed stands above these.
LOG_LAYERS = [
    "rows.py limits.py options.py",
    *("decoding", "formats", "history", "tables", "reading", "text"),
]
# So that a board or logs can display themselves. Allowed only inside a function.
DISPLAY = {
    ("board/board.py", "notebook/display.py"),
    ("logs/logs.py", "notebook/display.py"),
}


def imported(nodes):
    """The dotted name of everything imported, wherever the statement stands."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "Use absolute imports."
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def file_of(name, sources):
    """The file of ours that holds a dotted name, or None for another package's."""
    package, *parts = name.split(".")
    if package != "nbtasks":
        return None
    for end in range(len(parts), 0, -1):
        stem = "/".join(parts[:end])
        for path in (f"{stem}.py", f"{stem}/__init__.py"):
            if path in sources:
                return path
    return "__init__.py"


def import_graph(sources):
    graph = {}
    for path, source in sources.items():
        tree = ast.parse(source)
        at_top = {file_of(name, sources) for name in imported(tree.body)}
        used = {file_of(name, sources) for name in imported(ast.walk(tree))} - {None, path}
        graph[path] = {other for other in used if other in at_top or (path, other) not in DISPLAY}
    return graph


def outward_imports(sources):
    found = []
    for path, used in import_graph(sources).items():
        folder = path.split("/")[0]
        for other in sorted(used):
            other_folder = other.split("/")[0]
            if other_folder != folder and LAYERS[other_folder] >= LAYERS[folder]:
                found.append((path, other))
        if folder == "core":
            packages = {name.split(".")[0] for name in imported(ast.walk(ast.parse(sources[path])))}
            found += [(path, name) for name in packages - {"nbtasks", *sys.stdlib_module_names}]
    return found


def backward_imports_in_logs(sources):
    def layer(path):
        found = (n for n, names in enumerate(LOG_LAYERS) if path.split("/")[1] in names.split())
        return next(found, len(LOG_LAYERS))

    pairs = ((path, other) for path, used in import_graph(sources).items() for other in used)
    in_logs = (pair for pair in pairs if all(path.startswith("logs/") for path in pair))
    return [(path, other) for path, other in in_logs if layer(other) > layer(path)]


def repeated_class_names(sources):
    trees = map(ast.parse, sources.values())
    names = Counter(n.name for tree in trees for n in tree.body if isinstance(n, ast.ClassDef))
    return [name for name, count in names.items() if count > 1]


def import_cycle(sources):
    try:
        TopologicalSorter(import_graph(sources)).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def is_private(name):
    return name.startswith("_") and not name.endswith("_")


def defined_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif is_own_attribute(node) and isinstance(node.ctx, ast.Store):
            yield node.attr


def is_own_attribute(node):
    return isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in ("self", "cls")


def private_uses(sources):
    trees = {PurePosixPath(path): ast.parse(source) for path, source in sources.items()}
    folders_defining = defaultdict(set)
    for path, tree in trees.items():
        for name in filter(is_private, defined_names(tree)):
            folders_defining[name].add(path.parent)
    found = []
    for path, tree in trees.items():
        for name in imported(ast.walk(tree)):
            home = file_of(name, sources)
            is_elsewhere = home and PurePosixPath(home).parent != path.parent
            if is_elsewhere and any(map(is_private, name.split("."))):
                found.append((str(path), name))
        for node in ast.walk(tree):
            folders = isinstance(node, ast.Attribute) and folders_defining.get(node.attr)
            if folders and path.parent not in folders:
                found.append((str(path), node.attr))
    return found


@pytest.mark.parametrize(
    "check",
    [outward_imports, backward_imports_in_logs, repeated_class_names, import_cycle, private_uses],
)
def test_the_package_passes(check):
    assert len(SOURCES) > 50
    assert check(SOURCES) == []


@pytest.mark.parametrize(
    ("check", "sources"),
    [
        (outward_imports, {"core/a.py": "import pandas"}),
        (outward_imports, {"panel/a.py": "from nbtasks import PlanTools"}),
        (outward_imports, {"board/a.py": "def f():\n import nbtasks.logs.b", "logs/b.py": ""}),
        (
            outward_imports,
            {"board/board.py": "from nbtasks.notebook import display", "notebook/display.py": ""},
        ),
        (
            import_cycle,
            {
                "core/a.py": "def f():\n from nbtasks.core import b",
                "core/b.py": "if TYPE_CHECKING:\n from nbtasks.core.a import f",
            },
        ),
        (
            backward_imports_in_logs,
            {"logs/formats/a.py": "import nbtasks.logs.text.b", "logs/text/b.py": ""},
        ),
        (repeated_class_names, {"core/a.py": "class Row: ...", "cli/b.py": "class Row: ..."}),
        (private_uses, {"cli/a.py": "from nbtasks.core.b import _f", "core/b.py": "_f = 1"}),
        (private_uses, {"cli/a.py": "logs._f()", "logs/b.py": "class Logs:\n def _f(self): ..."}),
    ],
)
def test_each_check_catches_its_fault(check, sources):
    assert check(sources)

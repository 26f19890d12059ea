"""What programs may rely on. Pinned lines may be added, but never changed or removed."""

import inspect
from pathlib import Path

import nbtasks
from nbtasks import Board, PlanTools, read_logs, samples
from nbtasks.commands.dispatch import COMMANDS, parser_for
from nbtasks.commands.task_verbs import NAMED
from nbtasks.frames.schema import ALL_LOG_FRAMES, FINDING_RULES
from nbtasks.notebook.magics import TaskMagics
from tests.support.needs import need_module

PINNED = Path(__file__).parent / "fixtures" / "public-surface.txt"
# A named tuple's field cannot begin with an underscore.
PRIVATE = {"Request.digest", "Request.session_id", "Request.state"}


def parameters(name, function):
    """A line each, so that a new keyword argument is an addition."""
    yield f"{name}()"
    found = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(found, 1):
        how = f"argument {place}" if parameter.kind < parameter.KEYWORD_ONLY else "keyword"
        yield f"{name}() {how}: {parameter.replace(annotation=parameter.empty)}"


def python_name(name, value):
    if not inspect.isclass(value):
        yield from parameters(name, value)
        return
    bases = (base for base in value.__bases__ if base not in (object, tuple))
    yield from (f"{name} derives from {base.__name__}" for base in bases)
    if name in ("Board", "PlanTools", "TaskPanel"):
        yield from parameters(name, value.__init__)
    for member, found in vars(value).items():
        if not member.startswith("_"):
            is_method = inspect.isfunction(found)
            yield from parameters(f"{name}.{member}", found) if is_method else [f"{name}.{member}"]


def python():
    from nbtasks.server import create_app

    for name in nbtasks.__all__:
        yield from python_name(name, getattr(nbtasks, name))
    yield from python_name("work", type(Board().track("x")))
    yield from parameters("server.create_app", create_app)
    yield from parameters("samples.serve_model", samples.serve_model)
    yield from parameters("samples.write_logs", samples.write_logs)
    for tool in PlanTools().all_tools:
        yield from parameters(f"tool {tool.__name__}", tool)
    routes = (route for route in create_app(Board()).routes if route.path != "/api/panel")
    yield from (f"{min(route.methods)} {route.path_format}" for route in routes)


def commands():
    for kind, escape in (("line", "%"), ("cell", "%%")):
        yield from (escape + name for name in TaskMagics.magics[kind])
    for name in (*NAMED, *COMMANDS):
        yield f"nbtasks {name} {NAMED[name].takes if name in NAMED else ''}".strip()
        for action in parser_for(name)._actions:
            words = action.option_strings or action.choices or ()
            yield from (f"nbtasks {name} {word}" for word in words if action.dest != "help")


def columns():
    logs = read_logs(samples.write_logs("logs"))
    frames = {f"logs.{name}": getattr(logs, name) for name in ALL_LOG_FRAMES}
    frames["logs.compare"] = logs.compare("sample-a", "sample-b")
    frames.update({"logs.search": logs.search("test"), "logs.spend": logs.spend("day")})
    frames.update({"board.tasks": Board().tasks, "board.events": Board().events})
    frames["board.results"] = Board().results
    for name, frame in frames.items():
        yield from (f"{name}[{column}]: {dtype}" for column, dtype in frame.dtypes.items())
    yield from (f"finding {name}" for name in FINDING_RULES)


def surface():
    return sorted({*python(), *commands(), *columns()} - PRIVATE)


def test_the_public_surface_is_the_pinned_one():
    need_module("starlette")
    now, pinned = set(surface()), set(PINNED.read_text("utf-8").splitlines())
    assert sorted(pinned - now) == [], "Programs rely on these. Bring them back."
    assert sorted(now - pinned) == [], f"If these are to last for ever, add them to {PINNED.name}."

"""Write reference.md from the code: python docs/generate_reference.py"""

import argparse
import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

import nbtasks
from nbtasks.board.track import Work
from nbtasks.commands.arguments import COMMON
from nbtasks.commands.dispatch import COMMANDS, parser_for
from nbtasks.commands.task_verbs import VERBS
from nbtasks.core import errors
from nbtasks.frames.dataframes import BOARD_EVENTS, BOARD_TASKS, RUN, VERSIONS
from nbtasks.frames.schema import ALL_LOG_FRAMES, COMPARISON, FINDING_RULES, HITS
from nbtasks.notebook.magics import TaskMagics
from nbtasks.samples import serve_model, write_logs
from nbtasks.server import create_app

PAGE = Path(__file__).with_name("reference.md")

# Objects that users are handed, and never make.
NOT_CALLED = (nbtasks.Logs, nbtasks.Request, nbtasks.Status, Work)
ERRORS = [name for name in vars(errors) if name in nbtasks.__all__]
OPERATORS = {
    "__getitem__": ("board[task]", "A task of the plan, or `TaskNotFound`."),
    "__contains__": ("task in board", "Whether the plan has the task."),
    "__iter__": ("list(board)", "The plan's tasks in order, without deleted ones."),
    "__len__": ("len(board)", "How many those are."),
}
# A route that is missing here stops the script.
ROUTES = {
    "/": "The dashboard.",
    "/api/panel": "What the dashboard's own script asks. Its shape may change.",
    "/api/inbox": "An array of a board's open requests, with the fields of `Request`.",
    "/api/inbox/{request_id}": (
        'Takes `{"text": ...}`, and gives the answered request. 409 if it is no longer open.'
    ),
    "/api/runs": (
        "An array of runs. It takes `limit` and `offset`, and the headers `X-Total-Count` and "
        "`Link` say what is left."
    ),
    "/api/runs/{run_id}/tasks": (
        "An array of `id`, `subject`, `description` and `status`, without deleted tasks. "
        "`description` is absent when there is none."
    ),
}


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    cells = ([" ".join(cell.split()).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def docstring(value):
    assert value.__doc__, f"{value} has no docstring"
    return inspect.cleandoc(value.__doc__)


def prose(value):
    """A docstring without its examples and arguments."""
    return re.split(r"\n+(?:>>>|Args:|Examples?::)", docstring(value))[0]


def arguments(value):
    listed = docstring(value).partition("Args:\n")[2]
    return re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", listed, re.M)


def signature(name, function):
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls", "_cls")
    ]
    return f"{name}{inspect.Signature(parameters)}"


def members(kind):
    for name, member in vars(kind).items():
        if kind is nbtasks.Board and name in OPERATORS:
            yield f"`{OPERATORS[name][0]}`", OPERATORS[name][1]
        elif name.startswith("_"):
            continue
        elif isinstance(member, property | cached_property):
            yield f"`{name}`", prose(member)
        elif inspect.isfunction(member):
            yield f"`{signature(name, member)}`", prose(member)


def python_name(name, value):
    yield f"### {name}"
    if value not in NOT_CALLED:
        is_plain_class = inspect.isclass(value) and not issubclass(value, tuple)
        call = signature(name, value.__init__ if is_plain_class else value)
        yield f"```text\n{textwrap.fill(call, 96, subsequent_indent='    ')}\n```"
    yield prose(value)
    if described := arguments(value):
        yield table(["Argument", "Meaning"], [(f"`{name}`", text) for name, text in described])
    if value is nbtasks.Status:
        yield ", ".join(f"`{status}`" for status in value) + "."
    elif inspect.isclass(value) and (found := list(members(value))):
        yield table(["Member", "Meaning"], found)


def error_row(name):
    kind = getattr(nbtasks, name)
    return f"`{name}`", ", ".join(f"`{base.__name__}`" for base in kind.__bases__), prose(kind)


def python():
    yield "## Python"
    first = ["Board", "Task", "Job", "Status", "PlanTools", "read_logs", "Logs", "TaskPanel"]
    for name in dict.fromkeys([*first, *nbtasks.__all__]):
        if name not in ERRORS:
            yield from python_name(name, getattr(nbtasks, name))
        if name == "Board":
            yield from python_name("What `track` gives", Work)
    yield "### Errors and warnings"
    yield table(["Import from `nbtasks`", "Is a", "Meaning"], map(error_row, ERRORS))
    for function in (create_app, serve_model, write_logs):
        package = ".".join(function.__module__.split(".")[:2])
        yield from python_name(f"{package}.{function.__name__}", function)


def magics():
    yield "## Magics"
    yield "`%load_ext nbtasks` registers them, and shows unfinished work if there is any."
    for kind, escape in (("line", "%"), ("cell", "%%")):
        for name, method in sorted(TaskMagics.magics[kind].items()):
            magic = getattr(TaskMagics, method)
            yield f"### `{escape}{name}`"
            yield prose(magic)
            yield f"```text\n{textwrap.dedent(docstring(magic).partition('::')[2]).strip()}\n```"


def option_row(option):
    return f"`{' '.join(filter(None, [option.flag, option.value]))}`", option.help


def verbs():
    yield "## Task verbs"
    yield "Type `nbtasks VERB` in a terminal, or `%task VERB` in a notebook."
    yield "`TASK` is an id or an exact subject."
    yield table(
        ["Verb", "Meaning"],
        [
            (
                f"`{f'{v.name} {v.takes}'.strip()}`",
                v.summary + f" (also `{v.alias}`)" * bool(v.alias),
            )
            for v in VERBS
        ],
    )
    takers = {}
    for verb in VERBS:
        for option in verb.options:
            takers.setdefault(option, []).append(f"`{verb.name}`")
    rows = [(*option_row(option), "all") for option in COMMON]
    rows += [(*option_row(option), ", ".join(names)) for option, names in takers.items()]
    yield table(["Option", "Meaning", "Verbs"], rows)


def spelling(action):
    """From the action's own fields, since argparse's layout varies by version and terminal."""
    value = action.metavar or "|".join(action.choices or [action.dest.upper()])
    value = " ".join(value) if isinstance(value, tuple) else value
    if action.option_strings:
        return action.option_strings[-1] + ("" if action.nargs == 0 else f" {value}")
    return {"?": f"[{value}]", "*": f"[{value} ...]"}.get(action.nargs, value)


def commands():
    yield "## Other commands"
    yield (
        "An error is one line on stderr. The exit code is then 1, or 2 if the arguments make no "
        "command. `nbtasks --version` prints the version."
    )
    for name in COMMANDS:
        parser = parser_for(name)
        yield f"### nbtasks {name}"
        yield parser.description
        hidden = (argparse.SUPPRESS,)
        actions = [a for a in parser._actions if a.dest != "help" and a.help not in hidden]
        rows = [(f"`{spelling(action)}`", action.help % vars(action)) for action in actions]
        if rows:
            yield table(["Argument", "Meaning"], rows)
        if parser.epilog:
            yield f"```text\n{parser.epilog}\n```" if "\n " in parser.epilog else parser.epilog


def frames():
    yield "## Frames"
    yield "Times are UTC. A frame has the same columns and dtypes when it is empty."
    described = {
        **{
            f"logs.{name}": (f"One row for each {row}.", s)
            for name, (row, s) in ALL_LOG_FRAMES.items()
        },
        "logs.compare(a, b)": ("One row for each pair of tasks, or unpaired task.", COMPARISON),
        "logs.search(text)": ("One row for each hit.", HITS),
        "board.tasks": (prose(nbtasks.Board.tasks), BOARD_TASKS),
        "board.events": (prose(nbtasks.Board.events), BOARD_EVENTS),
        "board.results": ("These follow the columns of the results themselves.", RUN),
        "board.versions": (prose(nbtasks.Board.versions), VERSIONS),
    }
    first_with = {}
    for name, (sentence, schema) in described.items():
        yield f"### `{name}`"
        yield sentence
        if first_with.setdefault(schema, name) == name:
            rows = [(f"`{column.name}`", f"`{column.dtype}`", column.meaning) for column in schema]
            yield table(["Column", "Dtype", "Meaning"], rows)
        else:
            yield f"Its columns are those of `{first_with[schema]}`."


def findings():
    yield "## Findings"
    yield table(["Finding", "Rule"], [(f"`{name}`", rule) for name, rule in FINDING_RULES.items()])


def routes():
    yield "## HTTP routes"
    yield "`nbtasks serve` and `create_app` answer these. Only `--answer` allows a POST."
    routes = create_app(nbtasks.Board(":memory:")).routes
    rows = [(f"`{min(r.methods)} {r.path_format}`", ROUTES[r.path_format]) for r in routes]
    yield table(["Route", "Answer"], rows)


def reference():
    parts = (python, magics, verbs, commands, frames, findings, routes)
    blocks = [block for part in parts for block in part()]
    titles = [block[3:] for block in blocks if block.startswith("## ")]
    head = [
        "# Reference",
        "<!-- Made by docs/generate_reference.py. Change the code, then run that. -->",
        " · ".join(f"[{title}](#{title.lower().replace(' ', '-')})" for title in titles),
    ]
    return "\n\n".join([*head, *blocks]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8", newline="\n")

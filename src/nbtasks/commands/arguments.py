"""What a verb is, and what the command line or `%task` hands to it."""

import argparse
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from nbtasks.board.board import Board
from nbtasks.board.feed import Feed
from nbtasks.core.errors import InvalidInput
from nbtasks.core.text import one_line


class Misuse(InvalidInput):
    """The words do not make a command."""


class Option(NamedTuple):
    """`value` names its value; a switch has none. In a magic, `prose` may be several words."""

    flag: str
    value: str | None
    help: str
    prose: bool = False
    repeats: bool = False

    @property
    def name(self) -> str:
        return self.flag[2:].replace("-", "_")

    def add_to(self, parser: argparse.ArgumentParser) -> None:
        if self.value is None:
            parser.add_argument(self.flag, action="store_true", default=None, help=self.help)
        else:
            action = "append" if self.repeats else "store"
            parser.add_argument(self.flag, action=action, metavar=self.value, help=self.help)


BOARD = Option("--board", "LOCATION", "A project folder or a postgresql:// URL; else this project")
PLAN = Option("--plan", "PLAN", "The plan to work on (default: main)")
JSON = Option("--json", None, "Print JSON")
COMMON = (BOARD, PLAN, JSON)


class Arguments(NamedTuple):
    """What followed the verb. `splits` are ways to read `text` as a task and more, best first."""

    text: str
    splits: Sequence[tuple[str, str]]
    options: Mapping[str, Any]
    command: str | Sequence[str] = ""


class Invocation(NamedTuple):
    """A verb's checked arguments. `program` is `nbtasks` or `%task`, for hints."""

    board: Board
    feed: Feed
    task: str
    text: str
    options: Mapping[str, Any]
    command: str | Sequence[str]
    program: str


class VerbOutput(NamedTuple):
    """Both forms are made on demand, so that a long list is formatted only once."""

    text: Callable[[], str]
    json: Callable[[], object]


class Verb(NamedTuple):
    name: str
    takes: str
    summary: str
    example: str
    act: Callable[[Invocation], VerbOutput]
    options: tuple[Option, ...] = ()
    alias: str | None = None

    @property
    def all_options(self) -> tuple[Option, ...]:
        return (*self.options, *COMMON)

    @property
    def takes_command(self) -> bool:
        return "-- " in self.takes


def command_place(arguments: list[str]) -> int:
    """Where the command's name is: common options may come before it."""
    takes_value = {option.flag: option.value is not None for option in COMMON}
    at = 0
    while at < len(arguments) and arguments[at].partition("=")[0] in takes_value:
        at += 1 + takes_value.get(arguments[at], False)
    if at > len(arguments):
        raise Misuse(f"{arguments[-1]} needs a value.")
    return at


# The words of other task trackers, with our verb for each.
_SYNONYMS = {
    "ls": "list",
    "status": "list",
    "new": "add",
    "create": "add",
    "remove": "delete",
    "finish": "complete",
    "close": "complete",
    "update": "edit",
    "rename": "edit",
    "resume": "start",
    "approve": "answer",
    "reply": "answer",
    "retry": "reopen",
    "run": "launch",
    "kill": "stop",
}


def unknown(kind: str, word: str, known: Iterable[str]) -> str:
    """A sentence for a word that is not one of the known ones, naming the nearest."""
    import difflib

    names = list(known)
    meant = _SYNONYMS.get(word.lower(), word.lower()[:50])
    near = difflib.get_close_matches(meant, names, 1, cutoff=0.7 if kind == "option" else 0.6)
    return f"Unknown {kind} {one_line(word, 40)!r}." + (f" Did you mean {near[0]}?" if near else "")


def check_known(kind: str, words: Iterable[str], known: Collection[str]) -> None:
    for word in words:
        if word not in known:
            raise Misuse(f"{unknown(kind, word, known)} There are: {', '.join(known)}.")

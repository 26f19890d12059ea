"""What is typed after a magic: parse its line or list, complete it on Tab, and report errors.

Options count only before or after the text, and only if they are the verb's own. Quotes are
removed only when one pair encloses a whole text.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from IPython.core import completer as ipython
from IPython.core.error import UsageError

from nbtasks.board.board import Board
from nbtasks.board.bulk_add import Listed
from nbtasks.board.feed import Feed
from nbtasks.commands.arguments import BOARD, COMMON, Arguments, Misuse, Option, command_place
from nbtasks.commands.task_verbs import NAMED
from nbtasks.commands.terminal import plain_warnings
from nbtasks.core.errors import NbtasksError
from nbtasks.core.task import Status
from nbtasks.core.text import one_line

_QUOTED = r""""[^"]*"|'[^']*'"""
_WORD = re.compile(rf"(?:--[\w-]+=)?(?:{_QUOTED})(?!\S)|\S+")
# The most words of an unquoted subject that more text may follow.
_LONGEST_NAME = 100

# Such as `--budgte 2`, `-b 2`, `Sales--max-cost:2`, `—budget 2` or `budget=2`.
_LIKE_AN_OPTION = re.compile(
    r"(?:(?:--|(?<!\S)(?:[-\u2013\u2014]+|-- (?=\w+ \$?\.?\d)))([^\W\d]+(?:-[^\W\d]+)*)[=:\s]*"
    r"|\b(\w+) ?= ?)(?P<amount>[$\d{.]|$)?"
)
_CENTS = re.compile(r"(?i)cents?\b")
_MONEY = {"cost", "spend", "usd", "dollars"}

_ITEM = re.compile(
    r"(?P<bullet>[-*+•](?:\s+|$)|\d{1,9}(?:[.)](?:\s+|$)|、\s*))?"
    r"(?:\[(?P<box>[ xX]?)\](?:\s+|$))?(?P<subject>.*)",
    re.DOTALL,
)
_HEADING_RULE_OR_FENCE = re.compile(r"#{1,6}(\s.*)?|([-*_=]\s*){3,}|```\w*")
_TYPED_MAGIC = re.compile(r"\s*(?:\w+\s*=\s*)?(%%?task)\s+(.*)")
_MOST_SHOWN = 200

_Given = list[tuple[Option, Any]]


def verb_first(line: str) -> tuple[str, str]:
    """The verb, and the rest of the line as it was typed."""
    words = _WORD.findall(line)
    at = command_place(words)
    for word in words[: at + 1]:
        line = line.lstrip().removeprefix(word)
    return "".join(words[at : at + 1]), " ".join([*words[:at], line])


def _unquoted(text: str) -> str:
    return text[1:-1] if re.fullmatch(_QUOTED, text) else text


class _Line:
    def __init__(self, line: str, options: Sequence[Option]) -> None:
        self._line = line
        self._spans = [word.span() for word in _WORD.finditer(line)]
        self.words = _WORD.findall(line)
        self._options = {option.flag: option for option in options}

    def typed(self, start: int, end: int) -> str:
        """These words, with the spacing that they had."""
        return self._line[self._spans[start][0] : self._spans[end - 1][1]] if start < end else ""

    def _option_at(self, at: int) -> tuple[Option | None, int]:
        """The option, and how many words it takes at the least."""
        flag, equals, _ = self.words[at].partition("=")
        option = self._options.get(flag)
        if option is None or (equals and option.value is None):
            return None, 0
        return option, 1 if equals or option.value is None else 2

    def _value(self, option: Option, start: int, end: int) -> object:
        if option.value is None:
            return True
        return _unquoted(self.typed(start, end)[len(option.flag) + 1 :].lstrip())

    def leading(self) -> tuple[_Given, int]:
        """The options in front, each with one word at most, and where they end."""
        given: _Given = []
        at = 0
        while at < len(self.words):
            option, size = self._option_at(at)
            if option is None or at + size > len(self.words):
                break
            given.append((option, self._value(option, at, at + size)))
            at += size
        return given, at

    def trailing(self, start: int, end: int) -> tuple[_Given, int]:
        """The longest run of options that ends the words, and where it begins."""
        given: _Given = []
        for at in range(end - 1, start, -1):
            option, size = self._option_at(at)
            if option and (at + size == end or (option.prose and at + size < end)):
                given.insert(0, (option, self._value(option, at, end)))
                end = at
        return given, end


def read(line: str, options: Sequence[Option], *, takes_command: bool = False) -> Arguments:
    parts = _Line(line, options)
    given, start = parts.leading()
    end = len(parts.words)
    # In front, an option takes one word, so `--budget 5 cents` would allow five dollars.
    if given and given[-1][0].name == "budget" and _CENTS.match(parts.typed(start, end)):
        raise Misuse("A budget is in dollars. Write --budget DOLLARS, such as --budget 0.05.")
    is_verbatim = parts.words[start : start + 1] == ["--"]
    start += is_verbatim
    command = ""
    if takes_command and "--" in parts.words[start:]:
        end = parts.words.index("--", start)
        command = _unquoted(parts.typed(end + 1, len(parts.words)))
    if not is_verbatim:
        more, end = parts.trailing(start, end)
        given += more
        if any(option.name == "budget" for option in options):
            _check_no_budget_in(parts.typed(start, end))
    values: dict[str, Any] = {}
    for option, value in given:
        values[option.name] = [*values.get(option.name, ()), value] if option.repeats else value
    # The longest name first, so that "Load prices" is not read as "Load" with more text.
    cuts = range(min(end, start + _LONGEST_NAME), start, -1)
    splits = [
        (_unquoted(parts.typed(start, cut)), _unquoted(parts.typed(cut, end))) for cut in cuts
    ]
    return Arguments(_unquoted(parts.typed(start, end)), splits, values, command)


def _check_no_budget_in(text: str) -> None:
    """A mistyped budget must not pass for part of the subject, and so guard nothing."""
    from difflib import get_close_matches

    for found in _LIKE_AN_OPTION.finditer(text) if _unquoted(text) == text else ():
        name = (found[1] or found[2]).lower()
        words = re.split("[-_]", name)
        # With no dash, `b=2` and `cost=2` are more likely a model's parameters.
        is_other_name = found[1] and ("budget".startswith(name) or _MONEY.intersection(words))
        has_amount = found["amount"] is not None
        if (is_other_name and has_amount) or get_close_matches("budget", words, cutoff=0.7):
            raise Misuse(
                f"Cannot read {one_line(text[found.start() :], 40)!r}. End the line with "
                "--budget DOLLARS, or quote the whole subject if this is part of it."
            )


class _Indented(NamedTuple):
    """An item that later lines may be indented under."""

    place: int
    indent: int
    is_marked: bool


def read_plan(text: str) -> list[Listed]:
    """Under a list item, an indented checkbox is a subtask, and plain text is its description."""
    items: list[Listed] = []
    above: list[_Indented] = []
    for line in re.split(r"\r\n?|\n", text.removeprefix("\ufeff")):
        if _HEADING_RULE_OR_FENCE.fullmatch(line.strip()):
            above = []
            continue
        indent = len(line.expandtabs(4)) - len(line.expandtabs(4).lstrip())
        found = _ITEM.fullmatch(line.strip())
        assert found is not None
        if not found["subject"]:
            continue
        is_marked = found["bullet"] is not None or found["box"] is not None
        above = [item for item in above if item.indent < indent]
        outer = items[above[-1].place] if above else None
        if outer and above[-1].is_marked and not is_marked:
            lines = filter(None, [outer.description, line.strip()])
            items[above[-1].place] = outer._replace(description="\n".join(lines))
        else:
            parent = outer.subject if outer and found["box"] is not None else None
            above.append(_Indented(len(items), indent, is_marked))
            items.append(Listed(found["subject"], done=found["box"] in ("x", "X"), parent=parent))
    return items


def matcher_for(completer: Any, current: Callable[[], Board]) -> tuple[list[Any], Any]:
    """One of the completer's lists of matchers, and ours to add to it."""

    def match(context: "ipython.CompletionContext") -> Any:
        found = _matches(current, context.text_until_cursor, context.token)
        if found is None:
            return {"completions": []}
        kind, matches = found
        completions = [ipython.SimpleCompletion(text, type=kind) for text in matches]
        return {"completions": completions, "suppress": True, "ordered": True}

    def match_arguments(_line: str) -> list[str]:
        text = completer.text_until_cursor
        found = _matches(current, text, completer.splitter.split_line(text))
        return found[1] if found else []

    if not hasattr(ipython, "context_matcher"):
        # Before IPython 8.6, as in Colab, only this list keeps Python's names out of the matches.
        return completer.magic_arg_matchers, match_arguments
    as_matcher = ipython.context_matcher(identifier="nbtasks.task_line", priority=100)
    return completer.custom_matchers, as_matcher(match)


def _matches(current: Callable[[], Board], text: str, word: str) -> tuple[str, list[str]] | None:
    """What kind of thing is being typed, and what its last word could become."""
    line, found = _TYPED_MAGIC.fullmatch(text), None
    with suppress(NbtasksError):
        found = _choices(current, line[1], line[2]) if line else None
    if found is None:
        return None
    kind, typed, choices = found
    # IPython replaces only the last word, though a subject has several.
    start = max(len(typed) - len(word), 0)
    return kind, [choice[start:] for choice in choices if choice.startswith(typed)][:_MOST_SHOWN]


def _choices(
    current: Callable[[], Board], magic: str, text: str
) -> tuple[str, str, list[str]] | None:
    """What kind of thing is being typed, how much of it there is, and what it could be."""
    if magic == "%%task":
        return "task", text, _tasks(current(), text)
    name, space, rest = text.partition(" ")
    if not space:
        return "verb", name, [*NAMED, "use"]
    verb = NAMED.get(name)
    options = (*verb.options, *COMMON) if verb else (BOARD,)
    last = rest.rpartition(" ")[2]
    if last.startswith("-") and " -- " not in rest:
        return "option", last, [option.flag for option in options]
    flag, typed = None, rest.lstrip()
    if given := re.fullmatch(r"(?:.*\s)?(--[\w-]+)\s+(.*)", rest):
        flag, typed = given.groups()
    default = verb.takes.partition(" ")[0] if verb else "PLAN"
    wanted = next((option.value for option in options if option.flag == flag), default)
    if wanted == "LOCATION" or " -- " in rest:
        return None  # IPython completes paths.
    if wanted == "PLAN":
        return "plan", typed, [plan.name for plan in Feed(current()).plans()]
    if wanted == "STATUS":
        return "status", typed, [status.value for status in Status]
    return "task", typed, _tasks(current(), typed) if wanted == "TASK" else []


def _tasks(board: Board, typed: str) -> list[str]:
    records, _ = Feed(board).page(board.plan, search=typed, limit=_MOST_SHOWN)
    tasks = [record.task for record in records]
    names = [task.subject for task in tasks] + [task.id for task in tasks if typed]
    return [name for name in names if one_line(name) == name]


@contextmanager
def in_one_line() -> Iterator[None]:
    """IPython prints a `UsageError` with no traceback, and it still stops Run All."""
    try:
        with plain_warnings():
            yield
    except NbtasksError as error:
        raise UsageError(one_line(str(error))) from None

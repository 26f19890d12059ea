"""The task verbs, from a shell's arguments."""

from __future__ import annotations

import argparse

from nbtasks.board.board import Board
from nbtasks.verbs.perform import perform
from nbtasks.verbs.spec import COMMON, Arguments, Misuse, unknown
from nbtasks.verbs.table import NAMED


def configure_verb(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_verb, parse=_parse_verb)
    verb = NAMED[parser.get_default("verb")]
    parser.usage = f"nbtasks {verb.name} [options] {verb.takes}".rstrip()
    parser.epilog = f"example:\n  nbtasks {verb.name} {verb.example}".rstrip()
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    for option in (*verb.options, *COMMON):
        option.add_to(parser)


def _parse_verb(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    # Split here, since versions of argparse differ in which `--` they drop.
    verb = NAMED[parser.get_default("verb")]
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    args, strays = parser.parse_known_intermixed_args(arguments[:cut])
    if strays:
        flags = [option.flag for option in (*verb.options, *COMMON)]
        raise Misuse(
            f"{unknown('option', strays[0], flags)} Put -- before "
            f"{'the command' if verb.takes_command else 'text that starts with a dash'}."
        )
    words, after = args.words, arguments[cut + 1 :]
    if not verb.takes_command:
        words, after = [*words, *after], []
    elif not words and "--" in after:  # A subject that starts with a dash.
        words, after = after[: after.index("--")], after[after.index("--") + 1 :]
    options = {o.name: getattr(args, o.name) for o in (*verb.options, *COMMON)}
    args.typed = Arguments(
        " ".join(words),
        _splits(words),
        {name: value for name, value in options.items() if value is not None},
        after[0] if len(after) == 1 else after,
    )
    return args


def _splits(words: list[str]) -> list[tuple[str, str]]:
    """The first argument is the task, unless its subject was left unquoted."""
    sizes = [1, *range(min(len(words), 40), 1, -1)]
    return [(" ".join(words[:size]), " ".join(words[size:])) for size in sizes]


def _run_verb(args: argparse.Namespace) -> int:
    board = Board(args.board, plan="main" if args.plan is None else args.plan)
    if text := perform(NAMED[args.verb], args.typed, board, "cli"):
        print(text)
    return 0

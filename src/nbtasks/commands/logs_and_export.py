"""`nbtasks logs` and `export`, and the arguments that say which logs to read."""

from __future__ import annotations

import argparse
import io
import os
import sys
import textwrap
import warnings
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbtasks.board.board import Board
from nbtasks.commands.arguments import JSON, Misuse, check_known
from nbtasks.commands.terminal import json_text
from nbtasks.core.errors import InvalidInput, NbtasksWarning, WithoutPandas
from nbtasks.core.files import atomic_write
from nbtasks.core.gc_pause import gc_paused
from nbtasks.core.text import counted, one_line, short_ids
from nbtasks.frames.schema import ALL_LOG_FRAMES, SPEND_BY

if TYPE_CHECKING:
    from nbtasks.logs.logs import Logs

_TIME = "a date, a time (in --tz unless it has a zone) or an age such as 7d"
_IN_JSON = ("sessions", "prompts", "tasks", "findings", "problems")
_BOARD_FRAMES = ("tasks", "events")


def add_filters(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", nargs="*", metavar="SOURCE", help="Files, folders or globs; else Claude Code's")
    add("--since", metavar="TIME", help=f"Sessions active since then: {_TIME}")
    add("--until", metavar="TIME", help="Sessions begun by then")
    add("--project", metavar="NAME", action="append", help="Sessions of this project")
    add("--agent", metavar="NAME", help="Sessions of this agent, or all; with no source, its logs")
    add("--tz", metavar="ZONE", help="The zone of times and days: Europe/Paris, --tz=-08:00 (UTC)")


def filters(args: argparse.Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in ("since", "until", "project", "agent", "tz")}


def _add_source(parser: argparse.ArgumentParser) -> None:
    add_filters(parser)
    add = parser.add_argument
    add("--session", metavar="ID", help="One session, by the start of its id")
    add("--as-of", metavar="TIME", help="Everything as it stood at that moment")
    add("--strict", action="store_true", help="Stop at a line or file that cannot be used")
    add("--no-cache", action="store_true", help="Neither read nor write the cache")


def _read_source(args: argparse.Namespace) -> Logs:
    from nbtasks.logs.logs import read_logs

    logs = read_logs(
        args.source or None, cache=not args.no_cache, strict=args.strict, **filters(args)
    )
    logs = logs if args.session is None else logs.session(args.session)
    return logs if args.as_of is None else logs.as_of(args.as_of)


def configure_logs(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_logs)
    _add_source(parser)
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--frame", metavar="NAME", help=f"Print one frame whole: {', '.join(ALL_LOG_FRAMES)}")
    instead("--search", metavar="TEXT", help="Find text in messages, inputs and outputs")
    instead("--compare", nargs=2, metavar=("A", "B"), help="Two sessions, task by task")
    instead(
        "--by",
        action="append",
        metavar="KEY",
        help=f"Tokens and cost by {', '.join(SPEND_BY)}; join several with commas",
    )
    parser.add_argument(
        "--top",
        type=int,
        default=10,
        metavar="N",
        help="Rows in each part of the report, or hits of a search (10)",
    )
    JSON.add_to(parser)
    parser.epilog = (
        "examples:\n"
        "  nbtasks logs --since 7d\n"
        "  nbtasks logs --by day,model --agent all\n"
        "  nbtasks logs --search 'rate limit'\n"
        "  nbtasks logs --session 3f2a\n"
        "  nbtasks logs runs/ --frame tasks --json"
    )


def _run_logs(args: argparse.Namespace) -> int:
    if args.frame is not None:
        check_known("frame", [args.frame], ALL_LOG_FRAMES)
    if args.top < 1:
        raise Misuse(f"--top is {args.top}. Give 1 or more.")
    keys = [key.strip() for given in args.by or () for key in given.split(",")]
    keys = list(dict.fromkeys(keys))
    check_known("key", keys, SPEND_BY)
    if "numpy" not in sys.modules:  # Its threads would only spin, as we multiply no matrices.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if args.compare or args.frame or args.json or args.search == "":
        _print_frames(_read_source(args), args, keys)
        return 0
    # Arrow would import pandas, which takes longer than all the rest of a later run.
    sys.meta_path.insert(0, blocker := WithoutPandas())
    try:
        _print_text(_read_source(args), args, keys)
    finally:
        sys.meta_path.remove(blocker)
    return 0


@gc_paused()
def _print_text(logs: Logs, args: argparse.Namespace, keys: list[str]) -> None:
    from nbtasks.logs.logs import contents_of

    if args.search:
        _print_hits(logs, args.search, args.top)
        return
    from nbtasks.commands.logs_report import report, spend_table

    print(spend_table(contents_of(logs), keys) if keys else report(logs, args.top))


def _print_frames(logs: Logs, args: argparse.Namespace, keys: list[str]) -> None:
    with gc_paused():  # Importing pandas makes many objects, and no garbage.
        from nbtasks.commands import logs_report
        from nbtasks.frames.dataframes import json_records
        from nbtasks.logs.logs import contents_of

    contents = contents_of(logs)
    if args.compare:
        frame = logs.compare(*args.compare)
        sides = (logs.session(name) for name in args.compare)
        print(json_text(json_records(frame)) if args.json else logs_report.compared(frame, *sides))
    elif args.search is not None:
        print(json_text(json_records(logs.search(args.search))))
    elif keys:
        print(json_text(logs_report.spend_by(contents, keys)))
    elif args.frame:
        frame = getattr(logs, args.frame)
        print(json_text(json_records(frame)) if args.json else logs_report.whole_frame(frame))
    else:
        frames = {name: json_records(getattr(logs, name)) for name in _IN_JSON}
        spend = logs_report.spend_by_phase(contents)
        print(json_text({**frames, "spend": spend, "why_no_tasks": contents.why_no_tasks()}))


def _print_hits(logs: Logs, text: str, most: int) -> None:
    """The latest sessions first. The search ends when it has enough."""
    from nbtasks.logs.logs import contents_of
    from nbtasks.logs.text.search import search_sessions

    contents = contents_of(logs)
    names = contents.table("sessions")["session_id"].to_pylist()[::-1]
    reader, short = contents.text_reader(names), short_ids(names)
    found = (hit for _, own in search_sessions(reader, text, names, most + 1) for hit in own)
    hits = list(islice(found, most + 1))
    for hit in hits[:most]:
        at = hit["timestamp"]
        when = at and f"{datetime.fromtimestamp(at, contents.zone):%Y-%m-%d %H:%M}"
        facts = (short[hit["session_id"]], when, hit["where"], hit.get("call_id"))
        print(one_line(" · ".join(filter(None, facts)), 100))
        print(textwrap.fill(hit["excerpt"], 100, initial_indent="  ", subsequent_indent="  "))
    if not hits:
        print(one_line(f"No message, input or output holds {text!r}."))
    elif len(hits) > most:
        print("There are more hits. Give a larger --top, or --json for all.", file=sys.stderr)
    reader.warn()


def configure_export(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_run_export)
    _add_source(parser)
    parser.add_argument(
        "--to",
        required=True,
        metavar="PATH",
        help="By its ending: a .parquet folder (an archive, which is added to), .csv or .html",
    )
    parser.add_argument(
        "--frame",
        choices=list(ALL_LOG_FRAMES),
        metavar="NAME",
        help=f"The frame that a .csv holds: {', '.join(ALL_LOG_FRAMES)} (default: tasks)",
    )
    parser.add_argument(
        "--text",
        action="store_true",
        help="Keep replies and the calls' input and output in an archive or report, secrets masked",
    )
    parser.add_argument("--board", metavar="LOCATION", help="Export this board instead of logs")
    parser.add_argument("--plan", help="Export this plan of the board instead of logs")


def _run_export(args: argparse.Namespace) -> int:
    target = Path(args.to).expanduser()
    ending = target.suffix.lower()
    if ending not in (".parquet", ".csv", ".html"):
        raise InvalidInput(f"--to {args.to!r} must end in .parquet, .csv or .html.")
    if args.frame and ending != ".csv":
        raise InvalidInput(f"--frame is for .csv; a {ending} export has every frame. Leave it out.")
    if args.text and ending == ".csv":
        raise InvalidInput("--text is for .parquet and .html. For a .csv, give --frame messages.")
    try:
        if ending == ".parquet":
            done = _write_archive(args, target)
        elif ending == ".csv":
            done = _write_csv(_source(args), args.frame or "tasks", target)
        else:
            from nbtasks.panel.html_report import write_report

            write_report(_source(args), target, text=args.text)
            done = f"Wrote {target}"
    except OSError as error:
        cause = error.strerror or error
        raise InvalidInput(f"Cannot write {target}: {cause}. Choose another path.") from error
    print(one_line(done))
    return 0


def _is_board(args: argparse.Namespace) -> bool:
    return args.board is not None or args.plan is not None


def _source(args: argparse.Namespace) -> Board | Logs:
    if not _is_board(args):
        return _read_source(args)
    if args.source:
        raise InvalidInput("Give either logs or --board/--plan, not both.")
    if args.frame not in (None, *_BOARD_FRAMES):
        raise InvalidInput(
            f"A board has no frame {args.frame!r}. Use {' or '.join(_BOARD_FRAMES)}."
        )
    return Board(args.board, plan=args.plan or "main")


def _write_csv(source: Board | Logs, name: str, target: Path) -> str:
    from nbtasks.frames.dataframes import write_csv

    frame = getattr(source, name)
    with atomic_write(target) as file:
        # Without the mark, Excel misreads any text that is not ASCII.
        text = io.TextIOWrapper(file, "utf-8-sig", newline="")
        write_csv(frame, text)
        text.detach()
    return f"Wrote {counted(len(frame), 'row')} of {name} to {target}"


def _write_archive(args: argparse.Namespace, target: Path) -> str:
    if _is_board(args):
        raise InvalidInput("A board exports as .csv or .html. To keep it whole: nbtasks backup")
    if args.session or args.as_of:
        raise InvalidInput("An archive holds whole sessions. Use --since, --until or --project.")
    from nbtasks.logs.archiving import write_archive
    from nbtasks.logs.options import make_options
    from nbtasks.logs.reading.sources import resolve, summarise_problems

    options = make_options(args.since, args.until, args.project, agent=args.agent, tz=args.tz)
    sources = resolve(args.source or None, args.agent)
    written = write_archive(sources, target, options, strict=args.strict, text=args.text)
    if written.problems:
        message = summarise_problems(written.problems, f"{target / 'problems'} lists")
        warnings.warn(message, NbtasksWarning, stacklevel=1)
    return f"{target} holds {counted(written.sessions, 'session')}, {written.added:,} of them new"
